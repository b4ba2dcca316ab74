"""What the user's tables hold once they are read and checked."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.ids import Ids, Names, Positions

Rows = NDArray[np.bool_] | Positions


@dataclass(frozen=True)
class Interactions:
    """Ratings, or plays and clicks when `ratings` is None. Sorted by user, then item, with each pair once."""

    users: Ids
    items: Ids
    ratings: NDArray[np.float64] | None

    def take(self, rows: Rows) -> "Interactions":
        ratings = None if self.ratings is None else self.ratings[rows]
        return Interactions(self.users.take(rows), self.items.take(rows), ratings)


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
