"""What each user contributes to the releases of the rating task."""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch

from fedsocial_client.contributions.isolation import despite_errors
from fedsocial_client.contributions.items import ItemContributor
from fedsocial_client.data.client_data import ClientData, Observed
from fedsocial_client.data.residuals import residuals
from fedsocial_client.data.rows import Floats, Friendships, People, Rows, Singles
from fedsocial_client.encoders.base import gradients_of, take
from fedsocial_client.encoders.rating import Halves, RatingEncoder
from fedsocial_common.data.ids import hash_uniform, in_use
from fedsocial_common.data.records import Interactions
from fedsocial_common.models.base import side_by_side
from fedsocial_common.privacy.clipping import ClientSum, Contributions, Terms, squared_lengths, sum_rows
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.items import COUNTS, FINAL, positions_on
from fedsocial_common.tasks.optimiser import adam
from fedsocial_common.tasks.rating import BIASES, MOMENTS, USUAL_GAIN, Rating, RatingParameters, emphasis, item_traits

log = logging.getLogger("fedsocial")

# Gradients are stretched so far that clipping gives each the same length. No bound then has to fit the data.
STRETCH = 1e4
WEIGHTS_PART, WEIGHTS_LEAST = 0.2, 10.0  # of that length, for the network's weights
_LARGEST_RESIDUAL = 3.5  # so that one odd rating doesn't take up all of a user's bounded length
_PRECISION = 1.6  # of a residual in standard units, once both biases are gone
_MOST_ROWS_AT_ONCE = 1_000_000  # of an exact pass, which takes about 1 kB of memory for each
_TUNING_STEPS, _TUNING_RATE, _TUNING_FLOOR, _TUNING_ROWS = 8, 0.03, 3.0, 100_000


