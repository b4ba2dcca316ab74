"""The personal stage for ranking. A score has five sources, which are weighed on held-out rows.

They are the item's popularity; the shared model; what users like this one have on this client (a ridge regression);
less what the shared model says of those same users, so that what both know counts once; and the friends' items.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.special import softmax

from fedsocial_client.contributions.base import Personal
from fedsocial_client.data.graph import Floats, Friendships, Graph, Rows
from fedsocial_client.grounds import Grounds
from fedsocial_client.metrics import K, Tally, ranking_tally
from fedsocial_client.personal.factors import main_directions, matrix
from fedsocial_client.recommender import ItemTable, Recommender
from fedsocial_common.data.ids import Positions, as_names
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.items import listed_items
from fedsocial_common.tasks.ranking import Ranking, by_popularity

# The odds of local against shared that are tried, as logarithms, and the held-out NDCG that counts as one nat.
_ODDS, _EVIDENCE = np.linspace(-4, 4, 13), 0.3
_CANDIDATES, _WEIGHING_USERS = 30, 2000
_WIDTHS, _LOCAL_NUMBERS = (48, 256), 2_500_000  # a small client can afford wide factors
_NARROWER, _USERS_A_DIRECTION = (6, 24), 20
_RIDGE, _STRENGTH = 5.0, 6.0
_FRIENDS_PRIOR = 2.0


@dataclass(frozen=True)
class Federated:
    """`embed` gives the users' embeddings [users + 1, length] from some of their rows."""

    shared: Arrays
    embed: Callable[[Rows], Floats]
    grounds: Grounds


@dataclass(frozen=True)
class Sources:
    """Each of `users` [users + 1, ...] goes with some `columns` of the items' factors. The last source is `trust`.

    The fourth follows from the second and third, and is filled in by `narrowed`.
    """

    model: Recommender
    users: list[Floats]
    columns: list[slice]

    def narrowed(self, width: int) -> "Sources":
        """With only the strongest `width` directions of the users' likeness, which stand last."""
        ones, attended, alike, _ = self.users
        alike, kept = alike[:, -width:], self.model.item_factors
        grounds = self.model.grounds and replace(self.model.grounds, echo=self.model.grounds.echo[-width:])
        factors = np.hstack([kept[:, : self.columns[2].start], kept[:, self.columns[2]][:, -width:]])
        model = replace(self.model, item_factors=factors, grounds=grounds)
        return Sources(model, [ones, attended, alike, -alike @ (alike.T @ attended)], self.columns)

    def weighed(self, weights: Floats) -> Recommender:
        factors = np.zeros((len(self.users[0]), self.model.item_factors.shape[1]), np.float32)
        for users, columns, weight in zip(self.users, self.columns, weights, strict=False):
            factors[:, columns] += weight * users
        grounds = self.model.grounds
        grounds = grounds and replace(grounds, strength=float(weights[1]), echo=grounds.echo * np.float32(weights[2]))
        return replace(self.model, user_factors=factors, trust=self.model.trust * weights[-1], grounds=grounds)

    def apart(self, user: Positions, item: Positions) -> Floats:
        """[pairs, sources]."""
        items = self.model.factors_of(item)
        parts = [np.einsum("ij,ij->i", u[user], items[:, c]) for u, c in zip(self.users, self.columns, strict=True)]
        return np.column_stack([*parts, self.model.trusted(user, item)])


def personal_ranking(graph: Graph, friendships: Friendships, task: Ranking, federated: Federated | None) -> Personal:
    """With nothing `federated`, this is the client alone: the other sources, from its own rows."""
    table = _table(task, federated)
    choices, tally = federated.grounds.choices if federated else np.zeros(0, np.float32), Tally()
    if not len(choices):
        sources = _sources(graph, graph.fit, friendships, table, federated)
        choices, tally = _choose(sources, graph.held, listed_items(federated.shared) if federated else 0)
    if graph.fit is not graph.rows:
        sources = _sources(graph, graph.rows, friendships, table, federated)
    model = sources.narrowed(int(choices[0])).weighed(_mix(float(choices[1])))
    return Personal(replace(model, grounds=model.grounds and replace(model.grounds, choices=np.array(choices))), tally)


def _choose(sources: Sources, held: Rows, listed: int) -> tuple[NDArray[np.float32], Tally]:
    """The width of the local factors and their odds against the shared model, with the held-out score."""
    # The more items the sums could tell from noise, the more the shared model knows that this client doesn't.
    expected = float(np.log((held.users + 1) / (listed + 0.01)))
    # Noisy histories are served best by a few directions, and a client with enough users can tell if its are.
    widths = [_WIDTHS[1], *(width for width in _NARROWER if width * _USERS_A_DIRECTION <= held.users)]
    tried = {width: _weigh(sources.narrowed(width), held, expected) for width in widths}
    width = max(tried, key=lambda width: tried[width][1]["ndcg"])
    return np.array([width, tried[width][0]], np.float32), tried[width][1]


