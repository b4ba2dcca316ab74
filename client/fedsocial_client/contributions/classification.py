"""What each user contributes to the releases of the classification task."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedsocial_client.contributions.base import Contributor, Personal
from fedsocial_client.contributions.items import gradients_of
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.graph import Friendships
from fedsocial_client.data.labelled import LabelledUsers
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.isolation import despite_errors
from fedsocial_client.lesson import Lesson, batch_from, chances_of, label_loss
from fedsocial_client.personal.classification import Opinion, personal_labels
from fedsocial_common.data.ids import Positions
from fedsocial_common.data.records import Labels
from fedsocial_common.models.base import Network
from fedsocial_common.privacy.clipping import Contributions, bounded_sum
from fedsocial_common.privacy.release import Total
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.classification import SIZES, Classification
from fedsocial_common.tasks.features import Floats, Values, moment_terms, size_terms, standardised
from fedsocial_common.tasks.optimiser import adam
from fedsocial_common.tasks.plan import GRADIENTS, Step

_NUMBERS_AT_ONCE = 1_000_000
_TUNING_STEPS, _TUNING_RATE, _TUNING_PULL = 30, 0.05, 10.0


class ClassificationContributor(Contributor[Classification]):
    def __init__(self, task: Classification, client_data: ClientData, elsewhere: Collection[str]) -> None:
        super().__init__(task, client_data, elsewhere)
        self.data, self._multi = LabelledUsers.of(client_data, task.spec), task.settings.multi_label
        self._lesson: tuple[bytes, Lesson] | None = None

    @staticmethod
    def suits(client_data: ClientData) -> bool:
        return client_data.features is not None and isinstance(client_data.rows, Labels)

    def contributions(self, purpose: str, shared: Arrays, salt: int) -> Iterable[Contributions]:
        return self._contributions(self.task, purpose, shared, salt)

    def friend_vectors(self, shared: Arrays) -> Values:
        """Each label's chance, by the user's features alone."""
        logits = torch.zeros(len(self.users), self.task.labels)
        with suppress(Exception):  # the server must not learn of it; the personal stage raises it again
            logits = self._logits(self.task.network, shared["weights"], shared["units"], None)
        return chances_of(logits, multi_label=self._multi).numpy(force=True)

    def personalise(self, outcome: Outcome) -> Personal:
        shared, private = outcome.shared, self.task.settings.private
        network, start = self.task.network.with_friends(shared["weights"])
        weights = self._trained_on_links(network, start, shared) if private else start
        trust = self.task.trust(shared)
        opinions = [
            Opinion(self._logits(network, weights, shared["units"], self.friendships), trust),
            Opinion(self._logits(network, start, shared["units"], None), 0.0),
            Opinion(self._local[0].logits, 1 - trust),
        ]
        return personal_labels(
            self.users, self.data, self.friendships, self.task.spec, opinions, outcome.remote_friends
        )

    def alone(self) -> Personal:
        return personal_labels(self.users, self.data, self.friendships, self.task.spec, self._local, None)

    @cached_property
    def _local(self) -> list[Opinion]:
        """The same model, trained by a federation of this client alone, whose exact sums go nowhere."""
        settings = self.task.settings.model_copy(update={"privacy": "secure", "rounds": None})
        task = Classification(replace(self.task.spec, settings=settings))
        shared, number = task.initial(), 0
        while number < len(plan := task.plan(shared)):
            stage, number = plan[number], number + 1
            for index in range(stage.releases):
                layout = task.layout(stage.purpose, shared)
                sums = bounded_sum(self._contributions(task, stage.purpose, shared, index), layout, clip=False)
                shared |= task.server_update(
                    Step(stage, index, None), shared, Total.of(sums.view(np.uint64), layout, 0)
                )
        self._lesson = None
        return [
            Opinion(self._logits(task.network, shared["weights"], shared["units"], links), start)
            for links, start in ((self.friendships, 1.0), (None, 0.0))
        ]

    def _contributions(self, task: Classification, purpose: str, shared: Arrays, salt: int) -> Iterator[Contributions]:
        data = self.data
        if purpose != GRADIENTS:
            for users in _chunks(np.arange(len(self.users)), task.features):
                if purpose == SIZES:
                    yield size_terms(data.features[users], np.isin(users, data.fit, kind="table"))
                else:
                    yield moment_terms(data.features[users], shared["units"], shared["common"])
        elif task.settings.private:
            yield from despite_errors(
                lambda users: self._each_users_gradient(users, shared),
                _chunks(data.fit, task.network.size),
                lambda users: users[:, None],
            )
        elif len(data.fit):
            # Exact sums need no clipping, so users may attend to friends, and the client contributes as one.
            yield Contributions.only_dense(self._gradient_and_loss(task.network, shared, salt)[None])

    def _each_users_gradient(self, users: Positions, shared: Arrays) -> Contributions:
        """Each user has a copy of the weights and no links, so one backward pass keeps them apart."""
        weights = torch.as_tensor(shared["weights"]).expand(len(users), -1).requires_grad_()
        logits = self.task.network.embed(weights, batch_from(standardised(self.data.features[users], shared["units"])))
        loss = label_loss(logits, torch.as_tensor(self.data.labels[users]), multi_label=self._multi)
        return Contributions.only_dense(gradients_of(loss, weights)[0].numpy(force=True))

    def _gradient_and_loss(self, network: Network, shared: Arrays, salt: int) -> Values:
        units = shared["units"].tobytes()
        if self._lesson is None or self._lesson[0] != units:
            self._lesson = units, Lesson.of(self.data, self.friendships, shared["units"], network, self._multi)
        weights, seed = torch.tensor(shared["weights"], requires_grad=True), self.task.settings.seed or 0
        loss = self._lesson[1].loss(network, weights, labelled=float(shared["labelled"][0]), seed=seed, step=salt)
        return torch.cat([gradients_of(loss, weights)[0], loss.detach()[None]]).numpy(force=True)

    def _trained_on_links(self, network: Network, start: Values, shared: Arrays) -> Values:
        """The federation saw no link, so the attention over friends is trained here, and the rest may move a little."""
        if not len(self.data.fit):
            return start
        state = {"weights": start}
        for step in range(_TUNING_STEPS):
            gradient = np.nan_to_num(self._gradient_and_loss(network, shared | state, step)[:-1], posinf=0, neginf=0)
            pulled = gradient.astype(np.float64) + _TUNING_PULL * (state["weights"] - start)
            rate = _TUNING_RATE * (1 - step / _TUNING_STEPS)
            state = adam(state, "weights", pulled, rate=rate, step=step, floor=1.0)
        return state["weights"]

    def _logits(self, network: Network, weights: Values, units: Floats, links: Friendships | None) -> Tensor:
        batch = batch_from(standardised(self.data.features, units), links)
        return network.embed(torch.tensor(weights), batch).detach().nan_to_num().clamp(-1e3, 1e3)


def _chunks(users: Positions, numbers_each: int) -> Iterator[Positions]:
    step = max(_NUMBERS_AT_ONCE // max(numbers_each, 1), 1)
    return (users[start : start + step] for start in range(0, len(users), step))
