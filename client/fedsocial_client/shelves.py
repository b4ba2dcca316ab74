"""Each user's best items, exactly, without scoring the many items that can't be among them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial_common.data.ids import Positions

Factors = NDArray[np.float32]
_BOX = 1024
_SLACK = 1e-5  # covers the rounding of a bound


@dataclass(frozen=True)
class Best:
    """[users, k] items and their scores, best first. A score is -inf where no item has been found."""

    items: Positions
    scores: Factors

    @classmethod
    def empty(cls, users: int, k: int) -> "Best":
        return cls(np.zeros((users, k), np.int64), np.full((users, k), -np.inf, np.float32))

    def offer(self, rows: Positions, items: Positions, scores: Factors) -> None:
        """Take in the scores [rows, items]. Of equal scores, the one that came first stays."""
        k, floor = self.items.shape[1], self.scores[rows, -1]
        if len(items) > k and len(unfilled := np.flatnonzero(floor == -np.inf)):
            floor[unfilled] = np.nextafter(np.partition(scores[unfilled], -k, axis=1)[:, -k], -np.inf)
        row, column = np.divmod(np.flatnonzero(scores > floor[:, None]), len(items))
        if not len(row):
            return
        changed, first, place = np.unique(row, return_index=True, return_inverse=True)
        rows, slot = rows[changed], k + np.arange(len(row)) - first[place]
        both = Best.empty(len(rows), int(slot.max()) + 1)
        both.items[:, :k], both.scores[:, :k] = self.items[rows], self.scores[rows]
        both.items[place, slot], both.scores[place, slot] = items[column], scores[row, column]
        order = np.argsort(-both.scores, axis=1, kind="stable")[:, :k]
        self.items[rows], self.scores[rows] = (np.take_along_axis(each, order, 1) for each in (both.items, both.scores))


class Shelf:
    """Items in boxes of like ones. The range of each factor within a box bounds what it can score for a user."""

    def __init__(self, factors: Factors) -> None:
        # The first two factors hold what makes an item good for everyone: its popularity, or its bias.
        self.order = np.lexsort(-factors[:, 1::-1].T)
        self.factors, self.places = factors[self.order], np.argsort(self.order)
        starts = np.arange(0, len(factors), _BOX)
        self.highest, self.lowest = (edge.reduceat(self.factors, starts) for edge in (np.maximum, np.minimum))

    def search(
        self,
        users: Factors,
        best: Best,
        *,
        first: int = 0,
        skipped: NDArray[np.bool_] | None = None,
        bonus: scipy.sparse.csr_array | None = None,
    ) -> None:
        """Offer `best` this shelf's items, numbered from `first`. `bonus` [users, items] adds to the scores."""
        bounds = self.highest @ np.maximum(users, 0).T + self.lowest @ np.minimum(users, 0).T
        bounds += _SLACK * (1 + np.abs(bounds))
        if bonus is not None:
            user, place, added = self._boxed(bonus)
            edges, lift = np.searchsorted(place, np.arange(len(bounds) + 1) * _BOX), np.zeros_like(bounds)
            np.maximum.at(lift, (place // _BOX, user), added)
            bounds += lift
        waiting = np.arange(len(bounds))
        while len(waiting):
            box, part = waiting[0], slice(waiting[0] * _BOX, (waiting[0] + 1) * _BOX)
            rows = np.flatnonzero(bounds[box] > best.scores[:, -1])
            scores = users[rows] @ self.factors[part].T
            if skipped is not None:
                scores[:, skipped[self.order[part]]] = -np.inf
            if bonus is not None:
                here = edges[box] + np.flatnonzero(np.isin(user[edges[box] : edges[box + 1]], rows))
                scores[np.searchsorted(rows, user[here]), place[here] % _BOX] += added[here]
            best.offer(rows, first + self.order[part], scores)
            waiting = waiting[1:][(bounds[waiting[1:]] > best.scores[:, -1]).any(axis=1)]

    def _boxed(self, bonus: scipy.sparse.csr_array) -> tuple[Positions, Positions, Factors]:
        entries = bonus.tocoo()
        place = self.places[entries.col]
        order = np.argsort(place)
        return entries.row[order].astype(np.int64), place[order], entries.data[order].astype(np.float32)
