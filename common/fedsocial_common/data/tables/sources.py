"""Text files, Parquet files and data frames, each as queries that give the same columns."""

import io
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from fedsocial_common.data.tables import layout, limits, text
from fedsocial_common.data.tables.columns import Schema
from fedsocial_common.errors import InputError

Connection = duckdb.DuckDBPyConnection
Queries = Iterator[tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class Batches:
    """`select` takes the positions of the ids, by role, and of the numbers. It yields queries with their parameters.

    Each gives `line`, `ragged`, a text column for each role, and `numbers`, a list of texts.
    """

    header: list[str] | None
    width: int
    unit: str
    decimal_comma: bool
    select: Callable[[Mapping[str, int], Sequence[int]], Queries]


def from_text(name: str, file: io.BufferedReader, schema: Schema, *, named: bool) -> Batches:
    blocks = text.blocks(name, file, schema.max_rows)
    head = next(blocks, "")
    found = layout.sniff(name, head, schema, named=named)

    def select(ids: Mapping[str, int], numbers: Sequence[int]) -> Queries:
        values = ", ".join(f'{text.value_sql(f"fields[{position + 1}]")} AS "{role}"' for role, position in ids.items())
        query = f"""
            SELECT line, {values}, list_select(fields, {[position + 1 for position in numbers]}::INTEGER[]) AS numbers,
                CASE WHEN len(fields) <= {found.width} THEN len(fields) < {found.width}
                    ELSE trim(array_to_string(fields[{found.width + 1}:], ''), ' "') != '' END AS ragged
            FROM ({text.fields_sql(found.separator)})"""
        for done, block in text.records(name, itertools.chain([head], blocks), found.separator, found.start):
            yield query, {"block": block, "done": done, "header": found.header_line or ""}

    return Batches(found.header, found.width, "line", found.separator == ";", select)


def from_frame(name: str, database: Connection, frame: Any, schema: Schema) -> Batches:
    if not hasattr(frame, "columns"):
        raise InputError(f"A table must be a path or a pandas or Polars data frame, not {type(frame).__name__}.")
    if any(level not in (None, *frame.columns) for level in getattr(getattr(frame, "index", None), "names", [])):
        frame = frame.reset_index()  # DuckDB doesn't see pandas' index, which may hold the users
    database.register("frame", frame)
    return from_relation(name, database.table("frame"), schema, [str(column) for column in frame.columns])


def from_relation(
    name: str, relation: duckdb.DuckDBPyRelation, schema: Schema, header: list[str] | None = None
) -> Batches:
    header = header or relation.columns
    types = [str(kind) for kind in relation.types]
    limits.check_rows(name, relation.shape[0], schema.max_rows)
    relation.create_view("source")

    def select(ids: Mapping[str, int], numbers: Sequence[int]) -> Queries:
        values = ", ".join(f'{_id_sql(position, types[position])} AS "{role}"' for role, position in ids.items())
        texts = ", ".join(f"#{position + 1}::VARCHAR" for position in numbers)
        rest = f"[{texts}]::VARCHAR[] AS numbers, false AS ragged"
        yield f"SELECT row_number() OVER () AS line, {values}, {rest} FROM source", {}

    positions = range(len(header))
    unnamed = header in ([str(k) for k in positions], [f"column_{k}" for k in positions])
    return Batches(None if unnamed else header, len(header), "row", False, select)


def _id_sql(position: int, kind: str) -> str:
    """An id as a file would have it, "" if it is missing, and NULL if it is a float that has lost digits."""
    column = f"#{position + 1}"
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
        raise InputError(f"Column {position + 1} holds lists or records. Give each value a row of its own.")
    if kind not in ("FLOAT", "DOUBLE"):
        return f"coalesce({column}::VARCHAR, '')"
    return f"""CASE WHEN {column} IS NULL OR isnan({column}) THEN ''
        WHEN abs({column}) >= {2**24 if kind == "FLOAT" else 2**53} THEN NULL
        WHEN {column} = trunc({column}) THEN {column}::BIGINT::VARCHAR ELSE {column}::VARCHAR END"""
