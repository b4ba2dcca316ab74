"""Times as people and programs write them, in Unix seconds. One that names no time zone is taken as UTC."""

import logging
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.records import NO_TIME
from fedsocial_common.data.tables import schemas
from fedsocial_common.data.tables.cells import literal
from fedsocial_common.data.tables.opening import opened
from fedsocial_common.data.tables.table import IS_ABSENT, Floats, Table
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import counted, some
from fedsocial_common.settings.data import TimeFormat

log = logging.getLogger("fedsocial")

_SPREADSHEET_EPOCH = 25_569  # the number of 1 January 1970
_MOST_FORMATS = 20  # in one column; each takes a pass over it
_ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_FILLERS = {"t", "z", "utc", "gmt", "st", "nd", "rd", "th", "of", "at", "0", "年", "月", "日"}
# Replaced in this order, these turn a date into the format that strptime needs for it.
_FIELDS = {
    r"^\d{8}": "%Y%m%d",
    r"(?<=%d)([T ]?)\d{6}": r"\1%H%M%S",
    r"(?<!\d)\d\d?:\d\d(?=.*[ap]m\b)": "%I:%M",
    r"(?<!\d)\d\d?:\d\d": "%H:%M",
    r"(?<=%M:)\d\d": "%S",
    r"(?<=%S[.,])\d+": "%n",
    r"[ap]m\b": "%p",
    r"(?<=%[MSnp])( ?(?:GMT|UTC)? ?)[-+]\d\d(:?\d\d)?": r"\1%z",
    r"\b[a-z]+day": "%A",
    r"\b(mon|tue|wed|thu|fri|sat|sun)": "%a",
    _MONTHS: "%B",
    "|".join(month[:3] for month in _MONTHS.split("|")): "%b",
    r"\d{4}": "%Y",
}


def times_of(table: Table, time_format: TimeFormat | None) -> Floats | None:
    """A row without a time gets `NO_TIME`. None if no row has one."""
    without = f"or leave the column out by {table.option(time=None)}"
    # The zero dates are MySQL's and .NET's for none.
    known = ~table.fetch(f"time {IS_ABSENT} OR prefix(time, '0000-00-00') OR prefix(time, '0001-01-01')")
    if not known.any():
        return None
    seconds = _seconds(table, known, time_format)
    small = seconds[seconds < 1e6]
    if time_format != "numbers" and len(small) and small.min() > _SPREADSHEET_EPOCH and small.max() < 60_000:
        raise InputError(
            f"{table.name}: times such as {small[0]:g} could be a spreadsheet's dates. "
            f"Give --time-format spreadsheet or --time-format numbers, {without}."
        )

    def problem(row: int) -> str:
        cell = some([table.text("time", row)])
        return f"the time is {cell}, which is not Unix time or a date like 2024-01-31 18:00. Write it so, {without}."

    if np.isnan(seconds).all() and time_format is None:
        first = int(known.argmax())
        log.warning("%s: %s For now, no time is used.", table.where(first), problem(first))
        del table.roles["time"]
        return None
    table.refuse(known & np.isnan(seconds), problem)
    if not known.all():
        table.notes.append(f"With no time, and so the oldest: {counted(int((~known).sum()), 'row')}.")
    return np.where(known, seconds, NO_TIME)


def moment(text: str, time_format: TimeFormat | None = None) -> float | None:
    """One time, unless it is none or could mean two."""
    with suppress(InputError), opened([text], schemas.TIMES) as table:
        (seconds,) = _seconds(table, np.array([True]), time_format)
        return None if np.isnan(seconds) else float(seconds)
    return None


