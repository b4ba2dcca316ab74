"""What a client does for a task."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.graph import Friendships
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.metrics import Tally
from fedsocial_client.predictors import Predictor
from fedsocial_common.privacy.clipping import Contributions
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task

T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class Personal:
    """A client's model, and how one made in the same way did on rows that it hadn't seen."""

    model: Predictor
    held_out: Tally


class Contributor(ABC, Generic[T]):
    def __init__(self, task: T, client_data: ClientData, elsewhere: Collection[str]) -> None:
        """`elsewhere` names the other clients. No fault of the data may raise here: the server would learn of it."""
        self.task = task
        self.users = client_data.users()
        self.friendships = Friendships.among(self.users, client_data.links, elsewhere)

    @staticmethod
    @abstractmethod
    def suits(client_data: ClientData) -> bool:
        """Whether the tables have the columns that the task needs."""

    @abstractmethod
    def contributions(self, purpose: str, shared: Arrays, salt: int) -> Iterable[Contributions]:
        """Under `private`, each user's must follow from their own rows, `shared` and `salt`, and from nothing else."""

    def own_part(self, shared: Arrays, took_part: Collection[str]) -> Arrays:
        """Kept with the model, so that the personal stage never counts this client's rows twice, even on new data."""
        return {}

    def friend_vectors(self, shared: Arrays) -> NDArray[np.float32]:
        """[users, width] to share with friends, each from its user's own rows alone."""
        return np.zeros((len(self.users), 0), np.float32)

    @abstractmethod
    def personalise(self, outcome: Outcome) -> Personal: ...

    def refit(self, outcome: Outcome, earlier: Predictor) -> Predictor:
        """The model for these client_data, where `earlier` is the one for those that came before."""
        return self.personalise(outcome).model

    @abstractmethod
    def alone(self) -> Personal:
        """The best model that this client can make with no federation."""
