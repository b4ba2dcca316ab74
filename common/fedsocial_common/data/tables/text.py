"""Text files, parsed by DuckDB's CSV reader.

That reader counts records and not lines, stops at mixed line ends, keeps the spaces around a field, and cuts a line at
any `#`. So it is given a copy in UTF-8 that has only the rows, unpadded, each with its line's number as a first column.
"""

import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from fedsocial_common.data.tables import limits
from fedsocial_common.data.tables.cells import NUMBER, Cells, Connection, is_number, literal, path_literal
from fedsocial_common.data.tables.files import File, new_path
from fedsocial_common.data.tables.layout import COMMENT, DECORATION, EMPTY, SPACES, WHOLE_LINE, Layout, sniff, split
from fedsocial_common.data.tables.schemas import RATINGS, Schema
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.phrases import counted

BLOCK = 1_000_000
NOT_TEXT = "is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8, or as Parquet."
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_RAGGED = (
    "the row doesn't have {} as the others do. "
    "Complete or remove it, and put a field that holds the separator in double quotes."
)
_UNCLOSED = "a quotation mark is never closed, or is closed in the middle of a field. Close it, or remove it."
_SWALLOWING = "a quotation mark opens here, and the rows below would become part of its field. Close it, or remove it."


def encoding_of(file: File) -> str:
    """Judged up to the first line that isn't ASCII, so that a later one in another encoding is refused, not garbled."""
    import chardet

    with file.open() as stream:
        blocks = itertools.islice(iter(lambda: stream.read(BLOCK), b""), limits.COPIED_BYTES // BLOCK)
        block = next((block for block in blocks if b"\0" in block or not block.isascii()), b"") + stream.read(1000)
    sample = re.findall(rb"[\0-\x7f]*.*\n?", block)[0]
    found = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=len(sample) + 1, compat_names=False)
    return found["encoding"] or "utf-8"  # None is for control characters, which ids may hold


def from_text(
    files: list[File], database: Connection, schema: Schema, option: Sequence[str] | None, scratch: ExitStack
) -> Cells:
    """The files must have the same columns. Their lines are numbered on from one to the next."""
    encodings, layouts, parts, lines = [encoding_of(file) for file in files], [], [], 0
    for file, encoding in zip(files, encodings, strict=True):  # this quick pass refuses what is past a limit
        blocks = _blocks(file, encoding)
        head, count = next(blocks, ("", 0))
        layouts.append(sniff(file.name, head, schema, option, is_sheet=file.is_sheet))
        for _, count in blocks:
            limits.check(file.name, lines + count - len(layouts), schema.max_rows)
        parts.append((file.name, lines))
        lines += count
        if len({(each.separator, each.width, str(each.header)) for each in (layouts[0], layouts[-1])}) > 1:
            raise InputError(f"{file.name} doesn't have the columns of {files[0].name}. Write all files alike.")
    layout = layouts[0]
    if layout.lists and schema is RATINGS:
        raise InputError(f"{files[0].name} has a user and their items on each line. For those, give --task ranking.")

    def load(select: str) -> None:
        path, escapes = new_path(scratch), set()
        with path.open("w", encoding="utf-8", newline="") as copy:
            for file, encoding, own, (_, before) in zip(files, encodings, layouts, parts, strict=True):
                for rows in _numbered(_blocks(file, encoding), own, before, cells.skipped):
                    copy.write(rows)
                    if '"' in rows and not layout.lists:
                        escapes |= {'"', "\\"} if '\\"' in rows else {'"'}
        # Spark and MySQL escape a quotation mark by a backslash. And many exports quote nothing, so that it is a
        # character like any other, as in 12" or "Weird Al".
        scans = (_scan(database, path, layout, select, escape, bool(escapes)) for escape in [*sorted(escapes), ""])
        if (problem := next(scans)) and all(scans):
            raise InputError(f"{cells.where(problem[0])}: {problem[1]}")
        path.unlink()
        count = "count(DISTINCT line)" if layout.lists else "count(*)"
        ((read, inside),) = database.execute(f"SELECT {count}, coalesce(sum(breaks), 0) FROM rows").fetchall()
        cells.skipped["inside quoted fields"] += inside
        if lost := lines - read - cells.skipped.total() - sum(own.header_line is not None for own in layouts):
            raise FedsocialError(f"{lost:,} lines of {files[0].name} are unaccounted for. Save it as Parquet.")

    forms = {"in Windows-1252": "cp1252" in encodings, "a user and then their list on each line": layout.lists}
    form = ", ".join(form for form, applies in forms.items() if applies)
    unit = "row" if files[0].is_sheet else "line"
    cells = Cells(layout.header, layout.width, list(layout.sample), load, parts, unit, layout.separator == ";", form)
    return cells