def in_words(seconds: float) -> str:
    """Small numbers only give the order."""
    if not -2e9 < seconds < 1e11 or abs(seconds) < 1e6:
        return f"{seconds:.12g}"
    return f"{datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _seconds(table: Table, known: NDArray[np.bool_], time_format: TimeFormat | None) -> Floats:
    """NaN where a row has no time that can be read."""
    seconds = table.fetch("coalesce(try_cast(time AS DOUBLE), 'nan')")
    centuries = [np.floor(seconds[seconds > 0] / unit) for unit in (1e6, 1e12)]  # of 20240131, and of 20240131180000
    if time_format == "spreadsheet":
        seconds = np.round((seconds - _SPREADSHEET_EPOCH) * 86_400, 3)
    elif time_format != "numbers" and any(np.isin(century, (19, 20)).all() for century in centuries):
        seconds[seconds > 0] = np.nan
    else:  # seconds, or by their size milli-, micro- or nanoseconds
        seconds /= np.array([1, 1e3, 1e6, 1e9])[np.searchsorted([1e11, 1e14, 1e17], np.abs(seconds), side="right")]
    if (written := known & np.isnan(seconds)).any():
        seconds[written] = _dates(table, written, time_format)[written]
    return np.where(np.abs(seconds) < 1e11, seconds, np.nan)


def _dates(table: Table, written: NDArray[np.bool_], time_format: TimeFormat | None) -> Floats:
    """The rows are read in each order of day, month and year, and just one reading may fit them all."""

    @cache
    def parsed(format: str, step: int) -> Floats:
        query = f"coalesce(epoch(try_strptime(time, {literal(format)})), 'nan')"
        seconds = table.fetch(query, f"FROM rows WHERE rowid % {step} = 0")
        return np.where(seconds > -3e10, seconds, np.nan)  # %Y would take 24 for a year of antiquity

    def reading(order: str, step: int = 1) -> Floats:
        """Of every `step`-th row. The first that is still unread gives the next format to try."""
        seconds, untried = np.where(written[::step], np.nan, 0), written[::step].copy()
        for _ in range(_MOST_FORMATS):
            if untried[row := int(untried.argmax())] and (format := _format_of(table.text("time", row * step), order)):
                np.copyto(seconds, parsed(format, step), where=untried)
                untried &= np.isnan(seconds)
            untried[row] = False
        return seconds

    orders = [time_format] if time_format in _ORDERS else list(_ORDERS)
    # Failing to parse is slow, so a thousand rows rule out what they can.
    likely = [order for order in orders if not np.isnan(reading(order, len(written) // 1000 + 1)).any()]
    readings = {order: reading(order) for order in likely or orders}
    fitting = [order for order, seconds in readings.items() if not np.isnan(seconds).any()]
    if not fitting:
        return min(readings.values(), key=lambda seconds: np.isnan(seconds).sum())
    table.refuse(
        np.any([readings[order] != readings[fitting[0]] for order in fitting], axis=0),
        lambda row: (
            f"the date {some([table.text('time', row)])} could mean two days, and no row settles it. "
            f"Give {' or '.join(f'--time-format {order}' for order in fitting)}."
        ),
    )
    if len(fitting) < len(orders):
        table.notes.append(f"Dates were read {fitting[0]}.")
    return readings[fitting[0]]


def _format_of(date: str, order: str) -> str | None:
    """None unless all of it is understood: the name of a zone, or of a month in another language, is not."""
    format = date.strip().replace("%", "%%")
    for pattern, field in _FIELDS.items():
        format = re.sub(pattern, field, format, count=1, flags=re.IGNORECASE)
    fields = "dy" if "%b" in format.lower() else "md" if re.match(r"\D*%Y", format) else _ORDERS[order]
    for field in fields:
        format = re.sub(r"[1-9]\d?|0\d", f"%{field}", format, count=1)
    words = re.findall(r"[^\W_]+", re.sub("%.", " ", format.partition("%z")[0].lower()))
    parts = "".join(sorted(re.findall("%([YymbBd])", re.sub("%[bB]", "%m", format))))
    return format if parts in ("Ydm", "dmy", "Ym") and _FILLERS.issuperset(words) else None
