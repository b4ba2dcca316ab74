"""A client's half of a task."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Generic, TypeVar

from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.rows import Friendships, People, Singles
from fedsocial_common.privacy.clipping import Terms
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task

T = TypeVar("T", bound=Task)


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
    def contributions(self, purpose: str, shared: Arrays, salt: int) -> Iterator[Terms]:
        """Under `private`, each user's must follow from their own rows, `shared` and `salt`, and from nothing else.

        It is a generator, so that no data is touched before the guard has accepted the request.
        """

    @abstractmethod
    def friend_vectors(self, shared: Arrays) -> Singles:
        """[users, width] to share with friends, each from its user's own rows alone."""

    @abstractmethod
    def social_weights(self, shared: Arrays, people: People) -> Singles:
        """The weights of the whole network, with those for friends that the federation couldn't train."""

    @abstractmethod
    def for_itself(self) -> "Contributor[T]":
        """The same data in a federation of this client alone, with exact sums and its own items as the catalogue."""
