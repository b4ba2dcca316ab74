"""What the user's tables hold once they are read and checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Ids, Names, Positions, keys, positions

Rows = NDArray[np.bool_] | Positions

NO_TIME = 0.0  # of a row whose time isn't known. It is a constant, so that no user's row depends on another's


@dataclass(frozen=True)
class Interactions:
    """Ratings, or plays and clicks when `ratings` is None. Sorted by user, then item, with each pair once.

    `times` are Unix seconds. A `strength` is how much a user likes an item, such as a number of plays; without them,
    every row has the strength 1. A row whose strength is 0 or less is no like, but the user still has that item.
    """

    users: Ids
    items: Ids
    ratings: NDArray[np.float64] | None
    times: NDArray[np.float64] | None = None
    strengths: NDArray[np.float64] | None = None

    def take(self, rows: Rows) -> "Interactions":
        values = (None if column is None else column[rows] for column in (self.ratings, self.times, self.strengths))
        return Interactions(self.users.take(rows), self.items.take(rows), *values)

    def row_keys(self) -> NDArray[np.uint64]:
        """A hash of each row's user and item, so that what is drawn for a row depends on no other row."""
        return keys(self.users.names)[self.users.codes] * np.uint64(3) + keys(self.items.names)[self.items.codes]

    def without_implied_strengths(self) -> "Interactions":
        """Strengths that follow from the ratings say nothing of their own."""
        if self.ratings is None or self.strengths is None or (self.strengths != likes_of(self.ratings)).any():
            return self
        return replace(self, strengths=None)

    def pairs_in(self, other: "Interactions") -> NDArray[np.bool_]:
        """Which of these rows have a user and an item that `other` has in one row too."""
        user, item = self.users.within(other.users.names), self.items.within(other.items.names)
        found = np.isin(user * len(other.items.names) + item, pair_codes(other.users, other.items))
        return found & (user >= 0) & (item >= 0)

    @classmethod
    def joined(cls, tables: Sequence["Interactions"]) -> "Interactions":
        """Where tables have the same user and item, the last table's row replaces the others, whatever its time.

        Beside tables that have them, a table without strengths has the strength 1, and one without times is as recent
        as the latest row that each of its users has in the tables before it.
        """
        users, items = Ids.joined([table.users for table in tables]), Ids.joined([table.items for table in tables])
        ratings = [table.ratings for table in tables if table.ratings is not None]
        strengths, times = [], []
        if any(table.strengths is not None for table in tables):
            strengths = [np.ones(len(t.users)) if t.strengths is None else t.strengths for t in tables]
        if any(table.times is not None for table in tables):
            latest = np.full(len(users.names), NO_TIME)
            for table in tables:
                user = table.users.within(users.names)
                times.append(latest[user] if table.times is None else table.times)
                np.maximum.at(latest, user, times[-1])
        rows = last_of_each(users, items)
        values = (np.concatenate(column)[rows] if column else None for column in (ratings, times, strengths))
        return cls(Ids(users.names, users.codes[rows]), Ids(items.names, items.codes[rows]), *values)


@dataclass(frozen=True)
class Links:
    """Each user names a friend, and perhaps the friend's client ("" if not given). Sorted, each link once.

    `withdrawn` are the links that the table gives a trust of 0 or less. They are not among the others.
    """

    users: Ids
    friends: Ids
    clients: Ids
    withdrawn: "Links | None" = None

    @classmethod
    def none(cls) -> "Links":
        return cls(Ids.of([]), Ids.of([]), Ids.of([]))

    def take(self, rows: Rows) -> "Links":
        return Links(self.users.take(rows), self.friends.take(rows), self.clients.take(rows), self.withdrawn)

    @classmethod
    def joined(cls, tables: Sequence["Links"]) -> "Links":
        """The last table that names a link decides whether it stands or is withdrawn."""
        parts = [part for table in tables for part in ((table, True), (table.withdrawn or cls.none(), False))]
        users, friends, clients = (
            Ids.joined([getattr(links, role) for links, _ in parts]) for role in ("users", "friends", "clients")
        )
        stands = np.concatenate([np.full(len(links.users), standing) for links, standing in parts])
        rows = last_of_each(users, friends)
        return cls(users, friends, clients).take(rows).withdrawing(~stands[rows])

    def withdrawing(self, rows: NDArray[np.bool_]) -> "Links":
        return replace(self.take(~rows), withdrawn=self.take(rows)) if rows.any() else self


