"""The personal stage for ratings: a baseline, then vectors on what it leaves, weighed on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial_client.contributions.base import Personal
from fedsocial_client.data.graph import Floats, Friendships, Graph, Rows
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.grounds import Grounds
from fedsocial_client.metrics import Tally, rating_tally
from fedsocial_client.personal.baseline import Baseline, fit_baseline
from fedsocial_client.personal.biases import Prior
from fedsocial_client.personal.factors import choice_factors, local_factors, matrix, weigh
from fedsocial_client.recommender import ItemTable, Recommender
from fedsocial_common.data.ids import as_names, hash_uniform
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.rating import Rating, natural, popularity


@dataclass(frozen=True)
class Part:
    """Adds `users @ items.T` to the baseline, with the weight `start` until held-out rows say otherwise."""

    users: Floats  # [users + 1, width]
    items: Floats  # [own items, width]
    start: float

    def on(self, rows: Rows) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.users[rows.user], self.items[rows.item]))


@dataclass(frozen=True)
class Federated:
    """`parts` fits users to the baseline's residuals. All its parts have the same items, whose table is `targets`."""

    outcome: Outcome
    own: Arrays
    targets: NDArray[np.floating]
    parts: Callable[[Rows, Baseline], list[Part]]
    grounds: Grounds


def personal_ratings(graph: Graph, friendships: Friendships, task: Rating, federated: Federated | None) -> Personal:
    """With nothing `federated`, this is the client alone: the same model on its own rows."""
    if federated is None:
        mean, deviation = _own_moments(graph.rows, task)
        table = ItemTable(as_names([]), np.array([[1, 0, 0, 1, 0]], np.float32))
        popular = np.zeros(len(graph.items))
        prior = Prior(popular, popular)
    else:
        _, mean, deviation = federated.outcome.shared["moments"]
        table = _table(task, federated)
        prior, popular = (
            _others_evidence(graph, federated.outcome.shared, federated.own),
            table.factors[graph.catalogued, 2].astype(float),
        )

    seed = task.settings.seed or 0

    def fit(rows: Rows) -> tuple[Part, list[Part], Floats]:
        baseline = fit_baseline(rows.valued((rows.value - mean) / deviation), prior, popular, friendships)
        residuals = rows.valued(baseline.errors)
        shared = [] if federated is None else federated.parts(residuals, baseline)
        local = [choice_factors(residuals, len(graph.items)), local_factors(residuals, len(graph.items), seed)]
        starts = (0.0, 0.0) if shared else (0.4, 0.3)
        own = [Part(np.pad(u, ((0, 1), (0, 0))), i, start) for (u, i), start in zip(local, starts, strict=True)]
        return Part(baseline.users, baseline.items, start=1.0), [*shared, *own], baseline.errors

    weights, tally = federated.grounds.choices.astype(float) if federated else np.zeros(0), Tally()
    if not len(weights):
        base, parts, errors = fit(graph.fit)
        weights, predicted = _weigh(base, parts, graph.held.valued((graph.held.value - mean) / deviation))
        tally = rating_tally(np.clip(mean + deviation * predicted, task.low, task.high), graph.held.value)
    if graph.fit is not graph.rows:
        base, parts, errors = fit(graph.rows)
    # The shared parts have the same items, so their users add up.
    weighed, own = [weight * part.users for weight, part in zip(weights, parts, strict=True)], len(parts) - 2
    users = deviation * np.hstack([base.users, *([sum(weighed[:own])] if own else []), *weighed[own:]])
    users[:, 0] += mean
    items = np.hstack([base.items, *(part.items for part in parts[:own][:1] + parts[own:])])
    grounds = federated.grounds if federated else None
    grounds = grounds and replace(
        grounds,
        choices=np.array(weights, np.float32),
        first_column=base.items.shape[1],
        strength=float(deviation * weights[0]),
        values=errors.astype(np.float32),
    )
    model = Recommender(
        table=table,
        users=graph.users,
        user_factors=users.astype(np.float32),
        items=graph.items,
        item_factors=items.astype(np.float32),
        catalogued=graph.catalogued if federated else np.full(len(graph.items), -1),
        history=matrix(graph.rows, graph.rows.value, len(graph.items)),
        trust=scipy.sparse.csr_array((len(graph.users), len(graph.users))),
        limits=(task.low, task.high),
        grounds=grounds,
    )
    return Personal(model, tally)


def _weigh(base: Part, parts: list[Part], held: Rows) -> tuple[Floats, Floats]:
    """The parts' weights, and fair predictions of the held-out rows: each half with weights from the other."""
    start, predicted = np.array([part.start for part in parts]), base.on(held)
    extras, left = np.stack([part.on(held) for part in parts], axis=1), held.value - predicted
    half = hash_uniform(held.key, 0) < 0.5
    for side in (half, ~half):
        predicted[side] += extras[side] @ weigh(extras[~side], left[~side], start)
    return weigh(extras, left, start), predicted


def _own_moments(rows: Rows, task: Rating) -> tuple[float, float]:
    # The scale's two ends count as ratings, so that a client with one rating, or none, has a deviation too.
    values = np.r_[rows.value, task.low, task.high]
    return float(values.mean()), float(values.std())


def _table(task: Rating, federated: Federated) -> ItemTable:
    shared = federated.outcome.shared
    precision, _ = natural(shared["evidence"], shared["gain"], float(shared["evidence_noise"][0]))
    doubt = 1 / (1 + precision * shared["bias_variance"])
    traits = [np.r_[shared["bias"], 0], popularity(np.r_[shared["count"], 0], shared["count"]), np.r_[doubt, 1]]
    factors = np.column_stack([np.ones(len(doubt) + 1), *traits, traits[0], federated.targets]).astype(np.float32)
    return ItemTable(task.spec.catalogue, factors)


def _others_evidence(graph: Graph, shared: Arrays, own: Arrays) -> Prior:
    """The sums less this client's own part, so that its rows count once and its held-out rows not at all."""
    sums = []
    for name in ("evidence", "gain"):
        others = np.r_[shared[name], 0].astype(np.float64)
        others[own["items"]] -= own[name]
        sums.append(others[graph.catalogued])
    precision, pull = natural(sums[0], sums[1], float(shared["evidence_noise"][0]))
    return Prior(precision, pull)
