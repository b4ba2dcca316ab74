"""A text file as blocks of whole records, and the SQL that cuts a record into fields.

DuckDB's own CSV scanner can't tell a quoted field from a bare one, take a run of spaces as one separator, or give a
row's line. So it is handed lines, and cuts them itself.
"""

import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from fedsocial_common.data.tables import limits
from fedsocial_common.errors import InputError

BLOCK = 4_000_000
SPACES = " "  # any run of spaces and tabs
WHOLE_LINE = "\n"
BREAK = "\r"  # stands for a line break inside a field; Python has turned every real one into \n
QUOTED = '"[^"]*(?:""[^"]*)*"'


def field_pattern(separator: str) -> str:
    """A field and the separator after it, for Python and DuckDB alike."""
    if separator == SPACES:
        return f"({QUOTED}|[^ \t]+)[ \t]"
    return f"( *{QUOTED} *|.*?){separator.replace('|', '[|]')}"


def blocks(name: str, file: io.BufferedReader, max_rows: int) -> Iterator[str]:
    """Whole lines of a file that may be gzipped, a few megabytes at a time."""
    zipped = file.peek(2).startswith(b"\x1f\x8b")
    not_text = f"{name} is not UTF-8 text. Save it as CSV in UTF-8 (in a spreadsheet: CSV UTF-8), or as Parquet."
    try:
        with io.TextIOWrapper(gzip.GzipFile(fileobj=file) if zipped else file, encoding="utf-8-sig") as text:
            if file.seekable():  # a quick first pass refuses a file that is past a limit before any work is done
                for _ in _checked(name, text, max_rows):
                    pass
                text.seek(0)
            for block in _checked(name, text, max_rows):
                if "\0" in block:
                    raise InputError(not_text)
                yield block
    except UnicodeDecodeError:
        raise InputError(not_text) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{name} is a damaged or incomplete gzip file. Copy or export it again.") from None


def _checked(name: str, text: IO[str], max_rows: int) -> Iterator[str]:
    lines = 0
    while block := text.read(BLOCK):
        block = (block + text.readline(limits.LINE_LENGTH + 1)).removesuffix("\n") + "\n"
        start = 0
        while start < len(block):
            end = block.rfind("\n", start, start + limits.LINE_LENGTH + 1)
            if end < 0:
                raise InputError(
                    f"{name}, line {lines + block.count(WHOLE_LINE, 0, start) + 1} is longer than the limit of "
                    f"{limits.LINE_LENGTH:,} characters. The file should have one row a line."
                )
            start = end + 1
        lines += block.count("\n")
        limits.check_rows(name, lines - 1, max_rows)
        yield block


def records(name: str, blocks: Iterable[str], separator: str, start: int) -> Iterator[tuple[int, str]]:
    """The blocks after `start` lines, each with the number of lines before it, and with each record on one line."""
    edge, padding = ("[ \t]", "") if separator == SPACES else (re.escape(separator), " *+")
    quoted = re.compile(rf'(?:^|(?<={edge})){padding}"(?:[^"]++|"")*+(?:"(?= *(?:{edge}|$))|\Z)', re.MULTILINE)
    done, unfinished = 0, ""
    for block in blocks:
        while done < start and block:
            block, done = block.partition("\n")[2], done + 1
        block, unfinished = unfinished + block, ""
        if '"' in block and "\n" in "".join(block.split('"')[1::2]):
            block = quoted.sub(lambda field: field[0].replace("\n", BREAK), block)
            end = block.rfind("\n") + 1
            block, unfinished = block[:end], block[end:].replace(BREAK, "\n")
            # Empty lines take the place of those that were joined, so that later rows keep their numbers.
            block = re.sub(f"(?m)^.*{BREAK}.*", lambda record: record[0] + "\n" * record[0].count(BREAK), block)
        yield done, block
        done += block.count("\n")
        if len(unfinished) > limits.LINE_LENGTH:
            break
    if unfinished:
        raise InputError(f"{name}, line {done + 1}: a quotation mark is never closed. Close it, or remove it.")


def fields_sql(separator: str) -> str:
    """A query for the `line` and `fields` of each row of $block, but for empty rows and repeats of the $header."""
    irregular = "contains(text, '\"')"
    if separator == SPACES:
        irregular += " OR contains(text, '  ') OR contains(text, '\t') OR prefix(text, ' ')"
    empty = f"""([ \t]*("")?[ \t]*{separator.replace("|", "[|]")})*"""
    return f"""
        SELECT line + $done AS line, CASE
            WHEN {irregular} THEN regexp_extract_all(text || '{separator}', '{field_pattern(separator)}', 1)
            ELSE string_split(text, '{separator}') END AS fields
        FROM (SELECT unnest(lines) AS text, generate_subscripts(lines, 1) AS line
              FROM (SELECT string_split($block, '\n') AS lines))
        WHERE ltrim(text, '\ufeff') != $header AND NOT regexp_full_match(text || '{separator}', '{empty}')"""


def value_sql(field: str) -> str:
    """What a field says. A quotation mark that is never closed leaves a BREAK in it, like one closed too late."""
    bare = f"trim({field}, ' ')"
    return f"""CASE
        WHEN NOT (prefix({field}, '"') OR prefix({field}, ' ') OR suffix({field}, ' ')) THEN {field}
        WHEN regexp_full_match({bare}, '{QUOTED}') THEN replace({bare}[2:-2], '""', '"')
        WHEN regexp_full_match({bare}, '"[^"]*("[^"]*"[^"]*)*') THEN {bare} || '{BREAK}'
        ELSE {bare} END"""
