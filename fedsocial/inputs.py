"""From the user's files and settings to a client's tables and a run's spec."""

import logging
import os
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedsocial import datasets
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.public_lists import check_against_public
from fedsocial_common.data import tables
from fedsocial_common.data.ids import Ids, Names, as_names
from fedsocial_common.data.records import Interactions, ItemFeatures, Labels
from fedsocial_common.data.spelling import require_same_spelling
from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.base import flag
from fedsocial_common.settings.data import DataFiles, RowOptions, Simulation
from fedsocial_common.settings.deployment import Sharing
from fedsocial_common.settings.idle import refuse_idle
from fedsocial_common.settings.training import Training

log = logging.getLogger("fedsocial")

Given = Mapping[str, Any]
_TABLES = ("friends", "features", "valid")
_PUBLIC_TABLES = ("catalogue", "item_features", "feature_names")


def locate(data: tables.Source, given: Given) -> tuple[tables.Source, dict[str, Any]]:
    """A built-in set brings its own friends and task, and a folder that `split` wrote its other tables.

    A file of the same name as a built-in set comes first.
    """
    if _is_built_in(data):
        fetched = datasets.fetch(str(data))
        return fetched.data, {"friends": fetched.friends, "task": fetched.task, **given}
    if isinstance(data, str | os.PathLike):
        for main, *others in (("ratings", "friends", "valid"), ("labels", *_TABLES)):
            found = {name: tables.Sites(Path(data).expanduser(), f"{name}.csv") for name in (main, *others)}
            if found[main].paths():
                return found[main], {name: found[name] for name in others if found[name].paths()} | dict(given)
    return data, dict(given)


def with_task(data: tables.Source, given: Given) -> dict[str, Any]:
    """With a built-in set's own task, and without fetching the set."""
    return {"task": datasets.DATASETS[str(data)].task, **given} if _is_built_in(data) else dict(given)


def _is_built_in(data: tables.Source) -> bool:
    return isinstance(data, str) and data in datasets.DATASETS and not Path(data).is_file()


def read_client_data(
    data: tables.Source,
    given: Given,
    *,
    task: str | None,
    labels: Names | None = None,
    known_users: Collection[str] = (),
    to_divide: bool = False,
) -> ClientData:
    """Says what it has read. The tables in `given` may be data frames, which no setting can hold.

    A deployed client knows no `task`, and nor may `split`, which reads the data `to_divide` it.
    """
    sources, options = {name: given.get(name) for name in _TABLES}, RowOptions.pick(given)
    if task is not None and (sources["features"] is None) == (task == "classification"):
        raise InputError("--features and --task classification go together: give both or neither.")
    if sources["friends"] is None and Sharing.pick(given).share_with_friends:
        raise InputError("--share-with-friends needs the links between users. Give them with --friends.")
    if options.weights and (task == "rating" or sources["features"] is not None):
        raise InputError("--weights gives events their strength, which only ranking uses. Give --task ranking.")
    if isinstance(data, tables.Sites):
        _check_sites(data, deployed=task is None and not to_divide)
    require_one_pipe({"DATA": data} | {flag(name): given.get(name) for name in (*_TABLES, *_PUBLIC_TABLES)})
    catalogue, start = given.get("catalogue") if task == "classification" else None, start_of_test(given)
    return ClientData.read(
        data,
        task=task,
        friends=sources["friends"],
        features=sources["features"],
        valid=sources["valid"],
        columns=columns_of(given),
        scale=Training.pick(given).scale,
        labels=labels if catalogue is None else tables.read_names(catalogue),
        options=options,
        period=None if start is None else (-np.inf, start),
        known_users=known_users,
    )


def columns_of(given: Given) -> tuple[str, ...] | None:
    return DataFiles.pick({"columns": given.get("columns")}).columns


def start_of_test(given: Given) -> float | None:
    """--test-from, in Unix seconds."""
    if (date := Simulation.pick(given).test_from) is None:
        return None
    if (start := tables.moment(date, RowOptions.pick(given).time_format)) is None:
        raise InputError(f"--test-from {date[:60]} is not a date, or could mean two. Write it like 2025-01-31.")
    return start


