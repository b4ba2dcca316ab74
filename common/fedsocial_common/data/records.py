"""What the user's tables hold once they are read and checked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Ids, Names, Positions

Rows = NDArray[np.bool_] | Positions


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

    @classmethod
    def joined(cls, tables: Sequence["Interactions"]) -> "Interactions":
        """Where tables have the same user and item, the last counts."""
        users, items = Ids.joined([table.users for table in tables]), Ids.joined([table.items for table in tables])
        rows, rated = last_of_each(users, items), [table.ratings for table in tables if table.ratings is not None]
        ratings = np.concatenate(rated)[rows] if rated else None
        return cls(Ids(users.names, users.codes[rows]), Ids(items.names, items.codes[rows]), ratings)


@dataclass(frozen=True)
class Links:
    """Each user names a friend, and perhaps the friend's client ("" if not given). Sorted, each link once."""

    users: Ids
    friends: Ids
    clients: Ids

    @classmethod
    def none(cls) -> "Links":
        return cls(Ids.of([]), Ids.of([]), Ids.of([]))

    def take(self, rows: Rows) -> "Links":
        return Links(self.users.take(rows), self.friends.take(rows), self.clients.take(rows))

    @classmethod
    def joined(cls, tables: Sequence["Links"]) -> "Links":
        users, friends, clients = (
            Ids.joined([getattr(t, role) for t in tables]) for role in ("users", "friends", "clients")
        )
        return cls(users, friends, clients).take(last_of_each(users, friends))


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


def last_of_each(first: Ids, second: Ids) -> Positions:
    """The last row of each pair of ids, in the order of the pairs."""
    pairs = first.codes * len(second.names) + second.codes
    order = np.argsort(pairs, kind="stable")
    pairs.sort()
    return np.compress(np.diff(pairs, append=-1) != 0, order)
