"""Stores what the federation left the clients with, so that the personal stage can run later, or again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedsocial_client.learners.base import Outcome, Visitors
from fedsocial_common import storage
from fedsocial_common.ids import as_names
from fedsocial_common.storage import Arrays


def write_outcomes(path: Path, outcomes: Mapping[str, Outcome], fields: Mapping[str, Any]) -> None:
    """The shared parameters under their own names, as in a server's folder, and each client's under its name."""
    arrays, visitors = dict(next(iter(outcomes.values())).shared), {}
    for client, outcome in outcomes.items():
        arrays |= {f"{client}/{name}": array for name, array in outcome.own.items()}
        arrays[f"{client}/visitors"] = outcome.visitors.vectors
        visitors[client] = [outcome.visitors.users.tolist(), outcome.visitors.friends.tolist()]
    storage.write_arrays(path, arrays, {**fields, "visitors": visitors})


def read_outcomes(path: Path) -> tuple[dict[str, Outcome], dict[str, Any]]:
    arrays, fields = storage.read_arrays(path)
    folders, outcomes = storage.by_folder(arrays), {}
    for client, (users, friends) in fields.pop("visitors").items():
        own: Arrays = folders[client]
        outcomes[client] = Outcome(folders[""], own, Visitors(as_names(users), as_names(friends), own.pop("visitors")))
    return outcomes, fields
