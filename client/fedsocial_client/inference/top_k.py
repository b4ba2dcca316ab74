"""Each user's best items, without scoring the many items that can't be among them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from fedsocial_client.data.rows import Flags, Singles
from fedsocial_common.data.ids import Positions

_BOX = 1024
_TIE = 1e-6  # a box that can beat the k-th score only by rounding is passed over


@dataclass(frozen=True)
class Best:
    """[users, k] items and their scores, best first. A score is -inf where no item has been found."""

    items: Positions
    scores: Singles

    @classmethod
    def empty(cls, users: int, k: int) -> "Best":
        return cls(np.zeros((users, k), np.int64), np.full((users, k), -np.inf, np.float32))

    def offer(self, rows: Positions, items: Positions, scores: Singles) -> None:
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


class TopKIndex:
    """Items in boxes of like ones. The range of each factor within a box bounds what it can score for a user."""

    def __init__(self, items: Positions, factors: Singles, order: Positions, size: int) -> None:
        """`items` are distinct and below `size`. The search is quickest if `order` puts the usual best first."""
        self.items, self.factors, self.places = items[order], factors[order], np.full(size, -1, np.int32)
        self.places[self.items] = np.arange(len(items))
        starts = np.arange(0, len(items), _BOX)
        self.highest, self.lowest = (edge.reduceat(self.factors, starts) for edge in (np.maximum, np.minimum))

    def search(
        self, users: Singles, best: Best, bonus: scipy.sparse.coo_array, *, first: int = 0, allowed: Flags | None = None
    ) -> None:
        """Offer `best` the `allowed` items, numbered from `first`. `bonus` [users, items] adds to the scores.

        `allowed` is [items], or [users, items] where users differ in that.
        """
        bounds = self.highest @ np.maximum(users, 0).T + self.lowest @ np.minimum(users, 0).T
        user, place, added = self._boxed(bonus, first)
        edges, lift = np.searchsorted(place, np.arange(len(bounds) + 1) * _BOX), np.zeros_like(bounds)
        np.maximum.at(lift, (place[added > 0] // _BOX, user[added > 0]), added[added > 0])
        bounds += lift
        bounds -= _TIE * np.abs(bounds)
        waiting = np.arange(len(bounds))
        while len(waiting := waiting[(bounds[waiting] > best.scores[:, -1]).any(axis=1)]):
            box, waiting = waiting[0], waiting[1:]
            part, here = slice(box * _BOX, (box + 1) * _BOX), slice(edges[box], edges[box + 1])
            items, factors, columns = self.items[part], self.factors[part], place[here] % _BOX
            asking = bounds[box] > best.scores[:, -1]
            rows = np.flatnonzero(asking)
            own = None if allowed is None else allowed[items] if allowed.ndim == 1 else allowed.take(items, 1)[rows]
            if own is not None and not (kept := own if own.ndim == 1 else own.any(axis=0)).all():
                items, factors, columns = items[kept], factors[kept], np.where(kept, np.cumsum(kept) - 1, -1)[columns]
                own = own[..., kept]
            if not len(items):
                continue
            scores, given = users[rows] @ factors.T, asking[user[here]] & (columns >= 0)
            np.add.at(scores, (np.cumsum(asking)[user[here][given]] - 1, columns[given]), added[here][given])
            if own is not None and own.ndim == 2:
                np.putmask(scores, ~own, -np.inf)
            best.offer(rows, first + items, scores)

    def _boxed(self, bonus: scipy.sparse.coo_array, first: int) -> tuple[Positions, Positions, Singles]:
        inside = np.flatnonzero((bonus.col >= first) & (bonus.col < first + len(self.places)))
        place = self.places[bonus.col[inside] - first]
        order = np.argsort(place)[np.count_nonzero(place < 0) :]
        return (
            bonus.row[inside[order]].astype(np.int64),
            place[order].astype(np.int64),
            bonus.data[inside[order]].astype(np.float32),
        )
