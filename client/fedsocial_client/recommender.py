"""What a client ends up with for rating and ranking: a score is a user's factors times an item's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial_common.ids import Names, Positions, as_names
from fedsocial_common.storage import Arrays

Factors = NDArray[np.float32]
_SCORES_AT_ONCE = 4_000_000


@dataclass(frozen=True, eq=False)
class ItemTable:
    """The catalogue, as the shared parameters have it. The last row of `factors` is for an item unheard of."""

    names: Names
    factors: Factors

    @cached_property
    def position(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names.tolist())}


@dataclass(frozen=True, eq=False)
class Recommender:
    """The client's own items have factors of their own, which may be longer than the table's and replace them.

    To that product, a user's score for an own item adds `trust @ history`: what the users they trust made of it.
    """

    table: ItemTable
    users: Names
    user_factors: Factors  # [users + 1, width]; the last row is for a user unheard of
    items: Names
    item_factors: Factors  # [items, width]
    catalogued: Positions  # each own item's position in the table, or -1
    history: scipy.sparse.csr_array  # [users, items], with an entry for each item that a user has
    trust: scipy.sparse.csr_array  # [users, users]
    limits: tuple[float, float] | None  # of a prediction

    def predict(self, user: Positions, item: Names) -> NDArray[np.float64]:
        """`user` is a position, or -1 for a user unheard of."""
        own = np.array([self._position.get(name, -1) for name in item.tolist()], np.int64)
        listed = np.array([self.table.position.get(name, -1) for name in item[own < 0].tolist()], np.int64)
        factors = np.zeros((len(user), self.user_factors.shape[1]), np.float32)
        factors[own >= 0] = self.item_factors[own[own >= 0]]
        factors[own < 0, : self.table.factors.shape[1]] = self.table.factors[listed]
        scores = np.einsum("ij,ij->i", self.user_factors[user], factors, dtype=np.float64)
        if self.trust.nnz and (known := (user >= 0) & (own >= 0)).any():
            scores[known] += self.trust[user[known]].multiply(self.history.T.tocsr()[own[known]]).sum(axis=1)
        return self._limited(scores)

    def top(self, user: Positions, k: int) -> tuple[Names, NDArray[np.float64]]:
        """Each user's best k items that they don't have, as [users, k] names and scores. A score is NaN where too
        few are left."""
        names, factors = self._candidates
        k, step = min(k, len(names)), max(_SCORES_AT_ONCE // len(names), 1)
        best, found = np.zeros((len(user), k), np.int64), np.zeros((len(user), k))
        for start in range(0, len(user), step):
            part = slice(start, start + step)
            scores = self.user_factors[user[part]] @ factors.T
            known = np.flatnonzero(user[part] >= 0)
            if self.trust.nnz:
                trusted = (self.trust[user[part][known]] @ self.history).tocoo()
                scores[known[trusted.row], trusted.col] += trusted.data
            had = self.history[user[part][known]].tocoo()
            scores[known[had.row], had.col] = -np.inf
            best[part], found[part] = largest(scores, k)
        return names[best], self._limited(np.where(np.isfinite(found), found, np.nan))

    def stored(self) -> tuple[Arrays, dict[str, Any]]:
        """All but the table, which the clients of a simulation share."""
        arrays: Arrays = {name: getattr(self, name) for name in ("user_factors", "item_factors", "catalogued")}
        for name, table in (("history", self.history), ("trust", self.trust)):
            arrays |= {f"{name}.data": table.data, f"{name}.indices": table.indices, f"{name}.indptr": table.indptr}
        return arrays, {"users": self.users.tolist(), "items": self.items.tolist(), "limits": self.limits}

    @classmethod
    def restore(cls, table: ItemTable, arrays: Arrays, fields: dict[str, Any]) -> "Recommender":
        users, items = as_names(fields["users"]), as_names(fields["items"])
        history, trust = (
            scipy.sparse.csr_array(
                (arrays[f"{name}.data"], arrays[f"{name}.indices"], arrays[f"{name}.indptr"]), (len(users), columns)
            )
            for name, columns in (("history", len(items)), ("trust", len(users)))
        )
        limits = fields["limits"] and tuple(fields["limits"])
        factors = arrays["user_factors"], arrays["item_factors"]
        return cls(table, users, factors[0], items, factors[1], arrays["catalogued"], history, trust, limits)

    @cached_property
    def _position(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.items.tolist())}

    @property
    def _candidates(self) -> tuple[Names, Factors]:
        """The own items first, then the rest of the catalogue."""
        others = np.setdiff1d(np.arange(len(self.table.names)), self.catalogued, assume_unique=True)
        padding = self.item_factors.shape[1] - self.table.factors.shape[1]
        rest = np.pad(self.table.factors[others], ((0, 0), (0, padding)))
        return np.concatenate([self.items, self.table.names[others]]), np.concatenate([self.item_factors, rest])

    def _limited(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return scores if self.limits is None else np.clip(scores, *self.limits)


def largest(scores: Factors, k: int) -> tuple[Positions, Factors]:
    """The columns of each row's k largest scores, best first, and those scores."""
    columns = np.sort(np.argpartition(scores, -k, axis=1)[:, -k:], axis=1)
    chosen = np.take_along_axis(scores, columns, axis=1)
    order = np.argsort(-chosen, axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1), np.take_along_axis(chosen, order, axis=1)
