"""What each user contributes to the releases of the classification task."""

import copy
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Self

import numpy as np
import torch

from fedsocial_client.contributions.base import Contributor
from fedsocial_client.contributions.isolation import despite_errors
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.labelled import LabelledUsers
from fedsocial_client.data.rows import Friendships, People, Singles
from fedsocial_client.encoders.base import gradients_of
from fedsocial_client.encoders.labels import LabelledSubgraph, batch_from, by_logits, chances_of
from fedsocial_common.data.ids import Positions
from fedsocial_common.data.records import Labels
from fedsocial_common.models.base import Network
from fedsocial_common.privacy.clipping import ClientSum, Contributions, Terms
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.classification import SIZES, Classification, LabelParameters
from fedsocial_common.tasks.features import moment_terms, size_terms, standardised
from fedsocial_common.tasks.optimiser import adam
from fedsocial_common.tasks.plan import GRADIENTS

_NUMBERS_AT_ONCE = 1_000_000
_TUNING_STEPS, _TUNING_RATE, _TUNING_PULL = 30, 0.05, 10.0


class ClassificationContributor(Contributor[Classification]):
    def __init__(self, task: Classification, client_data: ClientData, elsewhere: Collection[str]) -> None:
        super().__init__(task, client_data, elsewhere)
        self.data, self._multi = LabelledUsers.of(client_data, task.spec), task.settings.multi_label
        self._subgraph: tuple[bytes, LabelledSubgraph] | None = None

    @staticmethod
    def suits(client_data: ClientData) -> bool:
        return client_data.features is not None and isinstance(client_data.rows, Labels)

    def contributions(self, purpose: str, shared: Arrays, salt: int) -> Iterator[Terms]:
        data, now = self.data, LabelParameters(shared)
        if purpose != GRADIENTS:
            for users in _chunks(np.arange(len(self.users)), self.task.features):
                if purpose == SIZES:
                    yield size_terms(data.features[users], np.isin(users, data.fit, kind="table"))
                else:
                    yield moment_terms(data.features[users], now.units, now.common)
        elif self.task.settings.private:
            yield from despite_errors(
                lambda users: self._each_users_gradient(users, now),
                _chunks(data.fit, self.task.network.size),
                lambda users: users[:, None],
            )
        elif len(data.fit):
            # Exact sums need no clipping, so users may attend to friends, and the client contributes as one.
            yield ClientSum(self._gradient_and_loss(self.task.network, now.weights, now, salt))

    def friend_vectors(self, shared: Arrays) -> Singles:
        """Each label's chance, by the user's features alone."""
        logits, now = np.zeros((len(self.users), self.task.labels), np.float32), LabelParameters(shared)
        with suppress(Exception):  # the server must not learn of it; the personal stage raises it again
            logits = self.logits(self.task.network.with_friends(now.weights), now, None)
        return chances_of(torch.as_tensor(logits), multi_label=self._multi).numpy(force=True)

    def for_itself(self) -> Self:
        own = copy.copy(self)
        own.task, own._subgraph = Classification(replace(self.task.spec, settings=self.task.settings.exact())), None
        return own

    def social_weights(self, shared: Arrays, people: People) -> Singles:
        """Of the whole network. If the federation saw no link, the attention over friends is trained here, and the
        rest may move a little."""
        now, network = LabelParameters(shared), self.task.network
        state = {"weights": (start := network.with_friends(now.weights))}
        for step in range(_TUNING_STEPS * (self.task.settings.private and len(self.data.fit) > 0)):
            gradient = self._gradient_and_loss(network.whole, state["weights"], now, step)[:-1].astype(np.float64)
            pulled = np.nan_to_num(gradient, posinf=0, neginf=0) + _TUNING_PULL * (state["weights"] - start)
            rate = _TUNING_RATE * (1 - step / _TUNING_STEPS)
            state = adam(state, "weights", pulled, rate=rate, step=step, floor=1.0)
        return state["weights"]

    def logits(self, weights: Singles, now: LabelParameters, links: Friendships | None) -> Singles:
        """[users, labels], from the whole network."""
        batch = batch_from(standardised(self.data.features, now.units), links)
        logits = self.task.network.whole.embed(torch.tensor(weights), batch)
        return logits.nan_to_num().clamp(-1e3, 1e3).numpy(force=True)

    def _each_users_gradient(self, users: Positions, now: LabelParameters) -> Contributions:
        """Each user has a copy of the weights and no links, so one backward pass keeps them apart."""
        weights = torch.tensor(now.weights).expand(len(users), -1).requires_grad_()
        logits = self.task.network.embed(weights, batch_from(standardised(self.data.features[users], now.units)))
        slopes = by_logits(logits, torch.as_tensor(self.data.labels[users]), multi_label=self._multi)
        return Contributions.only_dense(gradients_of((logits * slopes).sum(), weights)[0].numpy(force=True))

    def _gradient_and_loss(self, network: Network, weights: Singles, now: LabelParameters, salt: int) -> Singles:
        units = now.units.tobytes()
        if self._subgraph is None or self._subgraph[0] != units:
            self._subgraph = units, LabelledSubgraph.of(self.data, self.friendships, now.units, network, self._multi)
        given, seed = torch.tensor(weights, requires_grad=True), self.task.settings.seed or 0
        loss = self._subgraph[1].loss(network, given, labelled=float(now.labelled[0]), seed=seed, step=salt)
        return torch.cat([gradients_of(loss, given)[0], loss.detach()[None]]).numpy(force=True)


def _chunks(users: Positions, numbers_each: int) -> Iterator[Positions]:
    step = max(_NUMBERS_AT_ONCE // max(numbers_each, 1), 1)
    return (users[start : start + step] for start in range(0, len(users), step))
