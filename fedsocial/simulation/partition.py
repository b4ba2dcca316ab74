"""Divides one set of tables among clients."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial.inputs import catalogue_of
from fedsocial.simulation.community import by_community
from fedsocial.simulation.taste import by_taste
from fedsocial_client.data.client_data import ClientData, Observed
from fedsocial_client.data.rows import Friendships
from fedsocial_common.data import tables
from fedsocial_common.data.ids import Ids, Names, Positions, as_names, hash_uniform, keys, positions, rank_within
from fedsocial_common.data.records import Interactions, Labels
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import counted
from fedsocial_common.settings.data import MOST_CLIENTS, Division

log = logging.getLogger("fedsocial")

_SALT = 2**41
_FOLDER_NAME = r'(?!\.|(catalogue|feature-names)\.txt$)[^/\\:*?"<>|\x00-\x1f]{1,64}'  # on every system


class _Divisible(Protocol):
    def take(self, rows: Positions) -> Self: ...


Table = TypeVar("Table", bound=_Divisible)


def divide(whole: ClientData, simulation: Division, seed: int) -> dict[str, ClientData]:
    """Each user, with all their rows and the friends they name, goes to one client. Links say where friends live."""
    users, count = whole.users(), simulation.clients
    if "dirichlet" in simulation.model_fields_set and simulation.partition != "taste":
        raise InputError("--dirichlet says how far tastes differ between clients. Give --partition taste too.")
    if names := named_clients(whole, simulation):
        return deal(whole, users, _as_named(whole, users, names), names)
    # With one user on each client, those who have only links get a client too.
    if count > len(whole.rows.users.names) and (count, simulation.partition) != (len(users), "random"):
        raise InputError(f"--clients {count} is more than the {len(whole.rows.users.names)} users. Choose fewer.")
    shares = 1 / np.arange(1.0, count + 1) if simulation.sizes == "zipf" else np.ones(count)
    seats, with_rows = _seats(len(users), shares), positions(whole.rows.users.names, users)
    # Users with rows are dealt first, so that every client gets some, and the same ones with or without links.
    home, without_rows = np.empty(len(users), np.int64), np.bincount(with_rows, minlength=len(users)) == 0
    home[np.lexsort((hash_uniform(keys(users), _SALT + seed), without_rows))] = seats
    if simulation.partition == "community":
        home = by_community(_friendships(whole, users), np.bincount(seats), np.random.default_rng(seed % 2**64))
        _leave_no_client_without_rows(home, with_rows, count)
    elif simulation.partition == "taste":
        sizes, random = np.bincount(home[with_rows]), np.random.default_rng(seed % 2**64)
        home[with_rows] = by_taste(whole.rows, sizes, simulation.dirichlet, random)
    return deal(whole, users, home, [f"client-{number}" for number in range(1, count + 1)])


def named_clients(whole: ClientData, simulation: Division) -> list[str]:
    """The clients that have rows in DATA, if it names them and the settings ask for no other division."""
    if whole.homes is None or {"partition", "sizes"} & simulation.model_fields_set:
        return []
    names = whole.homes.clients.take(whole.homes.users.within(whole.rows.users.names) >= 0).names.tolist()
    if names == [""] or ("clients" in simulation.model_fields_set and simulation.clients != len(names)):
        return []
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))  # 2 before 10


def describe_division(whole: ClientData, simulation: Division) -> None:
    if names := named_clients(whole, simulation):
        sizes = np.bincount(_as_named(whole, whole.rows.users.names, names)).tolist()
        log.info(
            "DATA names %s. The smallest has %s, and the largest %s.",
            counted(len(names), "client"),
            counted(min(sizes), "user"),
            f"{max(sizes):,}",
        )
    elif whole.homes is not None:
        log.warning(
            "DATA names its clients, but the users are divided anew, as --clients, --partition or --sizes asks."
        )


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


def write_split(whole: ClientData, simulation: Division, seed: int, folder: Path) -> None:
    rows, valid = (
        table.without_implied_strengths() if isinstance(table, Interactions) else table
        for table in (whole.rows, whole.valid)
    )
    assert rows is not None
    parts = divide(replace(whole, rows=rows, valid=valid), simulation, seed)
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
    times = rows.times if rows.times is None or (rows.times % 1).any() else rows.times.astype(np.int64)
    values: dict[str, NDArray[Any] | None] = {"rating": rows.ratings, "time": times, "strength": rows.strengths}
    present = {name: column for name, column in values.items() if column is not None}
    return {"user": rows.users.texts(), "item": rows.items.texts(), **present}


def _as_named(whole: ClientData, users: Names, names: list[str]) -> Positions:
    """A user whom no table places, such as one who only names friends, goes to a client drawn by their id."""
    assert whole.homes is not None
    homes, anew = whole.homes, "or give --partition random to divide the users anew"
    if len(twice := np.flatnonzero(np.diff(homes.users.codes) == 0)) or "" in names:
        row = twice[0] if len(twice) else int((homes.clients.texts() == "").argmax())
        places = homes.clients.texts()[homes.users.codes == homes.users.codes[row]].tolist()
        raise InputError(
            f"DATA gives the user {homes.users.texts()[row]!r} the client {' and '.join(map(repr, places[:2]))}, but "
            f"each user lives on one. Correct that (different people need different ids), {anew}."
        )
    if len(names) > MOST_CLIENTS:
        raise InputError(f"DATA names {len(names):,} clients, and the limit is {MOST_CLIENTS:,}. Merge some, {anew}.")
    if unfit := [name for name in names if not re.fullmatch(_FOLDER_NAME, name)]:
        raise InputError(f"The client {unfit[0][:70]!r} needs a name that a folder can have. Rename it, {anew}.")
    home = (keys(users) % np.uint64(len(names))).astype(np.int64)
    user, client = homes.users.within(users), homes.clients.within(as_names(names))
    placed = (user >= 0) & (client >= 0)
    home[user[placed]] = client[placed]
    return home


def _seats(users: int, shares: NDArray[np.float64]) -> Positions:
    """The client of the first user, the second, and so on: always the one that has the fewest for its share."""
    most = np.ceil(users * shares / shares.sum()).astype(np.int64) + 1
    client = np.repeat(np.arange(len(shares)), most)
    return client[np.argsort(rank_within(client) / shares[client], kind="stable")[:users]]


def _friendships(whole: ClientData, users: Names) -> scipy.sparse.csr_array:
    links = Friendships.among(users, whole.links, elsewhere=())
    if not len(links):
        raise InputError("--partition community needs links between users. Give them with --friends.")
    named = scipy.sparse.csr_array((np.ones(len(links)), (links.user, links.friend)), (len(users), len(users)))
    return scipy.sparse.csr_array(named + named.T)


def _leave_no_client_without_rows(home: Positions, with_rows: Positions, count: int) -> None:
    """The clients that have the most users with rows give one up."""
    lacking = np.setdiff1d(np.arange(count), home[with_rows])
    home[with_rows[np.argsort(-rank_within(home[with_rows]), kind="stable")[: len(lacking)]]] = lacking
