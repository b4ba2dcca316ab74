"""The personal stage for ranking. A score has four sources, which are weighed on held-out rows: the item's
popularity, the shared model, the items that this client's users have together, and the items of the user's friends.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from fedsocial_client.graph import Floats, Friendships, Graph, Rows
from fedsocial_client.learners.base import Personal
from fedsocial_client.metrics import K, Tally, ranking_tally
from fedsocial_client.personal.factors import matrix
from fedsocial_client.recommender import ItemTable, Recommender
from fedsocial_common.ids import as_names
from fedsocial_common.storage import Arrays
from fedsocial_common.tasks.ranking import Ranking, by_popularity

# The weights of the four sources until held-out rows say otherwise.
_START = {"secure": (0.1, 1.0, 0.3, 0.3), "private": (0.3, 0.7, 1.0, 0.3), "alone": (0.5, 0.0, 1.0, 0.3)}
_LEEWAY = 0.3
_CANDIDATES, _WEIGHING_USERS = 60, 3000
_WIDTH, _SWEEPS, _RIDGE, _DAMPING = 64, 4, 2.0, 0.0
_FRIENDS_PRIOR = 2.0


@dataclass(frozen=True)
class Federated:
    """`embed` gives the users' embeddings [users + 1, length] from some of their rows."""

    shared: Arrays
    embed: Callable[[Rows], Floats]


def personal_ranking(graph: Graph, friendships: Friendships, task: Ranking, federated: Federated | None) -> Personal:
    """With nothing `federated`, this is the client alone: the other three sources, from its own rows."""
    table = _table(task, federated)
    start = np.array(_START["alone" if federated is None else task.settings.privacy])
    model, source = _unweighed(graph, graph.fit, friendships, table, federated)
    weights, tally = _weigh(model, source, graph.held, start)
    if graph.fit is not graph.rows:
        model, source = _unweighed(graph, graph.rows, friendships, table, federated)
    return Personal(_weighed(model, source, weights), tally)


def _table(task: Ranking, federated: Federated | None) -> ItemTable:
    if federated is None:
        return ItemTable(as_names([]), np.zeros((1, 1), np.float32))
    shared = federated.shared
    factors = np.zeros((len(shared["count"]) + 1, 1 + task.length), np.float32)
    factors[:-1, 0] = by_popularity(shared["count"], shared["count"].sum())
    factors[np.flatnonzero(shared["listed"]), 1:] = np.hstack([task.traits(shared), shared["vectors"]])
    return ItemTable(task.charter.catalogue, factors)


def _unweighed(
    graph: Graph, rows: Rows, links: Friendships, table: ItemTable, federated: Federated | None
) -> tuple[Recommender, Floats]:
    """The model with all four weights at 1, and which source each column of its factors belongs to."""
    history = matrix(rows, np.ones(len(rows)), len(graph.items))
    evened = matrix(rows, rows.counts[rows.user] ** -0.5, len(graph.items))
    catalogued = graph.catalogued if federated else np.full(len(graph.items), -1)
    items = table.factors[catalogued].astype(np.float64)
    items[:, 0] = _popularity(evened.sum(axis=0), catalogued, federated)
    attended = federated.embed(rows) if federated else np.zeros((rows.users + 1, 0))
    together = _together(evened)
    users = np.hstack([np.ones((rows.users + 1, 1)), attended, np.pad(4 * evened @ together, ((0, 1), (0, 0)))])
    friends = np.bincount(links.user, minlength=rows.users)
    trust = 1 / (friends[links.user] + _FRIENDS_PRIOR)
    model = Recommender(
        table=table,
        users=graph.users,
        user_factors=users.astype(np.float32),
        items=graph.items,
        item_factors=np.hstack([items, together]).astype(np.float32),
        catalogued=catalogued,
        history=history,
        trust=scipy.sparse.csr_array((trust, (links.user, links.friend)), (rows.users, rows.users)),
        limits=None,
    )
    return model, np.repeat(np.arange(3), [1, attended.shape[1], together.shape[1]])


def _popularity(own: Floats, catalogued: Floats, federated: Federated | None) -> Floats:
    if federated is None:
        return by_popularity(own, own.sum())
    count = federated.shared["count"]
    return by_popularity(np.maximum(np.r_[count, 0][catalogued], own), count.sum())


def _together(evened: scipy.sparse.csr_array) -> Floats:
    """Item vectors whose products are the ridge regression of each item on the others, cut to its main directions."""
    width = min(_WIDTH, *evened.shape)
    basis = np.random.default_rng(0).standard_normal((evened.shape[0], width))
    for _ in range(_SWEEPS):
        basis = np.linalg.qr(evened @ (evened.T @ basis))[0]
    vectors = evened.T @ basis
    strengths, turn = np.linalg.eigh(vectors.T @ vectors)
    return np.asarray(vectors @ turn / np.sqrt(np.maximum(strengths, 0) + _RIDGE))


def _weighed(model: Recommender, source: Floats, weights: Floats) -> Recommender:
    factors = model.user_factors * weights[source].astype(np.float32)
    return replace(model, user_factors=factors, trust=model.trust * weights[3])


def _weigh(model: Recommender, source: Floats, held: Rows, start: Floats) -> tuple[Floats, Tally]:
    """Least squares among the items that stand a chance, and the held-out score of weights found in that way."""
    users = np.flatnonzero((held.counts > 0) & (np.diff(model.history.indptr) > 0))
    users = users[:: len(users) // _WEIGHING_USERS + 1]
    best = _weighed(model, source, start).best(users, _CANDIDATES)
    found, user, item = np.isfinite(best.scores), np.repeat(users, _CANDIDATES), best.items.ravel()
    products = model.user_factors[user] * model.factors_of(item)
    parts = np.column_stack([products @ (source[:, None] == np.arange(3)), model.trusted(user, item)])
    parts = parts.reshape(len(users), _CANDIDATES, len(start)) * found[..., None]
    stride = len(model.items) + len(model.table.factors)
    hits = np.isin(user * stride + item, held.user * stride + held.item).reshape(found.shape) & found

    # Each half of the users is scored with weights from the other half.
    half, scores = np.arange(len(users)) % 2 == 0, np.zeros(found.shape)
    for side in (half, ~half):
        scores[side] = parts[side] @ _fit(parts[~side], hits[~side], start)
    ranked = np.take_along_axis(hits, np.argsort(-np.where(found, scores, -np.inf), axis=1)[:, :K], axis=1)
    return _fit(parts, hits, start), ranking_tally(ranked, held.counts[users])


def _fit(parts: Floats, hits: Floats, start: Floats) -> Floats:
    """From `parts` [users, candidates, sources]. Only the order within a user's list matters, not its level or scale."""
    if not hits.any():
        return start
    parts = parts - parts.mean(axis=1, keepdims=True)
    parts = (parts / ((parts @ start).std(axis=1)[:, None, None] + 1e-6)).reshape(-1, len(start))
    mixed, target = parts @ start, (hits - hits.mean(axis=1, keepdims=True)).ravel()
    target = target / max(mixed @ target / (mixed @ mixed + 1e-9), target.std() / 20 + 1e-9)
    ridge = _HETERO * target.var() / _LEEWAY**2 + 1e-9
    weights = start + np.linalg.solve(parts.T @ parts + ridge * np.eye(len(start)), parts.T @ (target - mixed))
    return np.maximum(weights, start / 20)
_HETERO=3
