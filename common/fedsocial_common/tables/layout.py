"""How a text file is laid out, judged from its first lines: the separator, the header, and where the rows start."""

import re
from collections import Counter
from dataclasses import dataclass

from fedsocial_common.errors import InputError
from fedsocial_common.tables import columns
from fedsocial_common.tables.columns import Schema
from fedsocial_common.tables.text import QUOTED, SPACES, WHOLE_LINE, field_pattern

SEPARATORS = ("\t", "::", ";", ",", "|", SPACES)
SAMPLE = 40
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_FILLER = re.compile(r'([\s,;|]|"")*|[-+|: ]*---[-+|: ]*')  # an empty row, or the rule under a database's header


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None
    width: int
    start: int  # the number of lines above the rows
    header_line: str | None = None


def sniff(name: str, head: str, schema: Schema, *, named: bool) -> Layout:
    """`named` says that --columns was given."""
    sample: dict[int, str] = {}
    for number, line in enumerate(head.split("\n", 1000)[:1000]):
        if len(sample) < SAMPLE and not _FILLER.fullmatch(line):
            sample[number] = line
    if not sample:
        raise InputError(f"{name} has no rows. Check that it is the right file, and that its export finished.")
    if re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', head):
        raise InputError(f"{name} is JSON. Export it as CSV or Parquet.")
    found = _known_header(name, sample, schema)
    if found is None and schema.is_list:
        return _list(name, sample, schema)
    return found or _unknown_header(name, sample, schema, named=named)


def could_be_header(line: str) -> bool:
    """Whether a list of ids that holds this line might be taken to have a header."""
    return any(map(columns.is_known, _split(line, WHOLE_LINE)))


def _split(line: str, separator: str) -> list[str]:
    """The fields of a line, without the empty ones at its end."""
    fields = [field.strip(" ") for field in re.findall(field_pattern(separator), line + separator)]
    while fields and not fields[-1]:
        fields.pop()
    return [field[1:-1].replace('""', '"') if re.fullmatch(QUOTED, field) else field for field in fields]


def _is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def _has_digit(text: str) -> bool:
    return re.search(r"\d", text) is not None


def _known_header(name: str, sample: dict[int, str], schema: Schema) -> Layout | None:
    """The first line that names the columns that are needed. What stands above it is a title."""
    lines = list(sample.values())
    for place, (number, line) in enumerate(list(sample.items())[:20]):
        for separator in SEPARATORS:
            if separator not in line:
                continue
            header = _split(line.removeprefix("# "), separator)
            if len(header) < 2 or not all(columns.candidates(header, names) for names in schema.required.values()):
                continue
            above = [_split(title, separator) for title in lines[:place]]
            below = [_split(row, separator) for row in lines[place + 1 :]]
            if below and separator == SPACES and not _spaced(below[:1], len(header)):
                continue  # a title that happens to hold the names
            if schema.is_list and not _heads_a_table(header, above, below, separator):
                continue
            if below and any(_alike(title, below[0]) for title in above):
                raise InputError(
                    f"{name}, line {number + 1}: the header stands below rows of data. Move it to the top."
                )
            row_names = len({row[0] for row in below if len(row) == len(header) + 1}) == len(below) > 0
            if row_names and lines[place + 1].startswith('"') and line.startswith('"'):
                header.insert(0, "")  # R's write.table gives the row names no heading
            return Layout(separator, header, len(header), _below_rule(sample, number), line)
    return None


def _below_rule(sample: dict[int, str], header: int) -> int:
    return min((number for number in sample if number > header), default=header + 2)


def _spaced(rows: list[list[str]], width: int) -> bool:
    """Whether spaces are what separates these rows, rather than part of their ids."""
    fields = [field for row in rows for field in row]
    return abs(len(rows[0]) - width) <= 1 and all(_is_number(field) or not re.search("[,;]", field) for field in fields)


def _alike(row: list[str], other: list[str]) -> bool:
    return list(map(_has_digit, row)) == list(map(_has_digit, other)) and any(map(_has_digit, row))


def _heads_a_table(header: list[str], above: list[list[str]], below: list[list[str]], separator: str) -> bool:
    """An id such as `The Jungle Book` holds a column's name, but heads nothing."""
    if separator == SPACES and (not all(map(columns.is_known, header)) or columns.is_known("".join(header))):
        return False
    as_wide = sum(len(row) > 1 for row in below)
    return all(len(title) < len(header) for title in above) and 2 * as_wide >= len(below)


