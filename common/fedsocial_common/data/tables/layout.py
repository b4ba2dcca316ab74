"""How a text file is laid out, judged from its first lines: the separator, the header, and where the rows start."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from fedsocial_common.data.tables import clues, columns
from fedsocial_common.data.tables.columns import Schema
from fedsocial_common.data.tables.text import QUOTED, SPACES, WHOLE_LINE, field_pattern
from fedsocial_common.errors import InputError

log = logging.getLogger("fedsocial")

SEPARATORS = ("\t", "::", ";", ",", "|", SPACES)
SAMPLE = 40
# An empty row, or the rule under a database's header.
_FILLER = re.compile(r'([\s,;|]|::|""(?!"))*+|(?=.*---)[-+|: ]*')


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


def _split(line: str, separator: str) -> list[str]:
    """The fields of a line, without the empty ones at its end."""
    fields = [field.strip(" ") for field in re.findall(field_pattern(separator), line + separator)]
    while fields and not fields[-1]:
        fields.pop()
    return [field[1:-1].replace('""', '"') if re.fullmatch(QUOTED, field) else field for field in fields]


def _known_header(name: str, sample: dict[int, str], schema: Schema) -> Layout | None:
    """The first line that names the columns that are needed. What stands above it is a title."""
    lines = list(sample.values())
    for place, (number, line) in enumerate(list(sample.items())[:20]):
        for separator, header in _as_header(line, schema):
            above = [_split(title, separator) for title in lines[:place]]
            below = [_split(row, separator) for row in lines[place + 1 :]]
            if schema.is_list and not clues.heads_a_table(header, above, below, separator):
                continue
            if (
                separator == SPACES
                and below
                and (not clues.spaced(below[0], len(header)) or any(_as_header(lines[place + 1], schema)))
            ):
                continue  # a title that happens to hold the names
            if clues.in_series(header[:2], above + below) and all(map(clues.has_digit, header[:2])):
                continue  # user1 and user2 may be ids
            if below and any(clues.alike(title, below[0]) for title in above):
                raise InputError(
                    f"{name}, line {number + 1}: the header stands below rows of data. Move it to the top."
                )
            row_names = len({row[0] for row in below if len(row) == len(header) + 1}) == len(below) > 0
            if row_names and lines[place + 1].startswith('"') and line.startswith('"'):
                header.insert(0, "")  # R's write.table gives the row names no heading
            return Layout(separator, header, len(header), _next_row(sample, number), line)
    return None


def _as_header(line: str, schema: Schema) -> Iterator[tuple[str, list[str]]]:
    """The separators that cut a line into the names that are needed, each with those names."""
    for separator in SEPARATORS:
        header = _split(line.removeprefix("# "), separator)
        if len(header) > 1 and all(columns.candidates(header, names) for names in schema.required.values()):
            yield separator, header


def _next_row(sample: dict[int, str], header: int) -> int:
    return min((number for number in sample if number > header), default=header + 2)


def _list(name: str, sample: dict[int, str], schema: Schema) -> Layout:
    """One id a line, unless every line has the same separator."""
    lines = list(sample.values())
    for place, (number, line) in enumerate(sample.items()):
        heading = _split(line.rstrip(",;\t"), WHOLE_LINE)
        if clues.heads_a_list(heading[0], lines[place + 1 :], schema):
            if lines[place + 1 :] and all(re.fullmatch(r'"\d+"[ ,\t]\S.*', row) for row in lines[place + 1 :]):
                separator = lines[place + 1].split('"')[2][0]  # R's row names, which have no heading
                return Layout(separator, ["", *heading], 2, _next_row(sample, number), line)
            separator = line[-1] if line[-1] in ",;\t" else WHOLE_LINE
            return Layout(separator, heading, 1, _next_row(sample, number), line)
        if number + 1 in sample and not re.search("[ =]", line):
            break  # what isn't words, and has no empty line below it, is no title
    for separator in SEPARATORS:
        rows = [re.findall(field_pattern(separator), line + separator) for line in lines]
        if min(map(len, rows)) < 2:
            continue
        if not any(field.strip() for row in rows for field in row[1:]):
            return Layout(separator, None, 1, 0)
        numbered = all(clues.is_number(row[0]) for row in rows[1:] or rows)
        if separator in ("\t", "::") or (schema is columns.USER_QUESTIONS and (numbered or separator != SPACES)):
            return _unknown_header(name, sample, schema, named=False, separator=separator)
        keyed = all(clues.has_digit(row[0]) and " " not in row[0] for row in rows[1:] or rows)
        if keyed and (separator != SPACES or (numbered and all(clues.is_number(row[1]) for row in rows))):
            raise InputError(
                f"{name}, line {min(sample) + 1}: {lines[0][:60]!r} could be one id or several columns. "
                "Give the file a header that names the item column, or put each id in double quotes."
            )
    if lines[1:] and not clues.has_digit(lines[0]) and all(map(clues.has_digit, lines[1:])):
        _doubt(name, min(sample), lines[0])
    return Layout(WHOLE_LINE, None, 1, 0)


def _doubt(name: str, number: int, line: str) -> None:
    log.warning("%s: line %d, %r, was read as data. If it is a header, remove it.", name, number + 1, line[:60])


def _unknown_header(
    name: str, sample: dict[int, str], schema: Schema, *, named: bool, separator: str | None = None
) -> Layout:
    lines = list(sample.values())
    separator = separator or max(SEPARATORS, key=lambda candidate: _fit(lines, candidate))
    rows = {number: _split(line, separator) for number, line in sample.items()}
    width = Counter(len(row) for row in reversed(rows.values())).most_common(1)[0][0]
    for number, line in list(sample.items())[:-1]:
        words = not any(map(clues.is_number, rows[number]))
        if not (line.startswith("# ") or (len(rows[number]) == 1 < width and words)):
            break
        del rows[number]  # a title or a comment
    start = min(rows)
    first, *rest = rows.values()
    if clues.looks_like_header(first, rest):
        if named:
            log.info("%s: line %d, %r, was taken to be the header.", name, start + 1, sample[start][:60])
        return Layout(separator, first, len(first), _next_row(sample, start), sample[start])
    if clues.counts_columns(first) and len(first) == width and clues.words_below(first, rest):
        log.info("%s: line %d, %r, was taken to number the columns.", name, start + 1, sample[start][:60])
        return Layout(separator, None, width, _next_row(sample, start))
    if clues.counts_columns(first) or clues.stands_apart(first, rest):
        _doubt(name, start, sample[start])
    width = max(width, len(first)) if not named else width
    if not named and width == 4 and not schema.more_columns and clues.counts_rows([first, *rest]):
        raise InputError(f"{name} has no header, and its first column seems to count the rows. {schema.advice}")
    if start > min(sample):
        log.info("%s: what stands above line %d was taken to be a title.", name, start + 1)
    return Layout(separator, None, width, start)


def _fit(lines: list[str], separator: str) -> tuple[int, ...]:
    """How many lines the separator cuts into the usual number of fields, and how many then look as numbers should."""
    rows = [_split(line, separator) for line in lines]
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0]
    tabbed = all("\t" in line.strip() for line in lines)
    if width < 2 or (separator == SPACES and (tabbed or not clues.spaced(rows[-1], width))):
        return (0,)
    numeric = [list(map(clues.is_number, row)) for row in rows]
    return count, sum(any(row[2:3]) for row in numeric), sum(width > 2 and all(row[1:]) for row in numeric)
