"""Ratings, plays or clicks: from a table's rows to one row for each user and item."""

import shlex
from collections.abc import Sequence

import numpy as np

from fedsocial_common.data.ids import Ids, Positions
from fedsocial_common.data.records import NO_TIME, Homes, Interactions, grouped, likes_of
from fedsocial_common.data.tables import plausibility, schemas
from fedsocial_common.data.tables.opening import opened
from fedsocial_common.data.tables.table import Floats, Source, Table
from fedsocial_common.data.tables.times import in_words, times_of
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import counted, some
from fedsocial_common.settings.data import MOST_STRENGTH, RowOptions

Period = tuple[float, float]  # from the first time, and up to but not including the second

_MOST_KINDS = 12  # of event, in a message


def read_interactions(
    source: Source,
    *,
    rated: bool | None,
    columns: Sequence[str] | None = None,
    scale: tuple[float, float] | None = None,
    options: RowOptions | None = None,
    period: Period | None = None,
    homes: list[Homes] | None = None,
    weighed: bool = False,
) -> Interactions:
    """`rated` says whether ratings are needed (True), or strengths (False), or whatever the table has of both (None).

    `homes` collects where the table says that users live. `weighed` says that it must have the events of --weights.
    """
    options = options or RowOptions()
    schema = schemas.RATINGS if rated else schemas.EVENTS_ON_A_SCALE if scale and rated is None else schemas.EVENTS
    with opened(source, schema, columns) as table:
        _drop_unused_roles(table, options, rated=rated, weighed=weighed)
        needed = [role for role in table.roles if role not in ("time", "client") and (role, rated) != ("rating", False)]
        table.require_complete(needed, options)
        users, items = table.ids("user"), table.ids("item")
        if homes is not None:
            homes += table.homes(users, "client")
        ratings = _ratings(table, scale, rated=rated, named=columns is not None)
        times = times_of(table, options.time_format) if "time" in table.roles else None
        rows = Interactions(users, items, ratings, times, _strengths(table, options))
    if period is not None and times is not None:
        rows = _within(table, rows, period)
    merged = _merged(rows, rated=rated)
    if columns is None:
        plausibility.require_single_items(table, rows.items)
        plausibility.require_few_repeats(table, len(merged.users), rows.items)
    if repeats := len(rows.users) - len(merged.users):
        rule = "they add up" if ratings is None else f"the {'last' if times is None else 'latest'} rating counts"
        table.notes.append(f"{counted(repeats, 'more row')} repeat{'s' * (repeats == 1)} a user and an item: {rule}.")
    if rated is False and ratings is not None:
        counts = table.option(rating=None, plays=table.roles["rating"])
        table.notes.append(f"Every rating above 0 is one like; for larger ones to count more, give {counts}.")
    table.read_back(*_findings(merged))
    return merged


def _drop_unused_roles(table: Table, options: RowOptions, *, rated: bool | None, weighed: bool) -> None:
    if options.weights and weighed and "event" not in table.roles:
        raise InputError(f"--weights needs an `event` column, and {table.name} has none. Name it by --columns.")
    if "event" in table.roles and not options.weights:
        table.notes.append("All kinds of event count alike, unless --weights gives each its own.")
        del table.roles["event"]
    if rated is False and {"strength", "event"} & set(table.roles):
        table.roles.pop("rating", None)


def _ratings(table: Table, scale: tuple[float, float] | None, *, rated: bool | None, named: bool) -> Floats | None:
    if "rating" not in table.roles:
        return None
    ratings = table.numbers("rating", absent=1.0 if rated is False else None)
    if scale is not None and rated is not False:
        low, high = scale
        table.refuse(
            (ratings < low) | (ratings > high),
            lambda row: (
                f"the rating {ratings[row]:g} is off the scale of {low:g} to {high:g}. Correct it or --scale, or skip "
                f"such rows by --missing={ratings[row]:.15g}."
            ),
        )
    elif rated:
        plausibility.require_ratings(table, ratings, named=named)
    return ratings


