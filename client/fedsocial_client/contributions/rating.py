"""What each user contributes to the releases of the rating task."""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedsocial_client.batches import Circle, Halves
from fedsocial_client.contributions.base import Personal
from fedsocial_client.contributions.items import ItemContributor, listed
from fedsocial_client.data.client_data import ClientData, Observed
from fedsocial_client.data.graph import Floats, Rows
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.grounds import Grounds
from fedsocial_client.personal.baseline import Baseline
from fedsocial_client.personal.factors import least_squares, matrix
from fedsocial_client.personal.rating import Federated, Part, personal_ratings
from fedsocial_common.data.records import Interactions
from fedsocial_common.privacy.clipping import Contributions
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.items import COUNTS
from fedsocial_common.tasks.plan import GRADIENTS
from fedsocial_common.tasks.rating import BIASES, MOMENTS, PUBLIC_TRAITS, USUAL_GAIN, Rating, emphasis

log = logging.getLogger("fedsocial")

_USER_RIDGE, _VECTOR_RIDGE = 6.0, 12.0
_LARGEST_RESIDUAL = 3.5  # so that one odd rating doesn't take up all of a user's bounded length
_PRECISION = 1.6  # of a residual in standard units, once both biases are gone


class RatingContributor(ItemContributor[Rating]):
    def __init__(self, task: Rating, client_data: ClientData, elsewhere: Collection[str]) -> None:
        valid = client_data.valid and _on_scale(client_data.valid, task)
        super().__init__(task, replace(client_data, rows=_on_scale(client_data.rows, task), valid=valid), elsewhere)

    @staticmethod
    def suits(client_data: ClientData) -> bool:
        tables = filter(None, (client_data.rows, client_data.valid))
        return all(isinstance(rows, Interactions) and rows.ratings is not None for rows in tables)

    def contributions(self, purpose: str, shared: Arrays, salt: int) -> Iterable[Contributions]:
        if purpose == GRADIENTS:
            return self.gradients(shared, salt)
        if purpose == COUNTS:
            return self.counts(self.public_rows)
        return self._moments() if purpose == MOMENTS else self._biases(shared)

    def valued(self, rows: Rows, shared: Arrays) -> Rows:
        """What the item's bias leaves of a rating, less the user's bias as their other ratings have it."""
        _, mean, deviation = shared["moments"]
        left = (rows.value - mean) / deviation - shared["bias"][rows.item]
        return rows.valued(left - (rows.total(left)[rows.user] - left) / (rows.counts[rows.user] - 1 + _USER_RIDGE))

    def loss(self, halves: Halves, embeddings: Tensor, targets: Tensor, shared: Arrays) -> tuple[Tensor, Tensor]:
        errors = halves.scores(embeddings, targets) - halves.value
        return errors.square().sum() / 2, torch.zeros(halves.users, 0)

    def own_part(self, shared: Arrays, took_part: Collection[str]) -> Arrays:
        rows = self.public_rows.where(np.full(len(self.public_rows), BIASES in took_part))
        items, place = np.unique(rows.item, return_inverse=True)
        terms = self._bias_terms(rows, shared | {"bias": shared["earlier_bias"]})
        evidence, gain = (np.bincount(place, term, len(items)).astype(np.float32) for term in terms)
        return {"items": items, "evidence": evidence, "gain": gain}

    def fitted(self, outcome: Outcome, circle: Circle, grounds: Grounds) -> Personal:
        shared, graph = outcome.shared, self.graph
        chosen, known = np.flatnonzero(shared["listed"]), graph.catalogued >= 0

        def targets(given: Arrays) -> NDArray[np.float32]:
            """[catalogue + 1, traits], which is zero for an item that isn't listed."""
            table = np.zeros((len(given["listed"]) + 1, self.task.length), np.float32)
            table[chosen] = np.hstack([self.task.traits(given), given["vectors"][:, : self.task.width]])
            return table

        def parts(residuals: Rows, baseline: Baseline) -> list[Part]:
            # The shared bias holds this client's held-out rows. The client's own estimate doesn't.
            local = shared | {"bias": shared["bias"].copy()}
            local["bias"][graph.catalogued[known]] = baseline.items[known, 1]
            items = targets(local)[graph.catalogued].astype(np.float64)
            attended = self.embeddings(grounds.weights, listed(graph.public(residuals), local), local, circle)
            return [
                Part(attended, items, start=0.5 if self.task.settings.private else 0.8),
                _user_vectors(residuals, items),
            ]

        federated = Federated(
            outcome,
            self.own_part(shared, [p for p, s in outcome.participation.items() if s]),
            targets(shared),
            parts,
            grounds,
        )
        return personal_ratings(graph, self.friendships, self.task, federated)

    def alone(self) -> Personal:
        return personal_ratings(self.graph, self.friendships, self.task, None)

    def _moments(self) -> Iterator[Contributions]:
        for rows in self.graph.rows.chunks():
            x = 2 * (rows.value - self.task.low) / (self.task.high - self.task.low) - 1
            sums = np.stack([rows.counts, rows.total(x), rows.total(2 * x**2 - 1)], axis=1)
            yield Contributions.only_dense(sums / rows.counts[:, None] / np.sqrt(3))

    def _biases(self, shared: Arrays) -> Iterator[Contributions]:
        # A private release has no room for the gains, which the server works out from the counts.
        columns = 1 if self.task.settings.private else 2
        for rows in self.public_rows.chunks():
            terms = np.stack(self._bias_terms(rows, shared)[:columns], axis=1)
            yield Contributions.only_rows(rows.users, rows.user, rows.item, terms)

    def _bias_terms(self, rows: Rows, shared: Arrays) -> tuple[Floats, Floats]:
        """For each row, a gain times what it says of the item's bias, and that gain."""
        said = self.valued(rows, shared).value + shared["bias"][rows.item]
        if not self.task.settings.private:
            return _PRECISION * said, np.full(len(rows), _PRECISION)
        weight = emphasis(shared["met_count"][rows.item], shared["count_noise"])
        said = np.clip(said, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)
        gain = weight / np.sqrt(rows.total((weight * said) ** 2) + 1e-3)[rows.user]
        # The gain that the server presumes. The real one is huge for a user whose ratings happen to be as expected.
        return gain * said, USUAL_GAIN * weight / np.sqrt(rows.total(weight**2) + 1e-3)[rows.user]


def _user_vectors(residuals: Rows, items: Floats) -> Part:
    """Each user's own least-squares fit to the shared item vectors."""
    vectors = items[:, PUBLIC_TRAITS:]
    size = np.sum(vectors**2, axis=1)[residuals.item]
    ridge = _VECTOR_RIDGE * size.sum() / max(np.count_nonzero(size), 1) + 1e-9
    fitted = least_squares(matrix(residuals, residuals.value, len(items)), vectors, ridge)
    return Part(np.pad(fitted, ((0, 1), (PUBLIC_TRAITS, 0))), items, start=0.0)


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
