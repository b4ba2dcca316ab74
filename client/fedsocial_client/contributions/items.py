"""What a client does for both rating and ranking: item counts, gradient rounds, and users' embeddings."""

import logging
from abc import abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedsocial_client.batches import Circle, Halves, batch_of
from fedsocial_client.contributions.base import Contributor, Personal
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.graph import Friendships, Graph, Rows
from fedsocial_client.data.outcome import Outcome, RemoteFriends
from fedsocial_client.grounds import Grounds
from fedsocial_client.isolation import despite_errors
from fedsocial_client.predictors import Predictor
from fedsocial_client.recommender import Recommender
from fedsocial_common.data.ids import Positions, positions
from fedsocial_common.data.records import Interactions
from fedsocial_common.models.base import Network
from fedsocial_common.models.batch import Batch, Segments, squares
from fedsocial_common.privacy.clipping import Contributions, sum_rows
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.items import ItemTask, listed_items
from fedsocial_common.tasks.optimiser import adam
from fedsocial_common.tasks.plan import GRADIENTS

log = logging.getLogger("fedsocial")

T = TypeVar("T", bound=ItemTask)

# Gradients are stretched so far that clipping gives each the same length. No bound then has to fit the data.
STRETCH = 1e4
WEIGHTS_PART, WEIGHTS_LEAST = 0.2, 10.0
_HIDING_NOISE = 1.0
_DRIFT = 0.2
_TUNING_STEPS, _TUNING_RATE, _TUNING_FLOOR, _TUNING_ROWS = 8, 0.03, 3.0, 200_000


