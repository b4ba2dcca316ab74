"""From the user's files and settings to a client's tables and a run's spec."""

import logging
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedsocial import datasets
from fedsocial_client.data.client_data import ClientData
from fedsocial_common.data import tables
from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.data.records import Interactions, Labels
from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.data import DataFiles
from fedsocial_common.settings.deployment import Sharing
from fedsocial_common.settings.training import Training

log = logging.getLogger("fedsocial")

Given = Mapping[str, Any]
_TABLES = ("friends", "features", "valid")


def locate(data: tables.Source, given: Given) -> tuple[tables.Source, dict[str, Any]]:
    """A built-in set brings its own friends and task. A file of the same name comes first."""
    if not isinstance(data, str) or data not in datasets.DATASETS or Path(data).is_file():
        return data, dict(given)
    fetched = datasets.fetch(data)
    return fetched.data, {"friends": fetched.friends, "task": fetched.task, **given}


def read_client_data(data: tables.Source, given: Given, *, task: str | None, labels: Names | None = None) -> ClientData:
    """The tables in `given` may be data frames, which no setting can hold."""
    sources = {name: given.get(name) for name in _TABLES}
    if task is not None and (sources["features"] is None) == (task == "classification"):
        raise InputError("--features and --task classification go together: give both or neither.")
    if sources["friends"] is None and Sharing.pick(given).share_with_friends:
        raise InputError("--share-with-friends needs the links between users. Give them with --friends.")
    catalogue = given.get("catalogue") if task == "classification" else None
    return ClientData.read(
        data,
        task=task,
        friends=sources["friends"],
        features=sources["features"],
        valid=sources["valid"],
        columns=DataFiles.pick({"columns": given.get("columns")}).columns,
        scale=Training.pick(given).scale,
        labels=labels if catalogue is None else tables.read_names(catalogue),
    )


def draw_up(given: Given, whole: ClientData | None = None) -> RunSpec:
    """A new run's spec. A simulation, which has the `whole` data, derives from it what wasn't given."""
    settings, listed = Training.pick(given), given.get("catalogue")
    derived = []
    if listed is not None:
        catalogue = tables.read_names(listed)
        if whole is not None:
            tables.require_shared_ids(listed, "id", catalogue, catalogue_of(whole))
    elif whole is None:
        raise InputError(
            "A server needs --catalogue FILE: the public list of item ids, or of labels, one on each line."
        )
    else:
        catalogue = catalogue_of(whole)
        derived.append("catalogue")
    rows = whole and whole.rows
    if settings.scale is None and isinstance(rows, Interactions) and rows.ratings is not None:
        if rows.ratings.min() == rows.ratings.max():
            raise InputError("All the ratings are the same. For plays, clicks or purchases, use --task ranking.")
        settings = settings.model_copy(update={"scale": (float(rows.ratings.min()), float(rows.ratings.max()))})
        derived.append("scale")
    if isinstance(rows, Labels) and "multi_label" not in given and len(rows.users) > len(rows.users.names):
        settings = settings.model_copy(update={"multi_label": True})
        log.info("Some users have several labels in DATA, so this run is --multi-label.")
    if derived and settings.private:
        log.info(
            "Derived the %s from DATA, which ε doesn't cover. For real use, give %s.",
            *(" and the ".join(derived), " and ".join(f"--{name}" for name in derived)),
        )
    return RunSpec(secrets.token_hex(16), settings, catalogue, _feature_names(given.get("feature_names"), whole))


def catalogue_of(whole: ClientData) -> Names:
    return whole.rows.labels.names if isinstance(whole.rows, Labels) else whole.rows.items.names


def _feature_names(listed: tables.Source | None, whole: ClientData | None) -> Names:
    if listed is not None:
        return tables.read_names(listed)
    return whole.features.columns if whole and whole.features else as_names([])
