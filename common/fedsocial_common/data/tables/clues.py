"""What tells a header or a title from a row of data. Each line is given as its fields."""

import re

from fedsocial_common.data.tables import columns
from fedsocial_common.data.tables.columns import Schema
from fedsocial_common.data.tables.text import SPACES

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def has_digit(text: str) -> bool:
    return re.search(r"\d", text) is not None


def in_series(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a field differs only in its digits from one in its column, as m1 does from m20."""
    pairs = (pair for row in rest for pair in zip(first, row, strict=False))
    return any(has_digit(field) and re.split(r"\d+", field) == re.split(r"\d+", other) for field, other in pairs)


def spaced(row: list[str], width: int) -> bool:
    """Whether spaces are what separates this row, rather than part of its ids."""
    return abs(len(row) - width) <= 1 and all(is_number(bare) or not re.search("[,;]|::", bare) for bare in row)


def alike(row: list[str], other: list[str]) -> bool:
    return list(map(has_digit, row)) == list(map(has_digit, other)) and any(map(has_digit, row))


def heads_a_table(header: list[str], above: list[list[str]], below: list[list[str]], separator: str) -> bool:
    """An id such as `The Jungle Book` holds a column's name, but heads nothing."""
    if separator == SPACES and (not all(map(columns.is_known, header)) or columns.is_known("".join(header))):
        return False
    as_wide = sum(len(row) > 1 for row in below)
    return all(len(title) < len(header) for title in above) and 2 * as_wide >= len(below)


def heads_a_list(heading: str, below: list[str], schema: Schema) -> bool:
    """`movie` heads a list of numbers, but above `book` and `song` it is a label like them."""
    word = columns.plain(heading)
    sure = word.removesuffix("s") in ("item", "user", "label") or word.endswith("id")
    known = any(columns.candidates([heading], names) for names in schema.required.values())
    return known and (sure or all(map(has_digit, below)))


def looks_like_header(first: list[str], rest: list[list[str]]) -> bool:
    """Words above columns of numbers, or a column's name, and no value that the rows below have too."""
    if any(map(is_number, first)):
        return bool(rest) and not first[0] and all(row[0] for row in rest)  # a data frame's index, then 0, 1, 2
    values = {field for row in rest for field in row if field} | {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null"}
    if values.intersection(first) or in_series(first, rest):
        return False
    if sum(map(columns.is_known, first)) >= min(2, len(first)) or columns.candidates(first[:1], columns.USER):
        return True
    for position, field in enumerate(first):
        below = [row[position] for row in rest if len(row) > position]
        if below and (all(map(is_number, below)) or (not has_digit(field) and all(map(has_digit, below)))):
            return True
    return False


def counts_columns(first: list[str]) -> bool:
    """pandas writes 0,1,2 above columns that have no names. That is also a good row of data."""
    return first == [str(position) for position in range(len(first))]


def words_below(first: list[str], rest: list[list[str]]) -> bool:
    """Whether one of the columns has no number in any of the other rows."""
    return len(rest) > 1 and any(not any(is_number(row[k]) for row in rest if len(row) > k) for k in range(len(first)))


def stands_apart(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row is of words that no other row has, as an unknown header would be."""
    return not any(map(has_digit, first)) and {field for row in rest for field in row}.isdisjoint(first)


def counts_rows(rows: list[list[str]]) -> bool:
    """An index, a user, an item and a rating would pass for a user, an item, a rating and a time."""
    counted = [row[0] for row in rows] in ([str(k + origin) for k in range(len(rows))] for origin in (0, 1))
    return counted and len(rows) > 3 and all(re.fullmatch(r"\d\d?([.,]\d+)?", row[-1]) for row in rows)
