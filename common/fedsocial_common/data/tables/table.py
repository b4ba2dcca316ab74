"""Any source as checked columns: ids coded against a sorted vocabulary, and numbers."""

import glob
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import duckdb
import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Ids
from fedsocial_common.data.tables import columns, limits
from fedsocial_common.data.tables.columns import Schema
from fedsocial_common.data.tables.sources import Batches, Connection, from_frame, from_relation, from_text
from fedsocial_common.errors import FedsocialError, InputError

_NUMBERS = ("rating", "trust")
_MAY_BE_EMPTY = ("client", "name")


class Frame(Protocol):
    """A pandas or Polars data frame."""

    @property
    def columns(self) -> Any: ...


Source = str | Path | Frame


@dataclass(frozen=True)
class Table:
    """The rows in the source's order. `numbers` is [rows, number_names]."""

    name: str
    unit: str
    lines: NDArray[np.int32]
    ids: dict[str, Ids]
    number_names: list[str]
    numbers: NDArray[np.floating[Any]]

    def refuse(self, wrong: NDArray[np.bool_], problem: Callable[[int], str]) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(f"{self.name}, {self.unit} {self.lines[row]}: {problem(row)}")


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "The data frame"


def read(source: Source, schema: Schema, option: Sequence[str] | None = None) -> Table:
    name = name_of(source)
    try:
        with ExitStack() as stack:
            database = stack.enter_context(_connect(stack.enter_context(tempfile.TemporaryDirectory())))
            if isinstance(source, str | os.PathLike):
                path = Path(source).expanduser().absolute()
                file = stack.enter_context(path.open("rb"))
                if file.peek(5).startswith(b"PAR1\x15"):  # the magic word and the first byte of a page
                    relation = database.read_parquet(glob.escape(str(path)), hive_partitioning=False)
                    batches = from_relation(name, relation, schema)
                else:
                    batches = from_text(name, file, schema, named=option is not None)
            else:
                batches = from_frame(name, database, source, schema)
            return _load(name, database, batches, schema, option)
    except OSError as error:
        raise InputError(f"Can't read {name}: {error.strerror}. Give the path of a CSV or Parquet file.") from error
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # what DuckDB makes of Ctrl-C
            raise KeyboardInterrupt from None
        raise
    except duckdb.OutOfMemoryException as error:
        raise FedsocialError(f"There is too little memory or temporary disk space to read {name}.") from error
    except duckdb.Error as error:
        raise InputError(f"{name} can't be read as a table. Export it again. ({str(error).splitlines()[0]})") from error


def _connect(spill: str) -> Connection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "memory_limit": "1GB",
            "temp_directory": spill,
            "threads": min(4, os.cpu_count() or 1),
        }
    )
    return database.execute("SET enable_progress_bar = false")


