"""A client's users, items and friendships, as positions."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Names, Positions, as_names, hash_uniform, keys
from fedsocial_common.data.records import Interactions, Links
from fedsocial_common.run_spec import RunSpec

# Exact sums lose accuracy with each row that is held out, so they hold out fewer.
_HELD_OUT, _HELD_OUT_OF_EXACT = 0.1, 0.05
_HELD_OUT_SALT = 2**40  # the rounds use salts that count up from 0
_CHUNK_ROWS, _CHUNK_USERS = 60_000, 4_000  # the tensors of a pass then stay in the processor's cache
_CHUNK_NUMBERS = 2**25  # in the users' copies of a large model, so that memory doesn't grow with who has an item

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Rows:
    """Sorted by user. `key` is a hash of the user's and the item's ids. A play or a click has the value 1."""

    users: int
    user: Positions
    item: Positions
    value: Floats
    key: NDArray[np.uint64]

    def __len__(self) -> int:
        return len(self.user)

    def where(self, kept: NDArray[np.bool_]) -> "Rows":
        if kept.all():
            return self
        at = np.flatnonzero(kept)
        return Rows(self.users, self.user[at], self.item[at], self.value[at], self.key[at])

    def valued(self, value: Floats) -> "Rows":
        return Rows(self.users, self.user, self.item, value, self.key)

    def total(self, values: NDArray[np.floating]) -> Floats:
        """The sum over each user's rows."""
        return np.bincount(self.user, values, self.users).astype(np.float64, copy=False)

    @cached_property
    def counts(self) -> Positions:
        return np.bincount(self.user, minlength=self.users)

    def chunks(self, rows: int = _CHUNK_ROWS, users: int = _CHUNK_USERS, *, numbers_each: int = 1) -> Iterator["Rows"]:
        """Whole users, a bounded number of rows at a time. Users are numbered anew, without those who have no rows."""
        counts, users = self.counts[self.counts > 0], min(users, _CHUNK_NUMBERS // max(numbers_each, 1) + 1)
        starts, first = np.r_[0, np.cumsum(counts)], 0
        while first < len(counts):
            last = min(first + users, len(counts), int(np.searchsorted(starts, starts[first] + rows)))
            part, user = slice(starts[first], starts[last]), np.repeat(np.arange(last - first), counts[first:last])
            yield Rows(last - first, user, self.item[part], self.value[part], self.key[part])
            first = last


@dataclass(frozen=True)
class Friendships:
    """`user[k]` names `friend[k]`, and so attends to them. Sorted by user."""

    user: Positions
    friend: Positions

    @classmethod
    def among(cls, users: Names, links: Links, elsewhere: Collection[str]) -> "Friendships":
        """The links between these users. One that places the friend on a client `elsewhere` means a namesake."""
        user, friend = links.users.within(users), links.friends.within(users)
        away = np.array([name in elsewhere for name in links.clients.names], bool)[links.clients.codes]
        pairs = np.unique((user * len(users) + friend)[(user >= 0) & (friend >= 0) & ~away])
        return cls(pairs // max(len(users), 1), pairs % max(len(users), 1))

    def __len__(self) -> int:
        return len(self.user)


@dataclass(frozen=True)
class Graph:
    """`rows` are all the training rows. Models are weighed on `held`, having seen only `fit`."""

    users: Names
    items: Names
    catalogued: Positions  # each item's position in the catalogue, or -1
    rows: Rows
    fit: Rows
    held: Rows

    @classmethod
    def of(cls, users: Names, train: Interactions, valid: Interactions | None, spec: RunSpec) -> "Graph":
        items = train.items.names if valid is None else as_names(sorted({*train.items.names, *valid.items.names}))
        rows = _rows(train, users, items)
        if valid is None:
            drawn = held_out(rows.key, private=spec.settings.private)
            fit, held = rows.where(~drawn), rows.where(drawn)
        else:
            fit, held = rows, _rows(valid, users, items)
        catalogued = np.array([spec.position.get(name, -1) for name in items.tolist()], np.int64)
        return cls(users, items, catalogued, rows, fit, held)

    def public(self, rows: Rows) -> Rows:
        """The rows whose items are in the catalogue, with the items as positions there."""
        placed = Rows(rows.users, rows.user, self.catalogued[rows.item], rows.value, rows.key)
        return placed.where(placed.item >= 0)


def held_out(key: NDArray[np.uint64], *, private: bool = True) -> NDArray[np.bool_]:
    return hash_uniform(key, _HELD_OUT_SALT) < (_HELD_OUT if private else _HELD_OUT_OF_EXACT)


def _rows(table: Interactions, users: Names, items: Names) -> Rows:
    key = keys(table.users.names)[table.users.codes] * np.uint64(3) + keys(table.items.names)[table.items.codes]
    value = np.ones(len(key)) if table.ratings is None else table.ratings
    rows = Rows(len(users), table.users.within(users), table.items.within(items), value, key)
    return rows.where(rows.user >= 0)
