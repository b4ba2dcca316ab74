"""The names of the other clients."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Others:
    """A view of the roster, since a copy for each client of a large simulation would grow with the square."""

    clients: frozenset[str]
    own: str

    def __contains__(self, name: object) -> bool:
        return name != self.own and name in self.clients

    def __iter__(self) -> Iterator[str]:
        return (name for name in sorted(self.clients) if name != self.own)

    def __len__(self) -> int:
        return len(self.clients) - 1