def require_one_pipe(sources: Mapping[str, tables.Source]) -> None:
    piped = [name for name, source in sources.items() if isinstance(source, str | Path) and str(source) == "-"]
    if len(piped) > 1:
        raise InputError(f"{' and '.join(piped)} can't share standard input. Give all but one of them as files.")


def draw_up(given: Given, whole: ClientData | None = None) -> RunSpec:
    """A new run's spec. A simulation, which has the `whole` data, derives from it what wasn't given."""
    settings = Training.pick(given)
    if whole is None:
        refuse_idle(given)
        if "personal" in settings.without:
            raise InputError("--without personal is for simulations. A deployed client decides what it serves.")
    catalogue, feature_names = (
        None if given.get(name) is None else tables.read_names(given[name]) for name in ("catalogue", "feature_names")
    )
    features = _item_features(given.get("item_features"), settings, catalogue)
    if whole is not None:
        check_against_public(
            whole, catalogue=catalogue, item_features=features, feature_names=feature_names, scale=settings.scale
        )
        if catalogue is None:
            catalogue = as_names(sorted({*catalogue_of(whole), *(features.items if features else ())}))
        if feature_names is None and whole.features is not None:
            feature_names = whole.features.columns
        settings = _completed(settings, whole, given)
    elif catalogue is None:
        raise InputError(
            "A server needs --catalogue FILE: the public list of item ids, or of labels, one on each line."
        )
    names = as_names([]) if feature_names is None else feature_names
    return RunSpec(secrets.token_hex(16), settings, catalogue, names, features)


def derived_from_data(given: Given) -> tuple[str, ...]:
    """The public facts that a simulation takes from DATA, without noise, since they weren't given."""
    more = {"rating": ["scale"], "classification": ["feature_names"]}.get(Training.pick(given).task, [])
    return tuple(name for name in ("catalogue", *more) if given.get(name) is None)


def catalogue_of(whole: ClientData) -> Names:
    return whole.rows.labels.names if isinstance(whole.rows, Labels) else whole.rows.items.names


def _check_sites(data: tables.Sites, *, deployed: bool) -> None:
    if deployed:
        raise InputError(
            f"{data.folder} holds the folders of clients. Give this one's file, such as {data.paths()[0]}."
        )
    for folder in sorted(set(data.folder.glob("[!.]*/")) - {path.parent for path in data.paths()}):
        log.warning("%s has no %s, and so is no client.", folder, data.file)


def _item_features(source: tables.Source | None, settings: Training, catalogue: Names | None) -> ItemFeatures | None:
    if source is None:
        return None
    if settings.task == "classification":
        raise InputError("--item-features is for rating and ranking. Give the users' features with --features.")
    features = tables.read_item_features(source)
    if catalogue is None:
        return features
    require_same_spelling(Ids.of(features.items), tables.name_of(source), catalogue, "the catalogue", "item")
    tables.require_shared_ids(source, "item", features.items, catalogue, "the catalogue")
    listed = features.of_items(catalogue)
    if (outside := len(features.items) - len(listed.items)) > 0:
        log.info("%s: %s items aren't in the catalogue, and are left out.", tables.name_of(source), f"{outside:,}")
    return listed


def _completed(settings: Training, whole: ClientData, given: Given) -> Training:
    """With the scale and `multi_label` that DATA has."""
    rows, derived = whole.rows, derived_from_data(given)
    if settings.scale is None and isinstance(rows, Interactions) and rows.ratings is not None:
        if rows.ratings.min() == rows.ratings.max():
            raise InputError("All the ratings are the same. For plays, clicks or purchases, use --task ranking.")
        settings = settings.model_copy(update={"scale": (float(rows.ratings.min()), float(rows.ratings.max()))})
    if isinstance(rows, Labels) and "multi_label" not in given and len(rows.users) > len(rows.users.names):
        settings = settings.model_copy(update={"multi_label": True})
        log.info("Some users have several labels in DATA, so this run is --multi-label.")
    if derived and settings.private:
        log.info(
            "Derived the %s from DATA, which ε doesn't cover. For real use, give %s.",
            *(" and the ".join(derived).replace("_", " "), " and ".join(map(flag, derived))),
        )
    return settings