def _strengths(table: Table, options: RowOptions) -> Floats | None:
    """Each row's count, times the weight of its kind of event."""
    strengths = table.numbers("strength") if "strength" in table.roles else None
    if strengths is not None:
        table.refuse(
            np.abs(strengths) > MOST_STRENGTH, lambda _: f"the strength is past the limit of {MOST_STRENGTH:g}."
        )
    if "event" not in table.roles:
        return strengths
    events, weights = table.ids("event"), options.weight_of_kind
    kinds = [kind.strip().lower() for kind in events.names.tolist()]
    if unknown := [kind for kind in kinds if kind not in weights]:
        edited = weights | dict.fromkeys(unknown[:_MOST_KINDS], 1)
        option = shlex.quote(",".join(f"{kind[:60]}={weight:g}" for kind, weight in edited.items()))
        raise InputError(
            f"{table.name} has events that --weights doesn't name: {some(unknown, _MOST_KINDS)}. Give each its weight, "
            f"or 0 for no like, as in --weights {option}."
        )
    weight = np.array([weights[kind] for kind in kinds])[events.codes]
    return weight if strengths is None else weight * strengths


def _within(table: Table, rows: Interactions, period: Period) -> Interactions:
    assert rows.times is not None
    inside = (rows.times >= period[0]) & (rows.times < period[1])
    if not inside.any():
        raise InputError(
            f"--test-from leaves no rows on one side: the times of {table.name} go from {in_words(rows.times.min())} "
            f"to {in_words(rows.times.max())}. Give one in between."
        )
    reason = f"before {in_words(period[0])}" if period[1] == np.inf else f"from {in_words(period[1])} on"
    table.cells.skipped[reason] += int((~inside).sum())
    return rows.take(inside)


def _merged(rows: Interactions, *, rated: bool | None) -> Interactions:
    """Of a user's rows for an item, the latest rating counts, and the strengths add up."""
    order, starts = grouped(rows.users, rows.items)
    repeated = len(starts) < len(order)
    latest = _latest(order, starts, rows.times) if repeated else order
    ratings, times = (None if column is None else column[latest] for column in (rows.ratings, rows.times))
    strengths: Floats | None
    if rows.strengths is not None:
        strengths = np.add.reduceat(rows.strengths[order], starts)
    elif ratings is not None:
        strengths = None if rated or ratings.min() > 0 else likes_of(ratings)
    else:
        strengths = np.diff(starts, append=len(order)).astype(np.float64) if repeated else None
    users, items = (Ids(ids.names, ids.codes[latest]) for ids in (rows.users, rows.items))
    return Interactions(users, items, None if rated is False else ratings, times, strengths)


def _latest(order: Positions, starts: Positions, times: Floats | None) -> Positions:
    """The latest row of each group, and of several as late, the last in the table."""
    if times is not None:
        ordered = times[order]
        is_latest = ordered == np.repeat(np.maximum.reduceat(ordered, starts), np.diff(starts, append=len(order)))
        order = np.where(is_latest, order, -1)
    return np.maximum.reduceat(order, starts)


def _findings(rows: Interactions) -> list[str]:
    users, items = counted(len(rows.users.names), "user"), counted(len(rows.items.names), "item")
    findings = [f"{counted(len(rows.users), 'row')} of {users} and {items}."]
    if (ratings := rows.ratings) is not None:
        lowest = counted(int((ratings == ratings.min()).sum()), "row")
        findings.append(f"Ratings from {ratings.min():g} ({lowest}) to {ratings.max():g}.")
    if (strengths := rows.strengths) is not None:
        count = int((strengths <= 0).sum())
        unliked = f"; {count:,} of 0 or less, which under ranking are no like" if count else ""
        findings.append(f"Strengths from {strengths.min():,.10g} to {strengths.max():,.10g}{unliked}.")
    if rows.times is not None and len(times := rows.times[rows.times != NO_TIME]):
        findings.append(f"Times from {in_words(times.min())} to {in_words(times.max())}.")
    return findings
