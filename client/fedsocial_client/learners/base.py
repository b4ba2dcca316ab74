"""What a client does for a task."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.graph import Friendships
from fedsocial_client.holdings import Holdings
from fedsocial_client.metrics import Tally
from fedsocial_client.predictors import Predictor
from fedsocial_common.ids import Names, as_names
from fedsocial_common.privacy.clipping import Contributions
from fedsocial_common.records import Links
from fedsocial_common.storage import Arrays
from fedsocial_common.tasks.base import Task

T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class Visitors:
    """Friends on other clients: `users[k]` and `friends[k]` name each other, and the friend has `vectors[k]`."""

    users: Names = field(default_factory=lambda: as_names([]))
    friends: Names = field(default_factory=lambda: as_names([]))
    vectors: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    def named_in(self, links: Links) -> "Visitors":
        pairs = set(zip(links.users.texts(), links.friends.texts(), strict=True))
        kept = np.array([pair in pairs for pair in zip(self.users, self.friends, strict=True)], bool)
        return Visitors(self.users[kept], self.friends[kept], self.vectors[kept])


@dataclass(frozen=True)
class Outcome:
    """What the federation leaves a client with. `own` is what it keeps of its own part in the sums."""

    shared: Arrays
    own: Arrays
    visitors: Visitors = field(default_factory=Visitors)


@dataclass(frozen=True)
class Personal:
    """A client's model, and how one made in the same way did on rows that it hadn't seen."""

    model: Predictor
    held_out: Tally


class Learner(ABC, Generic[T]):
    def __init__(self, task: T, holdings: Holdings, elsewhere: Collection[str]) -> None:
        """`elsewhere` names the other clients. No fault of the data may raise here: the server would learn of it."""
        self.task = task
        self.users = holdings.users()
        self.friendships = Friendships.among(self.users, holdings.links, elsewhere)

    @staticmethod
    @abstractmethod
    def suits(holdings: Holdings) -> bool:
        """Whether the tables have the columns that the task needs."""

    @abstractmethod
    def contributions(self, purpose: str, shared: Arrays, salt: int) -> Iterable[Contributions]:
        """Under `private`, each user's must follow from their own rows, `shared` and `salt`, and from nothing else."""

    def own_part(self, shared: Arrays, took_part: Collection[str]) -> Arrays:
        """Kept with the model, so that the personal stage never counts this client's rows twice, even on new data."""
        return {}

    def own_vectors(self, shared: Arrays) -> NDArray[np.float32]:
        """[users, width] to share with friends, each from its user's own rows alone."""
        return np.zeros((len(self.users), 0), np.float32)

    @abstractmethod
    def personalise(self, outcome: Outcome) -> Personal: ...

    def refit(self, outcome: Outcome, earlier: Predictor) -> Predictor:
        """The model for these holdings, where `earlier` is the one for those that came before."""
        return self.personalise(outcome).model

    @abstractmethod
    def alone(self) -> Personal:
        """The best model that this client can make with no federation."""
