"""Starting a run from an earlier one's shared parameters. They were released then, so using them costs nothing."""

import logging
from dataclasses import replace
from pathlib import Path

from fedsocial_common.data.ids import as_names, positions
from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec, changed
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.items import ItemParameters, ItemTask, positions_on
from fedsocial_common.tasks.registry import task_for

log = logging.getLogger("fedsocial")

# The mode is among them because ε wouldn't cover a run that starts from exact sums.
_MUST_MATCH = {"task", "multi_label", "model", "variant", "layers", "heads", "without", "privacy"}
# Each of these has a row for the items that another parameter marks.
_SHORT_TABLES = {"vectors": "listed", "fit_vectors": "listed", "basis": "core"}


def start_from(path: Path | None, task: Task) -> Arrays:
    """The shared parameters in a server's, a client's or a simulation's run folder, on this task's catalogue."""
    if path is None:
        return {}
    folder = RunFolder(path)
    earlier = folder.spec()
    if differences := _differences(earlier, task):
        raise _refusal(path, "; ".join(differences))
    if not folder.shared.exists():
        raise InputError(f"--start-from {path}: that run has no final shared parameters. Finish it first.")
    shared = task_for(earlier).migrate(storage.by_folder(storage.read_arrays(folder.shared)[0])[""])
    if isinstance(task, ItemTask):
        shared = on_catalogue(shared, earlier, task)
    try:
        task.check(shared, None)
    except ValueError as error:
        widths = changed(
            {"width": earlier.settings.width or "the default"}, {"width": task.settings.width or "the default"}
        )
        raise _refusal(path, widths[0] if widths else str(error)) from error
    log.info("Starting from the shared parameters in %s. What that run spent isn't counted in this run's ε.", path)
    return shared


def keep_vectors(before: Arrays, changed: Arrays) -> Arrays:
    """When a release draws up a new short list, the items that were on the old one keep their vectors."""
    if "listed" not in changed or not ItemParameters(before).vectors.any():
        return changed
    old, new = ItemParameters(before), ItemParameters(changed)
    both, vectors = old.listed & new.listed, new.vectors.copy()
    vectors[both[new.listed]] = old.vectors[both[old.listed]]
    return changed | {"vectors": vectors}


def _differences(earlier: RunSpec, task: Task) -> list[str]:
    now = task.spec
    found = changed(earlier.settings.model_dump(include=_MUST_MATCH), now.settings.model_dump(include=_MUST_MATCH))
    if not found and not isinstance(task, ItemTask):
        lists = {"labels": "catalogue", "feature names": "feature_names"}
        found = [f"the {what} differ" for what, name in lists.items() if earlier.fields()[name] != now.fields()[name]]
    return found


def on_catalogue(shared: Arrays, earlier: RunSpec, task: ItemTask) -> Arrays:
    """Items are matched by id. New ones start as in any run, and those that have left are dropped."""
    fresh, source = task.initial(), positions(task.spec.catalogue, earlier.catalogue)
    if not (known := source >= 0).any():
        raise InputError("--start-from names a run whose catalogue shares no item with this one. Check both.")
    # An array is by item if it grows with the catalogue. Its length alone could be chance.
    longer = task_for(replace(task.spec, catalogue=as_names([*task.spec.catalogue, ""]))).initial()
    moved = dict(shared)
    for name in shared.keys() & fresh.keys():
        if fresh[name].shape != longer[name].shape:
            moved[name] = fresh[name].copy()
            moved[name][known] = shared[name][source[known]]
    for name, rows in _SHORT_TABLES.items():
        if name in shared:
            moved[name] = shared[name][positions_on(shared[rows])[source[moved[rows]]]]
    return moved


def _refusal(path: Path, cause: str) -> InputError:
    return InputError(
        f"--start-from {path} doesn't fit this run: {cause}. Give the same options as then, or leave out --start-from."
    )
