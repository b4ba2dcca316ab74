"""What a finished federation leaves a client with. It is stored, so that the personal stage can run later, or again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.data.records import Links
from fedsocial_common.store import storage
from fedsocial_common.store.storage import Arrays


@dataclass(frozen=True)
class RemoteFriends:
    """Friends on other clients: `users[k]` and `friends[k]` name each other, and the friend has `vectors[k]`."""

    users: Names = field(default_factory=lambda: as_names([]))
    friends: Names = field(default_factory=lambda: as_names([]))
    vectors: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    def named_in(self, links: Links) -> "RemoteFriends":
        pairs = set(zip(links.users.texts(), links.friends.texts(), strict=True))
        kept = np.array([pair in pairs for pair in zip(self.users, self.friends, strict=True)], bool)
        return RemoteFriends(self.users[kept], self.friends[kept], self.vectors[kept])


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
        arrays[f"{client}/remote_friends"] = remote.vectors
        clients[client] = {
            "participation": dict(outcome.participation),
            "remote_links": [remote.users.tolist(), remote.friends.tolist()],
            "left_out": outcome.left_out.tolist(),
        }
    storage.write_arrays(path, arrays, {**fields, "clients": clients})


def read_outcomes(path: Path) -> tuple[dict[str, Outcome], dict[str, Any]]:
    arrays, fields = storage.read_arrays(path)
    folders, outcomes = storage.by_folder(arrays), {}
    for client, links in fields.pop("visitors", {}).items():
        own = folders[client]
        own["remote_friends"], joined = own["visitors"], float(len(own.get("items", ())) > 0)
        fields.setdefault("clients", {})[client] = {
            "participation": {"biases": joined},
            "remote_links": links,
            "left_out": [],
        }
    for client, stored in fields.pop("clients").items():
        users, friends = map(as_names, stored["remote_links"])
        remote = RemoteFriends(users, friends, folders[client]["remote_friends"])
        outcomes[client] = Outcome(folders[""], stored["participation"], remote, as_names(stored["left_out"]))
    return outcomes, fields
