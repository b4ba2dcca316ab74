"""What a client ends up with for rating and ranking: a score is a user's factors times an item's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial_client.grounds import Grounds
from fedsocial_client.shelves import Best, Factors, Shelf
from fedsocial_common.data.ids import Names, Positions, as_names
from fedsocial_common.store.storage import Arrays

_USERS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class ItemTable:
    """The catalogue, as the shared parameters have it. The last row of `factors` is for an item unheard of."""

    names: Names
    factors: Factors

    @cached_property
    def position(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names.tolist())}

    @cached_property
    def shelf(self) -> Shelf:
        return Shelf(self.factors[:-1])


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
    grounds: Grounds | None = None  # of a model that the federation trained

    def locate(self, names: Names) -> Positions:
        """The own items count from 0, and the table's rows after them."""
        own, listed, first = self._position, self.table.position, len(self.items)
        unheard = len(self.table.names)
        return np.array([own[name] if name in own else first + listed.get(name, unheard) for name in names], np.int64)

    def factors_of(self, item: Positions) -> Factors:
        own, factors = item < len(self.items), np.zeros((len(item), self.item_factors.shape[1]), np.float32)
        factors[own] = self.item_factors[item[own]]
        factors[~own, : self.table.factors.shape[1]] = self.table.factors[item[~own] - len(self.items)]
        return factors

    def trusted(self, user: Positions, item: Positions) -> NDArray[np.float64]:
        """The part of each score that comes from `trust`."""
        scores, known = np.zeros(len(user)), (user >= 0) & (item < len(self.items))
        if self.trust.nnz and known.any():
            asked, place = np.unique(user[known], return_inverse=True)
            scores[known] = (self.trust[asked] @ self.history).sorted_indices()[place, item[known]]
        return scores

    def predict(self, user: Positions, item: Names) -> NDArray[np.float64]:
        """`user` is a position, or -1 for a user unheard of."""
        located = self.locate(item)
        scores = np.einsum("ij,ij->i", self.user_factors[user], self.factors_of(located), dtype=np.float64)
        return self._limited(scores + self.trusted(user, located))

    def top(self, user: Positions, k: int) -> tuple[Names, NDArray[np.float64]]:
        """Each user's best k items that they don't have, as [users, k] names and scores. A score is NaN where too
        few are left."""
        best = self.best(user, min(k, len(self.items) + len(self.table.names)))
        own, names = best.items < len(self.items), np.empty(best.items.shape, object)
        names[own], names[~own] = self.items[best.items[own]], self.table.names[best.items[~own] - len(self.items)]
        return names, self._limited(np.where(np.isfinite(best.scores), best.scores, np.nan).astype(np.float64))

    def best(self, user: Positions, k: int) -> Best:
        """As `top`, with the items as `locate` numbers them."""
        best = Best.empty(len(user), k)
        for start in range(0, len(user) * bool(k), _USERS_AT_ONCE):
            part = slice(start, start + _USERS_AT_ONCE)
            factors, found = self.user_factors[user[part]], Best(best.items[part], best.scores[part])
            self._shelf.search(factors, found, bonus=self._bonus(user[part]))
            shorter = factors[:, : self.table.factors.shape[1]]
            self.table.shelf.search(shorter, found, first=len(self.items), skipped=self._replaced)
        return best

    def prepare(self) -> None:
        """Do now what the first question would have to."""
        self.best(np.array([-1]), 1)
        self.locate(self.items[:1])

    def stored(self) -> tuple[Arrays, dict[str, Any]]:
        """All but the table, which the clients of a simulation share."""
        arrays: Arrays = {name: getattr(self, name) for name in ("user_factors", "item_factors", "catalogued")}
        for name, table in (("history", self.history), ("trust", self.trust)):
            arrays |= {f"{name}.data": table.data, f"{name}.indices": table.indices, f"{name}.indptr": table.indptr}
        more, grounds = self.grounds.stored() if self.grounds else ({}, None)
        names = {"users": self.users.tolist(), "items": self.items.tolist()}
        return arrays | more, names | {"limits": self.limits, "grounds": grounds}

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
        grounds = fields["grounds"] and Grounds.restore(arrays, fields["grounds"])
        return cls(table, users, factors[0], items, factors[1], arrays["catalogued"], history, trust, limits, grounds)

    @cached_property
    def _position(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.items.tolist())}

    @cached_property
    def _shelf(self) -> Shelf:
        return Shelf(self.item_factors)

    @cached_property
    def _replaced(self) -> NDArray[np.bool_]:
        return np.isin(np.arange(len(self.table.names)), self.catalogued)

    def _bonus(self, user: Positions) -> scipy.sparse.csr_array:
        """[users, own items]: what `trust` adds, and -inf for an item that the user has."""
        known = np.flatnonzero(user >= 0)
        chosen = scipy.sparse.csr_array((np.ones(len(known)), (known, user[known])), (len(user), len(self.users)))
        had = self.history[user[known]]
        ends = np.r_[0, had.indptr[np.cumsum(user >= 0)]]
        barred = scipy.sparse.csr_array((np.full(had.nnz, -np.inf), had.indices, ends), (len(user), len(self.items)))
        return barred + chosen @ self.trust @ self.history if self.trust.nnz else barred

    def _limited(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return scores if self.limits is None else np.clip(scores, *self.limits)
