"""Compiles a site's scorers into one set of factors, for the search of the top k."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from fedsocial_client.data.rows import CatalogueItems, Flags, People, Rows, Singles
from fedsocial_client.inference.top_k import Best, TopKIndex
from fedsocial_client.scorers.base import Scorer
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_common.data.ids import Names, Positions

_USERS_AT_ONCE = 1024

Weighed = Sequence[tuple[Scorer, float]]


@dataclass(frozen=True, eq=False)
class Catalogue:
    """One object for all the clients of a simulation, so that they share its indexes."""

    names: Names

    @cached_property
    def position(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names.tolist())}

    def indexes(self, tables: Sequence[ItemTable]) -> list[tuple[TopKIndex, list[int]]]:
        """Each with the tables whose columns it has, before a column of ones.

        Most items of a large catalogue have no vector. Those go into a narrow index of their own.
        """
        key = tuple(id(table.catalogue) for table in tables)
        if key not in self._indexes:
            short = [table.rows[:-1] >= 0 for table in tables if table.rows is not None]
            rich = np.any(short, axis=0) if short else np.zeros(len(self.names), bool)
            whole = [number for number, table in enumerate(tables) if table.rows is None]
            groups = (rich, [*whole, *sorted(set(range(len(tables))) - set(whole))]), (~rich, whole)
            found = [
                (self._index(np.flatnonzero(kept), [tables[k] for k in used]), used)
                for kept, used in groups
                if kept.any()
            ]
            self._indexes[key] = tables, found  # the tables are kept, so that their ids stay theirs
        return self._indexes[key][1]

    def _index(self, items: Positions, tables: Sequence[ItemTable]) -> TopKIndex:
        columns = [each.catalogue[items if each.rows is None else each.rows[items]] for each in tables]  # type: ignore[index]
        factors = np.hstack([*columns, np.ones((len(items), 1))], dtype=np.float32)
        # The first two factors hold what makes an item good for everyone: its popularity, or its bias.
        return TopKIndex(items, factors, np.lexsort(-factors[:, 1::-1].T), len(self.names))

    @cached_property
    def _indexes(self) -> dict[tuple[int, ...], tuple[Sequence[ItemTable], list[tuple[TopKIndex, list[int]]]]]:
        return {}


class Search:
    """The items' side. It serves any users whose scorers have these item tables."""

    def __init__(self, weighed: Weighed, catalogued: CatalogueItems, catalogue: Catalogue) -> None:
        # Scorers that have the same table share its columns.
        self._tables = list({_identity(scorer.items): scorer.items for scorer, _ in weighed}.values())
        self._own_items, self._catalogue = len(catalogued), catalogue
        self._public = [number for number, table in enumerate(self._tables) if table.catalogue is not None]
        self._not_own = np.ones(len(catalogue.names), bool)
        self._not_own[catalogued[catalogued >= 0]] = False

        own, unknown = np.arange(len(catalogued)), np.array([len(catalogued) + len(catalogue.names)])
        factors = np.hstack([np.zeros((len(own), 0)), *(table[own] for table in self._tables)], dtype=np.float32)
        some = np.arange(-1, min(len(weighed[0][0].users) - 1, _USERS_AT_ONCE))
        typical = np.hstack(self._factors(weighed, some)).mean(axis=0)
        self._own = TopKIndex(own, factors, np.argsort(-factors @ typical, kind="stable"), len(own))
        self._unknown = [table[unknown][0] for table in self._tables]

    def best(
        self, weighed: Weighed, people: People, had: Rows, users: Positions, k: int, allowed: Flags | None
    ) -> Best:
        """Among the `allowed` model items that the users haven't `had`."""
        best, first = Best.empty(len(users), k), self._own_items
        others = self._not_own if allowed is None else self._not_own & allowed[first : first + len(self._not_own)]
        indexes = self._catalogue.indexes([self._tables[number] for number in self._public]) if others.any() else []
        for start in range(0, len(users) * bool(k), _USERS_AT_ONCE):
            part = slice(start, start + _USERS_AT_ONCE)
            factors, found = self._factors(weighed, users[part]), Best(best.items[part], best.scores[part])
            bonus = self._bonus(weighed, people, had, users[part])
            self._own.search(np.hstack(factors), found, bonus, allowed=allowed)
            for index, used in indexes:
                numbers = [self._public[k] for k in used]
                rest = (factors[k] @ row for k, row in enumerate(self._unknown) if k not in numbers)
                constant = sum(rest, np.zeros(len(found.items), np.float32))[:, None]
                index.search(
                    np.hstack([*(factors[k] for k in numbers), constant]), found, bonus, first=first, allowed=others
                )
        return best

    def _factors(self, weighed: Weighed, users: Positions) -> list[Singles]:
        """For each table, the weighted sum of its scorers' factors."""
        sums: dict[tuple[int, int], Singles] = {}
        for scorer, weight in weighed:
            key, factors = _identity(scorer.items), np.float32(weight) * scorer.users[users]
            sums[key] = sums[key] + factors if key in sums else factors
        return list(sums.values())

    def _bonus(self, weighed: Weighed, people: People, had: Rows, users: Positions) -> scipy.sparse.coo_array:
        """The scorers' bonuses, and -inf for an item that the user has."""
        barred = had.of_users(users)
        parts: list[tuple[np.ndarray, ...]] = [(np.full(len(barred), -np.inf), barred.user, barred.item)]
        bonuses = [(scorer.bonus(people, users), weight) for scorer, weight in weighed]
        parts += [(weight * bonus.data, bonus.row, bonus.col) for bonus, weight in bonuses if bonus is not None]
        added, user, item = map(np.concatenate, zip(*parts, strict=True))
        bonus = scipy.sparse.coo_array((added, (user, item)), (len(users), self._own_items + len(self._not_own) + 1))
        # A box's bound allows for the largest bonus in it, so two for one item must be one.
        return bonus.tocsr().tocoo() if len(parts) > 2 else bonus


def _identity(table: ItemTable) -> tuple[int, int]:
    return id(table.own), id(table.catalogue)