class ItemContributor(Contributor[T]):
    def __init__(self, task: T, client_data: ClientData, elsewhere: Collection[str]) -> None:
        super().__init__(task, client_data, elsewhere)
        train, valid = client_data.rows, client_data.valid
        assert isinstance(train, Interactions)
        assert isinstance(valid, Interactions | None)
        self.graph = Graph.of(self.users, train, valid, task.spec)
        self.public_rows, self.public_fit = self.graph.public(self.graph.rows), self.graph.public(self.graph.fit)
        self._training: tuple[Arrays, Rows] | None = None
        if outside := int(np.sum(self.graph.catalogued < 0)):
            log.info("%d items aren't in the catalogue. They stay on this client, which can recommend them.", outside)

    @abstractmethod
    def valued(self, rows: Rows, shared: Arrays) -> Rows:
        """Catalogued rows with the value that the model is to predict, each from its user's own rows alone."""

    @abstractmethod
    def loss(self, halves: Halves, embeddings: Tensor, targets: Tensor, shared: Arrays) -> tuple[Tensor, Tensor]:
        """The sum of the users' losses, and [users, ...] numbers that are released after the weights' gradient."""

    def counts(self, rows: Rows) -> Iterator[Contributions]:
        for part in rows.chunks():
            yield Contributions.only_rows(part.users, part.user, part.item, part.counts[part.user, None] ** -0.5)

    def gradients(self, shared: Arrays, salt: int) -> Iterator[Contributions]:
        lasting = self.task.lasting(shared)
        rows, traits = self.training_rows(lasting), lasting["traits"]
        if self.task.settings.private:
            yield from despite_errors(
                lambda part: self._each_users_gradient(part, traits, shared, salt),
                rows.chunks(numbers_each=self.task.layout(GRADIENTS, shared).dense),
                lambda part: part.chunks(users=1),
            )
        elif len(rows):
            yield self._whole_gradient(rows, traits, shared, salt)

    def training_rows(self, lasting: Arrays) -> Rows:
        """What the gradient rounds learn from. It is worked out again only when given another object."""
        if self._training is None or self._training[0] is not lasting:
            # Under this much noise no single row leaves a trace, so held-out rows can train and still be a fair test.
            rows = self.public_rows if lasting["count_noise"][0] >= _HIDING_NOISE else self.public_fit
            self._training = lasting, listed(self.valued(rows, lasting), lasting)
        return self._training[1]

    def friend_vectors(self, shared: Arrays) -> NDArray[np.float32]:
        return self.batch(listed(self.valued(self.public_rows, shared), shared), shared, None).own.numpy(force=True)

    def batch(self, rows: Rows, shared: Arrays, circle: Circle | None) -> Batch:
        """For predictions: each user attends to all their listed `rows`."""
        value = torch.as_tensor(rows.value, dtype=torch.float32)
        traits, vectors = (_take(table, rows.item) for table in (self.task.traits(shared), shared["vectors"]))
        items = Segments(torch.as_tensor(rows.user), rows.users)
        return batch_of(items, *self.task.edges(value, traits, vectors)[1:], rows.counts, circle)

    def circle(self, remote_friends: RemoteFriends) -> Circle:
        """The friends on this client, and those elsewhere who shared their vectors."""
        hosts = positions(remote_friends.users, self.users)
        if not (hosts >= 0).any():
            return Circle(self.friendships)
        user = np.r_[self.friendships.user, hosts[hosts >= 0]]
        friend = np.r_[self.friendships.friend, len(self.users) + np.flatnonzero(hosts >= 0)]
        order = np.argsort(user, kind="stable")
        return Circle(Friendships(user[order], friend[order]), remote_friends.vectors)

    def social_weights(self, rows: Rows, shared: Arrays, circle: Circle) -> NDArray[np.float32]:
        """Of the whole model. If the federation left friends out, it is trained a little further here, with them."""
        self._training = None  # the rounds are over
        network, start = self.task.network.with_friends(shared["weights"])
        if not (self.task.settings.private and len(circle.friendships) and len(rows) and network.size):
            return start
        if len(rows) > _TUNING_ROWS:
            rows, circle = _first_users(rows, circle, int(rows.user[_TUNING_ROWS]) + 1)
        traits, state = self.task.traits(shared), {"weights": start}
        for step in range(_TUNING_STEPS):
            halves, weights = Halves.deal(rows, step), torch.tensor(state["weights"], requires_grad=True)
            vectors = _take(shared["vectors"], halves.item)
            loss, _ = self.objective(network, weights, halves, traits, vectors, shared, circle)
            gradient = np.nan_to_num(gradients_of(loss, weights)[0].double().numpy(force=True), posinf=0, neginf=0)
            state = adam(state, "weights", gradient, rate=_TUNING_RATE, step=step, floor=_TUNING_FLOOR)
        return state["weights"]

    @abstractmethod
    def fitted(self, outcome: Outcome, circle: Circle, grounds: Grounds) -> Personal:
        """The personal stage, once the network's weights are settled. It keeps any `choices` that `grounds` has."""

    def personalise(self, outcome: Outcome) -> Personal:
        shared, circle = outcome.shared, self.circle(outcome.remote_friends)
        weights = self.social_weights(listed(self.valued(self.public_fit, shared), shared), shared, circle)
        return self.fitted(outcome, circle, self._grounds(weights, circle, outcome.remote_friends))

    def refit(self, outcome: Outcome, earlier: Predictor) -> Predictor:
        """While the rows are about as many as before, what held-out rows decided then still holds."""
        settled = earlier.grounds if isinstance(earlier, Recommender) else None
        given_valid = self.graph.fit is self.graph.rows
        if not settled or given_valid or abs(len(self.graph.rows) - settled.weighed_on) > _DRIFT * settled.weighed_on:
            return super().refit(outcome, earlier)
        circle = self.circle(outcome.remote_friends)
        grounds = self._grounds(settled.weights, circle, outcome.remote_friends)
        return self.fitted(
            outcome, circle, replace(grounds, weighed_on=settled.weighed_on, choices=settled.choices)
        ).model

    def _grounds(self, weights: NDArray[np.float32], circle: Circle, remote_friends: RemoteFriends) -> Grounds:
        links = circle.friendships
        return Grounds(
            weights, links.user, links.friend, remote_friends.friends, remote_friends.vectors, len(self.graph.rows)
        )

    def embeddings(
        self, weights: NDArray[np.float32], rows: Rows, shared: Arrays, circle: Circle
    ) -> NDArray[np.float64]:
        """[users + 1, width]. The last is for a user unheard of."""
        network, batch = Network(self.task.network.model, social=True), self.batch(rows, shared, circle)
        embeddings = network.embed(torch.tensor(weights), batch)[: rows.users].numpy(force=True)
        return np.pad(np.nan_to_num(embeddings, posinf=0, neginf=0), ((0, 1), (0, 0))).astype(np.float64)

    def _each_users_gradient(self, rows: Rows, traits: NDArray[np.float32], shared: Arrays, salt: int) -> Contributions:
        """Each user gets a copy of the weights and of their items' vectors, so one backward pass keeps them apart."""
        halves = Halves.deal(rows, salt)
        vectors = _take(shared["vectors"], halves.item).requires_grad_()
        weights = torch.as_tensor(shared["weights"]).expand(2 * rows.users, -1).requires_grad_()
        loss, more = self.objective(self.task.network, weights, halves, traits, vectors, shared, None)
        by_halves, by_vectors = gradients_of(STRETCH * loss, weights, vectors)
        by_weights, more = by_halves[: rows.users] + by_halves[rows.users :], STRETCH * more
        # The weights are few, so a small part of each user's length serves them. They would take most of it.
        rest = halves.context.sum(squares(by_vectors)).view(2, -1).sum(dim=0) + squares(more)
        room = (WEIGHTS_PART * rest.sqrt() + WEIGHTS_LEAST) / by_weights.norm(dim=1)
        dense = torch.cat([by_weights.mul_(room.clamp(max=1)[:, None]), more], dim=1)
        return Contributions(dense.numpy(force=True), halves.user, halves.item, by_vectors.numpy(force=True))

    def _whole_gradient(self, rows: Rows, traits: NDArray[np.float32], shared: Arrays, salt: int) -> Contributions:
        """Exact sums need no clipping, so users may attend to friends, and the client contributes as one."""
        halves = Halves.deal(rows, salt)
        vectors = _take(shared["vectors"], halves.item).requires_grad_()
        weights = torch.tensor(shared["weights"], requires_grad=True)
        loss, more = self.objective(
            self.task.network, weights, halves, traits, vectors, shared, Circle(self.friendships)
        )
        by_weights, by_vectors = gradients_of(loss, weights, vectors)
        dense = torch.cat([by_weights, more.sum(dim=0), loss.detach()[None], torch.tensor([len(rows)])])
        table = sum_rows(halves.item, by_vectors.numpy(force=True), listed_items(shared))
        return Contributions(
            dense[None].numpy(force=True), np.zeros(len(table), np.int64), np.arange(len(table)), table
        )

    def objective(
        self,
        network: Network,
        weights: Tensor,
        halves: Halves,
        traits: NDArray[np.float32],
        vectors: Tensor,
        shared: Arrays,
        circle: Circle | None,
    ) -> tuple[Tensor, Tensor]:
        targets, messages, features = self.task.edges(halves.value, _take(traits, halves.item), vectors)
        return self.loss(halves, network.embed(weights, halves.batch(messages, features, circle)), targets, shared)


def listed(rows: Rows, shared: Arrays) -> Rows:
    """The catalogued rows whose items have vectors, with the items as positions in that short list."""
    kept = rows.where(shared["listed"][rows.item])
    return replace(kept, item=(np.cumsum(shared["listed"]) - 1)[kept.item])


def gradients_of(loss: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Zero for an input that the model doesn't use."""
    if not loss.requires_grad:
        return tuple(torch.zeros_like(tensor) for tensor in inputs)
    return torch.autograd.grad(loss, inputs, materialize_grads=True)


def _take(table: NDArray[np.float32], rows: Positions) -> Tensor:
    """Four times quicker than indexing."""
    return torch.as_tensor(table.take(rows, axis=0))


def _first_users(rows: Rows, circle: Circle, users: int) -> tuple[Rows, Circle]:
    """A sample that is quick to train on, with the friendships inside it."""
    kept, links = rows.where(rows.user < users), circle.friendships
    inside = (links.user < users) & ((links.friend < users) | (links.friend >= rows.users))
    friend = np.where(links.friend < users, links.friend, links.friend - rows.users + users)
    sample = Circle(Friendships(links.user[inside], friend[inside]), circle.remote_friends)
    return Rows(users, kept.user, kept.item, kept.value, kept.key), sample
