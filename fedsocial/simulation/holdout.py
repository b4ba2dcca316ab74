"""The rows that a simulation is scored on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsocial.inputs import Given
from fedsocial_client.data.client_data import ClientData, Observed, read_rows, require_comparable
from fedsocial_common.data import tables
from fedsocial_common.data.ids import hash_uniform, keys
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import DataFiles
from fedsocial_common.settings.training import Training

_SALT = 2**42


def read_test(
    test: tables.Source | float | None, whole: ClientData, given: Given
) -> tuple[ClientData, Observed | None]:
    """`test` is a table, or the share of DATA to set aside. Returns what is left for training, and the test rows."""
    settings = Training.pick(given)
    if test is None:
        return whole, None
    if (share := _share(test)) is None:
        assert not isinstance(test, float)
        columns = DataFiles.pick({"columns": given.get("columns")}).columns
        checks = read_rows(
            test, task=settings.task, features=whole.features, columns=columns, scale=settings.scale, labels=None
        )
        require_comparable(test, checks, whole.rows)
        return whole, checks
    rows = whole.rows
    key = keys(rows.users.names)[rows.users.codes]
    if isinstance(rows, Interactions):
        key = key * np.uint64(3) + keys(rows.items.names)[rows.items.codes]
    drawn = hash_uniform(key, _SALT + (settings.seed or 0)) < share
    if drawn.all() or not drawn.any():
        raise InputError(f"--test {test} leaves no rows on one side. Give a share between 0 and 1, or a file.")
    return replace(whole, rows=rows.take(~drawn)), rows.take(drawn)


def _share(test: tables.Source | float) -> float | None:
    if not isinstance(test, str | float) or Path(str(test)).is_file():
        return None
    try:
        return float(test)
    except ValueError:
        return None