def _table(task: Ranking, federated: Federated | None) -> ItemTable:
    if federated is None:
        return ItemTable(as_names([]), np.zeros((1, 1), np.float32))
    shared = federated.shared
    factors = np.zeros((len(shared["count"]) + 1, 1 + task.length), np.float32)
    factors[:-1, 0] = by_popularity(shared["count"], shared["count"].sum())
    factors[np.flatnonzero(shared["listed"]), 1:] = np.hstack([task.traits(shared), shared["vectors"]])
    return ItemTable(task.spec.catalogue, factors)


def _sources(graph: Graph, rows: Rows, links: Friendships, table: ItemTable, federated: Federated | None) -> Sources:
    history = matrix(rows, np.ones(len(rows)), len(graph.items))
    catalogued = graph.catalogued if federated else np.full(len(graph.items), -1)
    items, own_count = table.factors[catalogued], history.T @ np.maximum(rows.counts, 1) ** -0.5
    count = federated.shared["count"] if federated else own_count
    items[:, 0] = np.maximum(items[:, 0], by_popularity(own_count, count.sum()))
    attended = federated.embed(rows) if federated else np.zeros((rows.users + 1, 0))
    alike, strengths = _likeness(history)
    echo, ones = (1 / np.maximum(strengths, 1e-3)).astype(np.float32), np.ones(len(rows), np.float32)
    trust = 1 / (np.bincount(links.user, minlength=rows.users)[links.user] + _FRIENDS_PRIOR)
    model = Recommender(
        table=table,
        users=graph.users,
        user_factors=np.zeros((0, 0), np.float32),
        items=graph.items,
        item_factors=np.hstack([items, history.T @ alike[:-1]], dtype=np.float32),
        catalogued=catalogued,
        history=history,
        trust=scipy.sparse.csr_array((trust, (links.user, links.friend)), (rows.users, rows.users)),
        limits=None,
        grounds=replace(federated.grounds, first_column=1, values=ones, echo=echo) if federated else None,
    )
    users = [np.ones((rows.users + 1, 1)), attended, alike, attended]
    shared, local = slice(1, items.shape[1]), slice(items.shape[1], None)
    return Sources(model, users, [slice(0, 1), shared, local, shared])


def _likeness(history: scipy.sparse.csr_array) -> tuple[Floats, Floats]:
    """With K counting the items that two users have in common: [users + 1, width], whose products are the main
    directions of K (K + λ)⁻¹, and K's eigenvalues there."""
    basis, strengths = main_directions(history, int(np.clip(_LOCAL_NUMBERS // max(*history.shape, 1), *_WIDTHS)))
    ridge = _RIDGE * (history.nnz + 1) / (history.shape[0] + 1)
    return np.pad(basis * np.sqrt(strengths / (strengths + ridge)), ((0, 1), (0, 0))), strengths


def _mix(odds: float) -> Floats:
    """The five sources' weights."""
    local = 1 / (1 + np.exp(-odds))
    return np.array([0.02, 1 - local, _STRENGTH * local, 0.7 * (1 - local), 0.1])


def _weigh(sources: Sources, held: Rows, expected: float) -> tuple[float, Tally]:
    """The odds that rank the held-out rows best, held toward the `expected`, and the score of odds found so."""
    model = sources.model
    users = np.flatnonzero((held.counts > 0) & (np.diff(model.history.indptr) > 0))
    users = users[:: len(users) // _WEIGHING_USERS + 1]
    lists = [sources.weighed(_mix(odds)).best(users, _CANDIDATES) for odds in (-2, 2)]
    item = np.sort(np.hstack([np.where(np.isfinite(best.scores), best.items, -1) for best in lists]), axis=1)
    real, user = np.diff(item, prepend=-1) > 0, np.broadcast_to(users[:, None], item.shape)
    parts, stride = np.zeros((*item.shape, 5)), len(model.items) + len(model.table.factors)
    parts[real] = sources.apart(user[real], item[real])
    hits = np.isin(user * stride + item, held.user * stride + held.item) & real

    def ranked(odds: float) -> NDArray[np.bool_]:
        order = np.argsort(np.where(real, -parts @ _mix(odds), np.inf), axis=1)
        return np.take_along_axis(hits, order[:, :K], axis=1)

    def choose(among: NDArray[np.bool_]) -> float:
        gains = np.array([ranking_tally(each[among], held.counts[users[among]])["ndcg"] for each in tried])
        return float(softmax(gains / _EVIDENCE - (_ODDS - expected) ** 2 / 2) @ _ODDS)

    # Each half of the users is scored with odds from the other half.
    tried, half = [ranked(odds) for odds in _ODDS], np.arange(len(users)) % 2 == 0
    fair = np.where(half[:, None], ranked(choose(~half)), ranked(choose(half)))
    return choose(half | ~half), ranking_tally(fair, held.counts[users])