def _load(name: str, database: Connection, batches: Batches, schema: Schema, option: Sequence[str] | None) -> Table:
    roles = columns.assign(name, schema, batches.header, batches.width, option)
    numbers = {role: roles.pop(role) for role in _NUMBERS if role in roles}
    if schema is columns.FEATURES:
        numbers = columns.feature_columns(name, batches.header, batches.width, roles["user"])
    max_rows = min(schema.max_rows, limits.FEATURE_VALUES // max(len(numbers), 1))
    kind = np.float32 if schema is columns.FEATURES else np.float64
    lines = [np.empty(0, np.int32)]
    values: list[NDArray[Any]] = [np.empty(0, kind)]
    id_columns = ", ".join(f'"{role}"' for role in roles)
    database.execute(f"""CREATE TABLE ids ({", ".join(f'"{role}" VARCHAR' for role in roles)})""")
    for query, parameters in batches.select(roles, list(numbers.values())):
        database.execute(f"CREATE OR REPLACE TABLE batch AS {query}", parameters)
        lines.append(_column(database, "SELECT line::INTEGER FROM batch"))
        limits.check_rows(name, sum(map(len, lines)), max_rows)
        problems = list(_id_problems(database, list(roles), batches.width))
        if numbers:
            values.append(_numbers(database, batches.decimal_comma, kind))
            problems += _number_problems(database, values[-1], lines[-1], list(numbers), schema)
        if problems:
            line, problem = min(problems, key=lambda found: found[0])
            raise InputError(f"{name}, {batches.unit} {line}: {problem}")
        database.execute(f"INSERT INTO ids SELECT {id_columns} FROM batch; DROP TABLE batch")
    count = sum(map(len, lines))
    if not count and not (schema is columns.LINKS and batches.header == ["user", "friend", "client"]):
        raise InputError(f"{name} has no rows. Check that it is the right file, and that its export finished.")
    ids = {role: _coded(database, role) if count else Ids.of([]) for role in roles}
    stacked = np.concatenate(values).reshape(count, len(numbers))
    return Table(name, batches.unit, np.concatenate(lines), ids, list(numbers), stacked)


def _column(database: Connection, query: str) -> NDArray[Any]:
    (column,) = database.execute(query).fetchnumpy().values()
    return np.asarray(column)


def _id_problems(database: Connection, roles: list[str], width: int) -> Iterator[tuple[int, str]]:
    checks = {
        "ragged": f"the row doesn't have {width} field{'s' * (width > 1)} as the others do. "
        "Complete or remove it, and put a field that holds the separator in double quotes."
    }
    for role in roles:
        if role not in _MAY_BE_EMPTY:
            checks[f"\"{role}\" = ''"] = f"the {role} is missing. Fill it in, or remove the row."
        if role != "name":
            checks[f'contains("{role}", chr(13)) OR contains("{role}", chr(10))'] = (
                f"the {role} holds a line break, or a quotation mark that is not closed. Remove that."
            )
        checks[f'"{role}" IS NULL'] = f"the {role} is a float so large that it has lost digits. Load ids as text."
        checks[f'length("{role}") > {limits.ID_LENGTH}'] = (
            f"the {role} is longer than the limit of {limits.ID_LENGTH:,} characters. Use a shorter one."
        )
    firsts = ", ".join(f"min(CASE WHEN {wrong} THEN line END)" for wrong in checks)
    (lines,) = database.execute(f"SELECT {firsts} FROM batch").fetchall()
    return itertools.compress(zip(lines, checks.values(), strict=True), lines)


def _numbers(database: Connection, decimal_comma: bool, kind: type[np.floating[Any]]) -> NDArray[Any]:
    """The batch's numbers, row by row, with NaN for what isn't one. Only beside semicolons is 1,234 surely decimal."""
    ambiguous = "false" if decimal_comma else r"regexp_full_match(text, '[ \x22+-]*[1-9]\d{0,2},\d{3}[ \x22]*')"
    sql_type = "FLOAT" if kind is np.float32 else "DOUBLE"
    return _column(
        database,
        f"""SELECT coalesce(try_cast(text AS {sql_type}), CASE
                WHEN lower(trim(text)) IN ('true', 'false') THEN (lower(trim(text)) = 'true')::{sql_type}
                WHEN NOT {ambiguous} THEN try_cast(replace(trim(text, ' "'), ',', '.') AS {sql_type})
                END, 'nan'::{sql_type})
            FROM (SELECT unnest(numbers) AS text FROM batch)""",
    )


def _number_problems(
    database: Connection, values: NDArray[Any], lines: NDArray[np.int32], names: list[str], schema: Schema
) -> Iterator[tuple[int, str]]:
    finite = np.isfinite(values)
    if not finite.all():
        row, column = divmod(int(finite.argmin()), len(names))
        ((text,),) = database.execute(f"SELECT numbers[{column + 1}] FROM batch WHERE line = {lines[row]}").fetchall()
        what = f"feature {names[column]!r}" if schema is columns.FEATURES else names[column]
        if not (text or "").strip(' "'):
            yield int(lines[row]), f"the {what} is missing. Fill it in, or remove the row."
        else:
            other = "remove the column" if schema is columns.FEATURES else f"check the columns. {schema.advice[:-1]}"
            fix = f"Write it like 1234.5, or {other}."
            yield int(lines[row]), f"the {what} is {text[:60]!r}, which is not a plain number. {fix}"


def _coded(database: Connection, role: str) -> Ids:
    # DuckDB orders text by its UTF-8 bytes, which is the order of code points.
    database.execute(f'CREATE OR REPLACE TABLE names AS SELECT DISTINCT "{role}" AS name FROM ids ORDER BY 1')
    # Nothing is deleted from either table, so a rowid is a position.
    query = f'SELECT ids.rowid::INTEGER, names.rowid::INTEGER AS code FROM ids JOIN names ON ids."{role}" = names.name'
    rows, found = database.execute(query).fetchnumpy().values()
    codes = np.empty(len(rows), np.int64)
    codes[rows] = found
    return Ids(_column(database, "SELECT name FROM names"), codes)
