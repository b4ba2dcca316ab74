"""The rows that a simulation is scored on."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedsocial.inputs import Given, columns_of
from fedsocial_client.data.client_data import ClientData, Observed, read_rows, unseen
from fedsocial_common.data import tables
from fedsocial_common.data.ids import hash_uniform, keys, rank_within
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import RowOptions
from fedsocial_common.settings.training import Training

log = logging.getLogger("fedsocial")

_SALT = 2**42


def read_test(
    test: tables.Source | float | None, whole: ClientData, given: Given, period: tables.Period | None = None
) -> tuple[ClientData, Observed | None]:
    """`test` is a table, or the share of DATA to set aside. Returns what is left for training, and the test rows."""
    if test is None:
        return whole, None
    settings, rows = Training.pick(given), whole.rows
    if (share := _share(test)) is None:
        checks = read_rows(
            test,
            task=settings.task,
            features=whole.features,
            columns=columns_of(given),
            scale=settings.scale,
            labels=None,
            options=RowOptions.pick(given),
            period=period,
        )
        checks = unseen(test, checks, rows)
        return whole, checks if whole.valid is None else unseen(test, checks, whole.valid, "--valid")
    drawn = _drawn(rows, share, _SALT + (settings.seed or 0)) if 0 < share < 1 else None
    if drawn is None or drawn.all() or not drawn.any():
        raise InputError(f"--test {test} leaves no rows on one side. Give a share between 0 and 1, or a file.")
    return replace(whole, rows=rows.take(~drawn)), rows.take(drawn)


def _drawn(rows: Observed, share: float, salt: int) -> NDArray[np.bool_]:
    """Each row with that chance, or a user with all their labels. With times, as many of the user's latest instead."""
    if not isinstance(rows, Interactions):
        return hash_uniform(keys(rows.users.names), salt)[rows.users.codes] < share
    lots, user = hash_uniform(rows.row_keys(), salt), rows.users.codes
    if rows.times is None:
        return lots < share
    log.info("The test rows are each user's latest.")
    latest_first, rank = np.lexsort((lots, -rows.times)), np.empty(len(user), np.int64)
    rank[latest_first] = rank_within(user[latest_first])
    return np.asarray(rank < np.bincount(user, lots < share)[user])


def _share(test: tables.Source | float) -> float | None:
    if not isinstance(test, str | float | int) or Path(str(test)).is_file():
        return None
    try:
        return float(test)
    except ValueError:
        return None
