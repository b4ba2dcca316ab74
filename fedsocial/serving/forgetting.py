"""Removes users from a site: from the model in service, the one kept to go back to, and the log of events."""

import logging
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsocial.serving.event_log import EventLog
from fedsocial.serving.events import Event
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.serving.forgotten import Forgotten
from fedsocial.serving.site_folders import in_service, runs_beside
from fedsocial.serving.taking_in import TRAINED_ON
from fedsocial.serving.updating import refit_run
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.inference.refitting import tables_of
from fedsocial_client.inference.stored_models import Predictor, read_models
from fedsocial_common import durable
from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.data.records import Links
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder

log = logging.getLogger("fedsocial")

_UNDER_WAY = ".forgetting"  # while it is there, some of a folder's files may be clean and others not


def forget(path: Path, users: Collection[str]) -> Forgotten:
    """Each model that held them is fitted afresh. A user may also be a friend who lives on another client."""
    FinishedRun.require_finished(path)
    events, wanted, found, done, cleaned = EventLog.of(path), set(users), set[str](), list[Path](), []
    # The link may be swapped meanwhile.
    while folders := [each for each in in_service(path) if each not in done and RunFolder(each).models.exists()]:
        with ExitStack() as held:
            for folder in folders:
                held.enter_context(storage.exclusive(folder))
            runs = [FinishedRun(folder, events) for folder in folders]
            for run in runs:
                _require_refittable(run)
            found |= events.erase(wanted)
            for run in runs:
                here = _held_by(run.folder, run.models, wanted)
                if here or (run.folder.path / _UNDER_WAY).exists():
                    found |= here or wanted
                    _remove(run, as_names(wanted))
                    cleaned.append(str(run.folder.path))
        done += folders
    found |= events.erase(wanted)  # those that came meanwhile

    others = {str(each): _holds(RunFolder(each), wanted) for each in runs_beside(path) if each not in done}
    still_in, unchecked = ([name for name, holds in others.items() if holds is kind] for kind in (True, None))
    forgotten = Forgotten(sorted(found), sorted(wanted - found), cleaned, still_in, unchecked)
    if not found:
        raise InputError(forgotten.in_words())
    log.info("%s", forgotten.in_words())
    return forgotten


def _require_refittable(run: FinishedRun) -> None:
    run.require_personal_stage()
    if run.population.classifiers:
        raise InputError(
            "A classifier keeps no labels or features to fit again on. Give `update --replace` the data without them."
        )


def _remove(run: FinishedRun, users: Names) -> None:
    durable.write_bytes(run.folder.path / _UNDER_WAY, b"")
    # On a real client, a link to another client's user of the same id is to a namesake, and stays.
    elsewhere = as_names(user for user in users if user not in run.population.homes)
    remaining = {name: _without(tables_of(model), users, elsewhere) for name, model in run.models.items()}
    refit_run(run, remaining, afresh=True, removes=True)
    (run.folder.path / _UNDER_WAY).unlink()


def _without(client_data: ClientData, users: Names, friends: Names) -> ClientData:
    rows, links, valid = client_data.rows, client_data.links, client_data.valid
    valid = valid and valid.take(valid.users.within(users) < 0)
    return replace(
        client_data,
        rows=rows.take(rows.users.within(users) < 0),
        links=links.take((links.users.within(users) < 0) & (links.friends.within(friends) < 0)),
        valid=valid if valid is not None and len(valid.users) else None,
        residents=np.setdiff1d(as_names(client_data.residents), users, assume_unique=True).tolist(),
    )


def _held_by(folder: RunFolder, models: dict[str, Predictor], users: set[str]) -> set[str]:
    found = _among_events(folder, users)
    for model in models.values():
        found |= users.intersection(model.users) | users.intersection((model.links or Links.none()).friends.names)
    return found


def _among_events(folder: RunFolder, users: set[str]) -> set[str]:
    if not (folder.path / TRAINED_ON).exists():
        return set()
    stored = storage.read_json(folder.path / TRAINED_ON)
    events = map(Event._make, [*stored["earlier"], *stored["waiting"]])
    return users.intersection(name for event in events for name in (event.user, event.friend))


def _holds(folder: RunFolder, users: set[str]) -> bool | None:
    """None if that can't be told."""
    try:
        if folder.inputs()["role"] == "server":
            return False
        return bool(_held_by(folder, read_models(folder.models), users))
    except (OSError, KeyError, FedsocialError):
        return None
