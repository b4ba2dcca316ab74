"""What a finished federation leaves a client with. It is stored, so that the personal stage can run later, or again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Ids, Names, Positions, as_names, positions
from fedsocial_common.data.records import Links
from fedsocial_common.store import storage
from fedsocial_common.store.storage import Arrays


@dataclass(frozen=True)
class RemoteFriends:
    """Friends on other clients. In link k, user k of `users` and `names[friend[k]]` name each other."""

    users: Ids = field(default_factory=lambda: Ids.of([]))
    friend: Positions = field(default_factory=lambda: np.zeros(0, np.int64))
    names: Names = field(default_factory=lambda: as_names([]))
    vectors: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # [names, width]

    @classmethod
    def of_format_1(cls, users: list[str], friends: list[str], vectors: NDArray[np.float32]) -> "RemoteFriends":
        """It had a vector for each link."""
        return cls(Ids.of(users), np.arange(len(users)), as_names(friends), vectors)

    def where(self, kept: NDArray[np.bool_]) -> "RemoteFriends":
        """Some of the links, and only their friends."""
        used, friend = np.unique(self.friend[kept], return_inverse=True)
        return RemoteFriends(self.users.take(kept), friend, self.names[used], self.vectors[used])

    def named_in(self, links: Links) -> "RemoteFriends":
        user, friend = self.users.within(links.users.names), positions(self.names, links.friends.names)[self.friend]
        stride = len(links.friends.names) + 1
        return self.where(np.isin(user * stride + friend, links.users.codes * stride + links.friends.codes))


@dataclass(frozen=True)
class Outcome:
    """It holds nothing that was computed from the client's rows, so removing a user can't leave a trace here."""

    shared: Arrays
    participation: Mapping[str, float] = field(default_factory=dict)  # by purpose: the share of its sums joined in
    remote_friends: RemoteFriends = field(default_factory=RemoteFriends)
    left_out: Names = field(default_factory=lambda: as_names([]))  # users who contributed nothing to the run


def write_outcomes(path: Path, outcomes: Mapping[str, Outcome], fields: Mapping[str, Any]) -> None:
    """The shared parameters under their own names, as in a server's folder, and each client's under its name."""
    arrays, clients = dict(next(iter(outcomes.values())).shared), {}
    for client, outcome in outcomes.items():
        remote = outcome.remote_friends
        arrays[f"{client}/remote_vectors"] = remote.vectors
        arrays[f"{client}/remote_links"] = np.stack([remote.users.codes, remote.friend]).astype(np.int32)
        clients[client] = {
            "participation": dict(outcome.participation),
            "remote_names": [remote.users.names.tolist(), remote.names.tolist()],
            "left_out": outcome.left_out.tolist(),
        }
    storage.write_arrays(path, arrays, {**fields, "clients": clients})


def read_outcomes(path: Path) -> tuple[dict[str, Outcome], dict[str, Any]]:
    arrays, fields = storage.read_arrays(path)
    folders, outcomes = storage.by_folder(arrays), {}
    for client, (users, friends) in fields.pop("visitors", {}).items():
        # Format 1 kept the client's own part of the bias sums, which was empty if it had missed them.
        own, remote = folders[client], RemoteFriends.of_format_1(users, friends, folders[client]["visitors"])
        outcomes[client] = Outcome(folders[""], {"biases": float(len(own.get("items", ())) > 0)}, remote)
    for client, stored in fields.pop("clients", {}).items():
        (users, names), own = map(as_names, stored["remote_names"]), folders[client]
        user, friend = own["remote_links"].astype(np.int64)
        remote = RemoteFriends(Ids(users, user), friend, names, own["remote_vectors"])
        outcomes[client] = Outcome(folders[""], stored["participation"], remote, as_names(stored["left_out"]))
    return outcomes, fields