def _list(name: str, sample: dict[int, str], schema: Schema) -> Layout:
    """One id a line, unless every line has the same separator."""
    lines = list(sample.values())
    for place, (number, line) in enumerate(sample.items()):
        if place == 0 or number - 1 not in sample:  # a title needs an empty line below it
            heading = _split(line.rstrip(",;\t"), WHOLE_LINE)
            if _heads_a_list(heading[0], lines[place + 1 :], schema):
                return Layout(WHOLE_LINE, heading, 1, _below_rule(sample, number))
    for separator in SEPARATORS:
        rows = [re.findall(field_pattern(separator), line + separator) for line in lines]
        if min(map(len, rows)) < 2:
            continue
        numbered = all(_is_number(row[0]) for row in rows[1:] or rows)
        if separator in ("\t", "::") or (schema is columns.USER_QUESTIONS and (numbered or separator != SPACES)):
            return _unknown_header(name, sample, schema, named=False, separator=separator)
        if numbered and (separator != SPACES or all(_is_number(row[1]) for row in rows)):
            raise InputError(
                f"{name}, line {min(sample) + 1}: {lines[0][:60]!r} could be one id or several columns. "
                "Give the file a header that names the item column, or put each id in double quotes."
            )
    return Layout(WHOLE_LINE, None, 1, 0)


def _heads_a_list(heading: str, below: list[str], schema: Schema) -> bool:
    """`movie` heads a list of numbers, but above `book` and `song` it is a label like them."""
    word = columns.plain(heading)
    sure = word.removesuffix("s") in ("item", "user", "label") or word.endswith("id")
    known = any(columns.candidates([heading], names) for names in schema.required.values())
    return known and (sure or all(map(_has_digit, below)))


def _unknown_header(
    name: str, sample: dict[int, str], schema: Schema, *, named: bool, separator: str | None = None
) -> Layout:
    lines = list(sample.values())
    separator = separator or max(SEPARATORS, key=lambda candidate: _fit(lines, candidate))
    rows = {number: _split(line, separator) for number, line in sample.items()}
    width = Counter(len(row) for row in reversed(rows.values())).most_common(1)[0][0]
    for number, line in list(sample.items())[:-1]:
        words = not any(map(_is_number, rows[number]))
        if not (line.startswith("# ") or (len(rows[number]) == 1 < width and words)):
            break
        del rows[number]  # a title or a comment
    start = min(rows)
    first, *rest = rows.values()
    if _looks_like_header(first, rest):
        return Layout(separator, first, len(first), _below_rule(sample, start), sample[start])
    width = max(width, len(first)) if not named else width
    if not named and width == 4 and not schema.more_columns and _counts_rows([first, *rest]):
        raise InputError(f"{name} has no header, and its first column seems to count the rows. {schema.advice}")
    return Layout(separator, None, width, start)


def _fit(lines: list[str], separator: str) -> tuple[int, int]:
    """How many lines the separator cuts into the usual number of fields, and how many have a number third."""
    rows = [_split(line, separator) for line in lines]
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0]
    if width < 2 or (separator == SPACES and not _spaced(rows[-1:], width)):
        return 0, 0
    return count, sum(len(row) > 2 and _is_number(row[2]) for row in rows)


def _looks_like_header(first: list[str], rest: list[list[str]]) -> bool:
    """Words above columns of numbers, or a column's name, and no value that the rows below have too."""
    if any(map(_is_number, first)):
        return bool(rest) and not first[0] and all(row[0] for row in rest)  # a data frame's index, then 0, 1, 2
    if any(field and field in row for row in rest for field in first):
        return False
    if sum(map(columns.is_known, first)) >= min(2, len(first)) or columns.candidates(first[:1], columns.USER):
        return True
    for position, field in enumerate(first):
        below = [row[position] for row in rest if len(row) > position]
        if below and (all(map(_is_number, below)) or (not _has_digit(field) and all(map(_has_digit, below)))):
            return True
    return False


def _counts_rows(rows: list[list[str]]) -> bool:
    """An index, a user, an item and a rating would pass for a user, an item, a rating and a time."""
    counted = [row[0] for row in rows] in ([str(k + origin) for k in range(len(rows))] for origin in (0, 1))
    return counted and len(rows) > 3 and all(re.fullmatch(r"\d\d?([.,]\d+)?", row[-1]) for row in rows)