def _blocks(file: File, encoding: str) -> Iterator[tuple[str, int]]:
    """Whole lines, about a megabyte at a time, each of which ends in a line feed; and how many there were so far."""
    # No Western word has four accented letters in a row: that is another alphabet's code page.
    lines, no_text = 0, "[\0\udc80-\udcff]" + "|[À-ÿ]{4}" * (encoding == "cp1252")
    with io.TextIOWrapper(file.open(), encoding, errors="surrogateescape") as text:
        while block := text.read(min(BLOCK, limits.LINE_LENGTH)):
            block += text.readline(limits.LINE_LENGTH + 1)
            block += "" if block.endswith("\n") else "\n"
            if wrong := ("\0" in block or not block.isascii()) and re.search(no_text, block):
                raise InputError(f"{file.name}, line {lines + block.count(chr(10), 0, wrong.start()) + 1} {NOT_TEXT}")
            lines += block.count("\n")
            if len(block) - block.rfind("\n", 0, -1) - 2 > limits.LINE_LENGTH:
                raise InputError(
                    f"{file.name}, line {lines} is longer than the limit of {limits.LINE_LENGTH:,} characters. "
                    "The file should have one row a line."
                )
            yield block, lines


def _numbered(blocks: Iterator[tuple[str, int]], layout: Layout, before: int, skipped: Counter[str]) -> Iterator[str]:
    """Each block's rows, each with its number. The other lines are counted in `skipped`."""
    header = re.escape((layout.header_line or "\0").lstrip("\ufeff"))
    no_row = re.compile(rf"\n(?:(\ufeff?{header})|(?=\W)(?:({EMPTY})|({DECORATION})|([#%].*)))(?=\n)")
    row_like, separator, done = re.compile(_row_pattern(layout, any_id=True)), layout.separator, 0

    def blanked(found: re.Match[str]) -> str:
        line = found[0][1:]
        if found[4] and (line.count('"') % 2 or (row_like.fullmatch(line) and not re.fullmatch(COMMENT, line))):
            return found[0]  # an id such as #tag, or the end of a quoted field
        skipped[("repeating the header", "empty", "of decoration", "of comment")[(found.lastindex or 1) - 1]] += 1
        return "\n"

    skipped["above the table"] += layout.start - (layout.header_line is not None)
    for block, count in blocks:
        above = min(max(layout.start - done, 0), count - done)
        block, blanks = no_row.subn(blanked, "\n" + block.split("\n", above)[-1])
        numbers, done = range(before + done + above + 1, before + count + 1), count
        if layout.lists:
            lines = zip(numbers, block.split("\n")[1:-1], strict=True)
            lists = [(number, split(line, separator)) for number, line in lines if line]
            skipped["with a user and no list"] += sum(len(ids) < 2 for _, ids in lists)
            yield "".join(f"{n}{WHOLE_LINE}{ids[0]}{WHOLE_LINE}{other}\n" for n, ids in lists for other in ids[1:])
        else:  # one format for the whole block is several times quicker than one for each line
            rows = _unpadded(block, separator)[:-1].replace("%", "%%").replace("\n", f"\n%d{separator}")
            rows = rows % tuple(numbers) + "\n"
            yield (re.sub(rf"\n\d+{re.escape(separator)}(?=\n)", "", rows) if blanks else rows)[1:]


def _unpadded(block: str, separator: str) -> str:
    """Without the spaces around fields. Those inside quotation marks stay."""
    padding = ("  ", "\t") if separator == SPACES else (f" {separator}", f"{separator} ")
    if not (" " in block or "\t" in block) or not any(pad in block for pad in (*padding, " \n", "\n ")):
        return block
    edge = f"[^ \t\n{separator[0]}]"
    pieces = re.split(f'("(?<!{edge}")(?:[^"\n]++|""|(?<=\\\\)")*"(?!{edge}))', block)
    bare = "\0".join(pieces[::2])
    if separator == SPACES:
        bare = " ".join(filter(None, bare.replace("\t", " ").split(" ")))
    for cut in (separator, "\n"):
        bare = cut.join([field.strip(" ") for field in bare.split(cut)])
    pieces[::2] = bare.split("\0")
    return "".join(pieces)