class RatingContributor(ItemContributor[Rating]):
    def __init__(self, task: Rating, client_data: ClientData, elsewhere: Collection[str]) -> None:
        valid = client_data.valid and _on_scale(client_data.valid, task)
        super().__init__(task, replace(client_data, rows=_on_scale(client_data.rows, task), valid=valid), elsewhere)

    @staticmethod
    def suits(client_data: ClientData) -> bool:
        tables = filter(None, (client_data.rows, client_data.valid))
        return all(isinstance(rows, Interactions) and rows.ratings is not None for rows in tables)

    def contributions(self, purpose: str, shared: Arrays, salt: int) -> Iterator[Terms]:
        if purpose == MOMENTS:
            yield from self._moments()
        elif purpose == COUNTS:
            yield from self.counts()
        elif purpose == BIASES:
            yield from self._biases(RatingParameters(shared))
        else:
            yield from self._gradients(purpose, shared, salt)

    def _gradients(self, purpose: str, shared: Arrays, salt: int) -> Iterable[Terms]:
        now = RatingParameters(shared)
        encoder = RatingEncoder(self.traits(now), now.vectors)
        rows = self._rows_for(encoder.traits, now, every=purpose == FINAL or not self.task.holds_out(shared))
        if not self.task.settings.private:
            parts = self._in_parts(encoder, rows, self.task.share_sampled(shared, purpose, salt), salt)
            return (self._whole_gradient(encoder, part, now.weights, salt) for part in parts if len(part.rows))
        return despite_errors(
            lambda part: self._each_users_gradient(encoder, part, now.weights, salt),
            rows.chunks(numbers_each=self.task.network.size),
            lambda part: part.chunks(users=1),
        )

    def friend_vectors(self, shared: Arrays) -> Singles:
        now = RatingParameters(shared)
        return (
            RatingEncoder(self.traits(now), now.vectors).profiles(self.training_rows(now, every=True)).numpy(force=True)
        )

    def traits(self, now: RatingParameters) -> Singles:
        """One object for as long as the parameters that the gradient rounds don't change are equal."""
        lasting: list[np.ndarray] = [now.moments, now.count, now.bias, now.listed]
        return self.task.derived("traits", lasting, lambda: item_traits(now.bias[now.listed], now.count[now.listed]))

    def training_rows(self, now: RatingParameters, *, every: bool) -> Rows:
        """The residuals of the listed items, with or without the held-out rows."""
        return self._rows_for(self.traits(now), now, every=every)

    def _rows_for(self, traits: Singles, now: RatingParameters, *, every: bool) -> Rows:
        which = "all" if every else "fit"
        if which not in self._prepared or self._prepared[which][0] is not traits:
            rows = _residuals(self.catalogued_rows if every else self.catalogued_fit, now)
            places = self.task.derived("places", [now.listed], lambda: positions_on(now.listed))
            self._prepared = {which: (traits, rows.renumbered(places[rows.item]))}
        return self._prepared[which][1]

    def social_weights(self, shared: Arrays, people: People) -> Singles:
        """Of the whole network. If the federation left friends out, it is trained a little further here, with them."""
        now, network = RatingParameters(shared), self.task.network
        state, rows = {"weights": network.with_friends(now.weights)}, self.training_rows(now, every=False)
        if not (self.task.settings.private and len(people.friendships) and len(rows) and network.whole.size):
            return state["weights"]
        first = np.arange(rows.users if len(rows) <= _TUNING_ROWS else rows.user[_TUNING_ROWS] // 2 + 1)
        sample = replace(people, rows=rows).around(first, 1)[0]
        encoder = RatingEncoder(self.traits(now), now.fit_vectors)
        for step in range(_TUNING_STEPS):
            halves, weights = Halves.deal(sample.rows, step), torch.tensor(state["weights"], requires_grad=True)
            loss = encoder.loss(network.whole, weights, halves, take(encoder.vectors, halves.item), sample)
            gradient = gradients_of(loss, weights)[0].double().nan_to_num(0, 0, 0).numpy(force=True)
            state = adam(state, "weights", gradient, rate=_TUNING_RATE, step=step, floor=_TUNING_FLOOR)
        return state["weights"]

    def bias_terms(self, rows: Rows, now: RatingParameters) -> tuple[Floats, Floats]:
        """For each catalogued row, a gain times what it says of the item's bias, and that gain."""
        said = _residuals(rows, now).value + now.bias[rows.item]
        if not self.task.settings.private:
            return _PRECISION * said, np.full(len(rows), _PRECISION)
        weight = emphasis(now.met_count[rows.item], now.count_noise)
        said = np.clip(said, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)
        gain = weight / np.sqrt(rows.total((weight * said) ** 2) + 1e-3)[rows.user]
        # The gain that the server presumes. The real one is huge for a user whose ratings happen to be as expected.
        return gain * said, USUAL_GAIN * weight / np.sqrt(rows.total(weight**2) + 1e-3)[rows.user]

    def _moments(self) -> Iterator[Terms]:
        for rows in self.catalogued_rows.chunks():
            x = 2 * (rows.value - self.task.low) / (self.task.high - self.task.low) - 1
            sums = np.stack([rows.counts, rows.total(x), rows.total(2 * x**2 - 1)], axis=1)
            yield Contributions.only_dense(sums / rows.counts[:, None] / np.sqrt(3))

    def _biases(self, now: RatingParameters) -> Iterator[Terms]:
        if not self.task.settings.private:
            rows = self.catalogued_rows
            sums = [np.bincount(rows.item, terms, len(now.bias)) for terms in self.bias_terms(rows, now)]
            yield ClientSum(np.zeros(0), np.stack(sums, axis=1))
            return
        # A private release has no room for the gains, which the server works out from the counts.
        for rows in self.catalogued_rows.chunks():
            yield Contributions.only_rows(rows.users, rows.user, rows.item, self.bias_terms(rows, now)[0][:, None])

    def _each_users_gradient(self, encoder: RatingEncoder, rows: Rows, weights: Singles, salt: int) -> Contributions:
        """Each user gets a copy of the weights and of their items' vectors, so one backward pass keeps them apart."""
        network = self.task.network
        # An empty half has nothing to be predicted. If it also predicts zero, the user's gradient is zero.
        halves = Halves.deal(rows, salt, only_both=network.keeps_zero)
        if not (users := halves.users):
            return Contributions.only_dense(np.zeros((0, network.size)))
        vectors, copies = take(encoder.vectors, halves.item).requires_grad_(), network.copies(weights, 2 * users)
        loss = encoder.loss(network, copies, halves, vectors, None)
        by_vectors, *by_halves = gradients_of(STRETCH * loss, vectors, *copies.values())
        dense = side_by_side([torch.add(*each.chunk(2)) for each in by_halves], users).numpy(force=True)
        values = by_vectors.numpy(force=True)
        # The weights are few, so a small part of each user's length serves them. They would take most of it.
        room = WEIGHTS_PART * np.sqrt(np.bincount(halves.user, squared_lengths(values), users)) + WEIGHTS_LEAST
        with np.errstate(invalid="ignore"):
            dense *= (room / np.maximum(np.sqrt(squared_lengths(dense)), room)).astype(np.float32)[:, None]
        return Contributions(dense, halves.user, halves.item, values)

    def _in_parts(self, encoder: RatingEncoder, rows: Rows, share: float, salt: int) -> Iterator[People]:
        """A `share` of the users. Unless they are all in one part, friends count by their profiles, which get no
        gradient, as if they lived on other clients."""
        if share == 1 and len(rows) <= _MOST_ROWS_AT_ONCE:
            yield People(rows, self.friendships)
            return
        users = np.flatnonzero(hash_uniform(self.user_keys, salt) < share)
        named = np.unique(self.friendships.of_users(users).friend)
        profiles = encoder.profiles(rows.of_users(named)).numpy(force=True)
        for part in rows.user_chunks(users):
            links = self.friendships.of_users(part)
            theirs, friend = np.unique(links.friend, return_inverse=True)
            friendships = Friendships(links.user, len(part) + friend)
            yield People(rows.of_users(part), friendships, profiles[np.searchsorted(named, theirs)])

    def _whole_gradient(self, encoder: RatingEncoder, people: People, weights: Singles, salt: int) -> ClientSum:
        """Exact sums need no clipping, so users may attend to friends, and the client contributes as one."""
        halves = Halves.deal(people.rows, salt)
        vectors, given = take(encoder.vectors, halves.item).requires_grad_(), torch.tensor(weights, requires_grad=True)
        loss = encoder.loss(self.task.network, given, halves, vectors, people)
        by_weights, by_vectors = gradients_of(loss, given, vectors)
        dense = torch.cat([by_weights, loss.detach()[None], torch.tensor([len(people.rows)])])
        used, place = in_use(halves.item)
        return ClientSum(dense.numpy(force=True), sum_rows(place, by_vectors.numpy(force=True), len(used)), used)


def _residuals(rows: Rows, now: RatingParameters) -> Rows:
    _, mean, deviation = now.moments
    return residuals(rows, (rows.value - mean) / deviation - now.bias[rows.item])


def _on_scale(table: Observed, task: Rating) -> Observed:
    """A deployed client learns the scale on joining. If it left over an odd rating, the server would learn of it."""
    if not isinstance(table, Interactions) or table.ratings is None:
        return table
    off = (table.ratings < task.low) | (table.ratings > task.high)
    if not off.any():
        return table
    log.warning(
        "%d ratings, such as %g, are off the run's scale of %g to %g, and are left out. "
        "`fedsocial client --check` names the file and line.",
        *(off.sum(), table.ratings[off][0], task.low, task.high),
    )
    return table.take(~off)
