"""What a scorer is. To add one, subclass `Scorer` in a file of its own, and name it in `registry.SCORERS`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse

from fedsocial_client.data.rows import Floats, ModelItems, People, Singles
from fedsocial_client.scorers.context import Change
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_common.data.ids import Positions

# The parts of an explanation that belong to no item and no friend.
USUAL, POPULAR = "what is usual for this user and item", "the item's popularity"
CORRECTIONS = "corrections fitted on this client"
# Among the few items at the head of a list, the ranking scorers' log chances count for about this much.
HEAD_SCALE = 0.6
_USERS_AT_ONCE = 4096
_LARGEST_FACTOR = 1e12


@dataclass(frozen=True)
class Prior:
    """The blender's belief about a scorer's weight before it has seen a held-out row: a Gaussian."""

    mean: float
    deviation: float
    signed: bool = False  # whether the weight may be negative
    rival: bool = False  # rivals estimate the same thing, so their weights keep the sum of their means


@dataclass(frozen=True)
class Shares:
    """One score, divided. The arrays follow the user's rows and links, and None stands for zeros or no attention."""

    base: float = 0.0
    items: Floats | None = None
    friends: Floats | None = None
    item_attention: Floats | None = None  # NaN for an item that isn't attended to
    friend_attention: Floats | None = None


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """A score is `users[user] · items[item]`, plus any `bonus`. For rating it is in the units of the ratings, and for
    the other tasks it is like the log of a chance. The fields are all that is stored: arrays, tables and numbers."""

    name: ClassVar[str]  # under which it is stored
    federated: ClassVar[bool] = False  # whether it needs shared parameters, and so is no part of going alone
    base_name: ClassVar[str] = CORRECTIONS  # what an explanation calls `Shares.base`
    folds_in_exactly: ClassVar[bool] = False  # whether `fold_in` gives a known user the factors that `fit` did

    users: Singles  # [users + 1, width]; the last is for a user unheard of
    items: ItemTable

    @classmethod
    @abstractmethod
    def fit(cls, context: Any) -> Self | None:
        """From an `ItemContext`, or for classification a `LabelContext`. None if the site has nothing for it."""

    @classmethod
    def without_factors(cls, people: People) -> tuple[Singles, ItemTable]:
        """`users` and `items` for a scorer that has only a `bonus`."""
        return constant_users(people, 0), ItemTable(np.zeros((1, 0), np.float32))

    @abstractmethod
    def prior(self, context: Any, trust: float) -> Prior:
        """`trust` says how far the federation is expected to know better than the site, from 0 (alone) to 1."""

    def fold_in(self, people: People, users: Positions) -> Singles:
        """[users, width] from these users' rows and friends as they are now, with the items' side as it was fitted."""
        return self.users.take(np.full(len(users), -1), axis=0)

    def bonus(self, people: People, users: Positions) -> scipy.sparse.coo_array | None:
        """[users, model items], for scores that are zero for most items, and too many factors to keep."""
        return None

    def explain(self, people: People, user: int, item: int) -> Shares:
        return Shares(float(self.score(people, np.array([user]), np.array([item]))[0]))

    def refit(self, context: Any, change: Change) -> Self | None:
        """After some rows have changed. A scorer that is slow to fit does only what the `change` touches."""
        return self.fit(context)

    def folding_in_touched(self, context: Any, change: Change) -> Self:
        """For a `refit` that keeps the items' side."""
        users = self.users[np.append(change.earlier_users, -1)]
        users[change.touched] = self.fold_in(context.people, change.touched)
        return replace(self, users=users)

    def score(self, people: People, user: Positions, item: ModelItems) -> Floats:
        """For pairs. A user may be -1."""
        scores: Floats = np.einsum("ij,ij->i", self.users[user], self.items[item]).astype(np.float64)
        if type(self).bonus is Scorer.bonus:
            return scores
        asked, place = np.unique(user, return_inverse=True)
        for start in range(0, len(asked), _USERS_AT_ONCE):
            if (bonus := self.bonus(people, asked[start : start + _USERS_AT_ONCE])) is not None:
                pairs = np.flatnonzero((place // _USERS_AT_ONCE == start // _USERS_AT_ONCE) & (item < bonus.shape[1]))
                if len(pairs):
                    scores[pairs] += bonus.tocsr()[place[pairs] - start, item[pairs]]
        return scores

    def score_lists(self, people: People, users: Positions, items: ModelItems) -> Floats:
        """For `items` [users, n]. With wide factors this is several times quicker than `score`."""
        if type(self).bonus is not Scorer.bonus:
            return self.score(people, np.repeat(users, items.shape[1]), items.ravel()).reshape(items.shape)
        distinct, place = np.unique(items, return_inverse=True)
        return np.take_along_axis(self.users[users] @ self.items[distinct].T, place.reshape(items.shape), 1).astype(
            float
        )

    def is_sane(self) -> bool:
        """Whether no score can overflow."""
        tables = (each for each in (self.users, self.items.own, self.items.catalogue) if each is not None and each.size)
        return all(each.min() > -_LARGEST_FACTOR and each.max() < _LARGEST_FACTOR for each in tables)


def with_stranger(users: np.ndarray) -> Singles:
    """One more row, of zeros."""
    return np.vstack([users, np.zeros((1, users.shape[1]))], dtype=np.float32)


def constant_users(people: People, width: int = 1) -> Singles:
    """For a score that is the same for everyone."""
    return np.ones((people.rows.users + 1, width), np.float32)