@dataclass(frozen=True)
class Homes:
    """Where a table says that users live, which may be on several clients or on "". Sorted, each pair once."""

    users: Ids
    clients: Ids

    @classmethod
    def of(cls, users: Ids, clients: Ids) -> "Homes":
        user, client = np.divmod(np.unique(pair_codes(users, clients)), max(len(clients.names), 1))
        return cls(Ids(users.names, user), Ids(clients.names, client))

    def completed(self, other: "Homes") -> "Homes":
        """With one client for each user whom only `other` places."""
        rows = np.flatnonzero((other.users.within(self.users.names) < 0) & (other.clients.texts() != ""))
        rows = rows[np.unique(other.users.codes[rows], return_index=True)[1]]
        return Homes.of(
            Ids.joined([self.users, other.users.take(rows)]), Ids.joined([self.clients, other.clients.take(rows)])
        )


@dataclass(frozen=True)
class Labels:
    """A row for each label of each user, so a user with several labels has several rows. Sorted, each pair once."""

    users: Ids
    labels: Ids

    def take(self, rows: Rows) -> "Labels":
        return Labels(self.users.take(rows), self.labels.take(rows))


@dataclass(frozen=True)
class Features:
    """`values` is [users, columns]. The users are sorted, and so are the columns."""

    users: Names
    columns: Names
    values: NDArray[np.float32]

    def take(self, rows: Rows) -> "Features":
        return Features(self.users[rows], self.columns, self.values[rows])


@dataclass(frozen=True, eq=False)
class ItemFeatures:
    """What is public about items, as a sparse table: `items[item[k]]` has the value `value[k]` for `names[feature[k]]`.

    A word, such as the name "genres=Drama", has the value 1. A `numeric` feature has the file's number, also where
    that is 0, and no entry where the file has none. Items and names are sorted, and so are the entries.
    """

    items: Names
    names: Names
    numeric: NDArray[np.bool_]  # [names]
    item: Positions
    feature: Positions
    value: NDArray[np.float64]

    def of_items(self, wanted: Names) -> "ItemFeatures":
        """Only what is said of these items."""
        kept = (positions(self.items, wanted) >= 0)[self.item]
        items = Ids(self.items, self.item).take(kept)
        used, feature = np.unique(self.feature[kept], return_inverse=True)
        return ItemFeatures(items.names, self.names[used], self.numeric[used], items.codes, feature, self.value[kept])


def likes_of(ratings: NDArray[np.float64]) -> NDArray[np.float64]:
    """What ratings say as strengths: all those above 0 count alike, and the others are no like."""
    return np.where(ratings > 0, 1.0, ratings)


def pair_codes(first: Ids, second: Ids) -> Positions:
    """A number for each row, which orders the rows by their pair of ids."""
    return first.codes.astype(np.int64, copy=False) * len(second.names) + second.codes


def grouped(first: Ids, second: Ids) -> tuple[Positions, Positions]:
    """The rows in the order of their pairs of ids, and otherwise as they stand; and where in that each pair starts."""
    pairs = pair_codes(first, second)
    bits = len(pairs).bit_length()
    if len(first.names) * len(second.names) << bits < 2**63:  # sorting numbers is far quicker than sorting by them
        pairs <<= bits
        pairs |= np.arange(len(pairs))
        pairs.sort()
        order = pairs & (2**bits - 1)
        pairs >>= bits
    else:
        order = np.argsort(pairs, kind="stable")
        pairs.sort()
    return order, np.flatnonzero(np.diff(pairs, prepend=-1))


def last_of_each(first: Ids, second: Ids) -> Positions:
    """The last row of each pair of ids, in the order of the pairs."""
    order, starts = grouped(first, second)
    return np.maximum.reduceat(order, starts)