def _row_pattern(layout: Layout, *, any_id: bool = False) -> str:
    """What the first rows look like: each column holds numbers, single words, or anything. For Python and DuckDB."""
    if layout.lists:
        return r"\S*\d.*"
    rows, fields = [row for row in layout.sample if len(row) == layout.width], []
    cut = {SPACES: r"[ \t]+", "|": r" *\| *"}.get(layout.separator, f" *{layout.separator} *")
    inside = "[^\n]" if layout.separator == "::" else f"[^\n{layout.separator}]"
    for position in range(min(layout.width, 10)):
        column = [row[position] for row in rows]
        if column and all(map(is_number, column)) and not (any_id and position == 0):
            fields.append(f'"?{NUMBER}"?')
        else:
            words = column and all(cell and " " not in cell for cell in column) and not any_id
            fields.append(f"{inside[:-1]} ]+" if words else f"{inside}*")
    return cut.join(fields) + (f"{cut}.*" if layout.width > 10 else f"(?:{cut})*")


def _scan(
    database: Connection, path: Path, layout: Layout, select: str, escape: str, has_quotes: bool
) -> tuple[int, str] | None:
    """Make the table `rows`, in which `breaks` counts the lines inside quoted fields; or give a line and its fault.

    With no `escape`, nothing is quoted.
    """
    import duckdb

    separator = WHOLE_LINE if layout.lists else layout.separator
    names, numbered = [f"c{position}" for position in range(layout.width)], rf"\d+{re.escape(separator)}"
    columns = {"line": "INTEGER"} | dict.fromkeys(names, "VARCHAR")
    quote, text, whole = "", "{}", "''"
    if escape:
        quote, whole = '"', f"concat_ws({literal(separator)}, line, {', '.join(names)})"
        text = f"if(breaks > 0, regexp_replace({{0}}, chr(10) || {literal(numbered)}, chr(10), 'g'), {{0}})"
    elif has_quotes:  # a line break marks the field whose quotation mark isn't closed, which no id may be
        text = """CASE WHEN regexp_full_match({0}, '"([^"]|"")*"') THEN replace({0}[2:-2], '""', '"')
            WHEN regexp_full_match({0}, '"[^"]*("[^"]*"[^"]*)*') THEN {0} || chr(10) ELSE {0} END"""
    try:
        # `store_rejects` would go on to the end, which is slow and takes gigabytes where most lines are wrong.
        database.execute(f"""
            CREATE OR REPLACE TABLE rows AS SELECT line, {select}, breaks{", whole" * bool(quote)} FROM (
                SELECT line, {", ".join(f"coalesce({text.format(name)}, '') AS {name}" for name in names)}, breaks,
                    if(breaks > 0, whole, NULL) AS whole
                FROM (
                    SELECT *, {whole} AS whole,
                        if(contains(whole, chr(10)), len(string_split(whole, chr(10))) - 1, 0)::INTEGER AS breaks
                    FROM read_csv(
                        {path_literal(path)}, columns = {columns},
                        delim = {literal(separator)}, quote = '{quote}', escape = '{escape}', header = false,
                        auto_detect = false, hive_partitioning = false, max_line_size = {5 * limits.LINE_LENGTH})))""")
    except duckdb.InvalidInputException as error:
        if not (found := re.search(r"CSV Error on Line: (\d+)\s+(?:Original Line: \s*(\d+))?", str(error))):
            raise
        with path.open(encoding="utf-8", newline="\n") as copy:  # DuckDB doesn't always quote the line
            wrong = found[2] or next(itertools.islice(copy, int(found[1]) - 1, None)).partition(separator)[0]
        is_ragged = "\nExpected Number of Columns" in str(error)
        return int(wrong), _RAGGED.format(counted(layout.width, "field")) if is_ragged else _UNCLOSED
    if not quote:
        return None
    # A stray quotation mark can pair with a later one, and so turn the rows between them into one field.
    row_like = literal(numbered + _row_pattern(layout))
    like_rows = f"list_filter(string_split(whole, chr(10)), lambda text: regexp_full_match(text, {row_like}))"
    ((line,),) = database.execute(f"SELECT min(line) FROM rows WHERE 2 * len({like_rows}) > breaks + 1").fetchall()
    return None if line is None else (line, _SWALLOWING)
