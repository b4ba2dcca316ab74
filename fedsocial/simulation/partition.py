"""Divides one set of tables among clients."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial.inputs import catalogue_of
from fedsocial_client.data.client_data import ClientData, Observed
from fedsocial_client.data.graph import Friendships
from fedsocial_common.data import tables
from fedsocial_common.data.ids import Ids, Names, Positions, hash_uniform, keys
from fedsocial_common.data.records import Labels
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import Simulation

log = logging.getLogger("fedsocial")

_SALT = 2**41


class _Divisible(Protocol):
    def take(self, rows: Positions) -> Self: ...


Table = TypeVar("Table", bound=_Divisible)


def divide(whole: ClientData, simulation: Simulation, seed: int) -> dict[str, ClientData]:
    """Each user, with all their rows and the friends they name, goes to one client. Links say where friends live."""
    users, count = whole.users(), simulation.clients
    if count > len(whole.rows.users.names):
        raise InputError(f"--clients {count} is more than the {len(whole.rows.users.names)} users. Choose fewer.")
    if simulation.partition == "community":
        home = _by_community(whole, users, count, seed)
    else:
        home = _at_random(whole, users, count, seed)
    return deal(whole, users, home, [f"client-{number}" for number in range(1, count + 1)])


def deal(whole: ClientData, users: Names, home: Positions, names: list[str]) -> dict[str, ClientData]:
    """Each of `users` goes to the client whose position among `names` is their `home`."""
    count, home = len(names), np.r_[home, -1]
    places = Ids.of([*names, ""])
    links = replace(whole.links, clients=Ids(places.names, places.codes[home[whole.links.friends.within(users)]]))

    def shares(table: Table, owners: Ids) -> list[Table]:
        homes = home[owners.within(users)]
        order = np.argsort(homes.astype(np.int16), kind="stable")
        return [table.take(rows) for rows in np.split(order, np.searchsorted(homes[order], np.arange(count)))[1:]]

    nothing, everyone = [None] * count, Ids(users, np.arange(len(users)))
    rows, friends = shares(whole.rows, whole.rows.users), shares(links, links.users)
    features = nothing if whole.features is None else shares(whole.features, everyone)
    valid = nothing if whole.valid is None else shares(whole.valid, whole.valid.users)
    return {name: ClientData(rows[k], friends[k], features[k], valid[k]) for k, name in enumerate(names)}


def write_split(whole: ClientData, simulation: Simulation, seed: int, folder: Path) -> None:
    parts = divide(whole, simulation, seed)
    if taken := [path for name in (*parts, "catalogue.txt") if (path := folder / name).exists()]:
        raise InputError(f"{taken[0]} exists, and isn't overwritten. Choose another --out.")
    for name, part in parts.items():
        (folder / name).mkdir(parents=True)
        write_client_data(part, folder / name)
    tables.write_names(folder / "catalogue.txt", catalogue_of(whole))
    if whole.features is not None:
        tables.write_names(folder / "feature-names.txt", whole.features.columns)
        log.info(
            "Give the server --task classification --catalogue %s --feature-names %s%s.",
            *(folder / "catalogue.txt", folder / "feature-names.txt"),
            " --multi-label" if len(whole.rows.users) > len(whole.rows.users.names) else "",
        )


def write_client_data(part: ClientData, folder: Path) -> None:
    links, features = part.links, part.features
    tables.write_data(folder / ("ratings.csv" if features is None else "labels.csv"), _columns(part.rows))
    tables.write_data(
        folder / "friends.csv",
        {"user": links.users.texts(), "friend": links.friends.texts(), "client": links.clients.texts()},
    )
    if part.valid is not None:
        tables.write_data(folder / "valid.csv", _columns(part.valid))
    if features is not None:
        values = dict(zip(features.columns, features.values.T, strict=True))
        tables.write_data(folder / "features.csv", {"user": features.users} | values)


def _columns(rows: Observed) -> dict[str, NDArray[Any]]:
    if isinstance(rows, Labels):
        return {"user": rows.users.texts(), "label": rows.labels.texts()}
    pairs: dict[str, NDArray[Any]] = {"user": rows.users.texts(), "item": rows.items.texts()}
    return pairs if rows.ratings is None else pairs | {"rating": rows.ratings}


def _at_random(whole: ClientData, users: Names, count: int, seed: int) -> Positions:
    """Users with rows are dealt first, so that every client gets some, and the same ones with or without links."""
    without_rows = np.bincount(whole.rows.users.within(users), minlength=len(users)) == 0
    home = np.empty(len(users), np.int64)
    home[np.lexsort((hash_uniform(keys(users), _SALT + seed), without_rows))] = np.arange(len(users)) % count
    return home


def _by_community(whole: ClientData, users: Names, count: int, seed: int) -> Positions:
    """Parts of about one size, with as few links between them as METIS finds."""
    import pymetis

    links = Friendships.among(users, whole.links, elsewhere=())
    if not len(links):
        raise InputError("--partition community needs links between users. Give them with --friends.")
    named = scipy.sparse.csr_array((np.ones(len(links)), (links.user, links.friend)), (len(users), len(users)))
    both = (named + named.T).tocsr()
    options = pymetis.Options(seed=seed % 2**31)
    parts = pymetis.part_graph(count, pymetis.CSRAdjacency(both.indptr, both.indices), options=options)
    return np.array(parts.vertex_part, np.int64)
