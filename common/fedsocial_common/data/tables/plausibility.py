"""Refuses a table that can be read, but can't be what it was taken for."""

import re

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Ids, Positions
from fedsocial_common.data.tables import schemas
from fedsocial_common.data.tables.table import Floats, Table
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import some
from fedsocial_common.settings.training import LARGEST_RATING

_WIDEST_SCALE = 100  # that is believed without --scale
_USUAL_SCALE = 10
_FEW_REPEATS = 10  # these prove nothing, even in a small table


def require_ratings(table: Table, ratings: Floats, *, named: bool) -> None:
    """Without --scale, the values must look like ratings: not times, not counts, and none far from all the others."""
    values, counts = np.unique(ratings, return_counts=True)
    wild = _wild(values, counts)
    usual = values[~wild]
    low, middle, high = usual[0], usual[np.searchsorted(np.cumsum(counts[~wild]), counts[~wild].sum() / 2)], usual[-1]
    heading = "" if named or not table.cells.header else schemas.plain(table.cells.header[table.roles["rating"]])
    scale = f"--scale {values[0]:.15g} {max(values[-1], values[0] + 1):.15g}"
    long_tail = low >= 0 and high > _USUAL_SCALE and middle - low < (high - low) / 10
    if middle > 1e7:
        kind, fix = "times", f"--task ranking {table.option(rating=None, time=table.roles['rating'])}"
    elif heading in schemas.COUNTS.split() or long_tail or max(high, -low) > _WIDEST_SCALE:
        kind, fix = "counts", "--task ranking"
        if heading not in (*schemas.COUNTS.split(), "weight", "value"):
            fix += " " + table.option(rating=None, plays=table.roles["rating"])
    else:
        table.refuse(
            np.isin(ratings, values[wild]),
            lambda row: (
                f"the rating {ratings[row]:.15g} is far from the others, which go from {low:g} to {high:g}. Correct "
                f"it, skip such rows by --missing={ratings[row]:.15g}, or keep them by {scale}."
            ),
        )
        return
    could_be_ratings = kind == "counts" and np.abs(values).max() < LARGEST_RATING
    otherwise = f" If they are ratings, give {scale}." if could_be_ratings else ""
    raise InputError(
        f"{table.name}: the values of {table.heading('rating')} go from {values[0]:,.15g} to {values[-1]:,.15g}, and "
        f"look like {kind} rather than ratings. For plays, clicks or purchases give {fix}.{otherwise}"
    )


def require_few_repeats(table: Table, pairs: int, items: Ids) -> None:
    """Where most rows would be merged into others, the item is probably in another column."""
    header, rows = table.cells.header or [], len(items)
    by_title = table.roles["item"] in schemas.candidates(header, schemas.TITLE)
    if rows - pairs > max(pairs, _FEW_REPEATS) and (by_title or "rating" in table.roles):
        summed = f" If each row is a play or a purchase, give --task ranking {table.option(rating=None)}."
        raise InputError(
            f"{table.name}: {rows - pairs:,} of {rows:,} rows repeat a user and an item, and would be merged away. "
            f"The item was taken from {table.heading('item')}, which has {some(items.names.tolist())}. If that is "
            f"right, give {table.option()}; if not, name the right column there.{summed * ('rating' in table.roles)}"
        )


def require_single_items(table: Table, items: Ids) -> None:
    some_items = items.names[:: len(items.names) // 100 + 1].tolist()
    several = [item for item in some_items if re.fullmatch(r"\W*\w*\d(?:['\"]?[,;| ]+['\"]?\w*\d){2,}\W*", item)]
    if 2 * len(several) > len(some_items):
        lists = "give --columns user,items; or " * (table.cells.unit == "line" and table.cells.width == 2)
        raise InputError(
            f"{table.name}: items such as {some(several, 1)} look like lists of ids. If they are, {lists}write one row "
            f"for each user and item. If they aren't, give {table.option()}."
        )


def _wild(values: Floats, counts: Positions) -> NDArray[np.bool_]:
    """Which distinct values lie beyond a gap that is wider than the range of the others, as typos and markers do."""
    none = np.zeros(len(values), np.bool_)
    if len(values) < 3:
        return none
    above = np.arange(len(values)) > np.diff(values / 2).argmax()
    for wild in sorted((above, ~above), key=lambda side: (side.sum(), counts[side].sum())):
        usual, gap = values[~wild], values[above][0] / 2 - values[~above][-1] / 2
        rare = 100 * counts[wild].sum() < counts.sum()
        marker = wild.sum() == 1 and np.abs(values[wild][0]) > max(_USUAL_SCALE, np.abs(usual).max())
        if gap > usual[-1] / 2 - usual[0] / 2 and len(usual) > 1 and (rare or marker):
            return wild
    return none
