"""Columns with roles, from which a reader takes checked ids and numbers."""

import logging
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Ids
from fedsocial_common.data.records import Homes
from fedsocial_common.data.tables import columns, files, limits
from fedsocial_common.data.tables.cells import ABSENT, Cells, Connection, is_number, literal
from fedsocial_common.data.tables.schemas import Schema
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import counted, some
from fedsocial_common.settings.data import RowOptions

log = logging.getLogger("fedsocial")

# A path or `-`; a data frame or a sparse matrix; or, for a table of one or two columns, a Series, mapping or list.
Source = Any
Floats = NDArray[np.float64]

_NULLS = ("NULL", "\\N")  # as databases export them
IS_ABSENT = f"IN ({', '.join(map(literal, ABSENT))})"
# Such as 9.78044E+12, but not the 1.2000000e+01 that MATLAB and NumPy write for 12.
_ROUNDED = r"-?\d\.\d{1,5}[eE]\+\d\d+|-?\d\.\d+[eE]\+(1[6-9]|[2-9]\d)|-?inf"
_FAULTS_OF_IDS = {
    "contains(name, chr(0))": "holds lists or records. Give each value a row of its own.",
    r"regexp_matches(name, '[\r\n]')": "holds a line break, or a quotation mark that is not closed. Remove that.",
    f"regexp_full_match(name, '{_ROUNDED}')": "has lost digits as a float. Export ids as text.",
    f"length(name) > {limits.ID_LENGTH}": f"is longer than the limit of {limits.ID_LENGTH:,} characters. Shorten it.",
}


@dataclass
class Table:
    """The database's table `rows` has the source's rows in order: a text for each role, and the list `features`."""

    name: str
    source: Source
    schema: Schema
    database: Connection
    cells: Cells
    roles: columns.Roles
    features: list[str]
    notes: list[str] = field(default_factory=list)  # for the read-back

    def __len__(self) -> int:
        return int(self.fetch("count(*)")[0])

    def fetch(self, expression: str, rest: str = "FROM rows") -> NDArray[Any]:
        (column,) = self.database.execute(f"SELECT {expression} {rest}").fetchnumpy().values()
        return np.asarray(column)

    def text(self, expression: str, row: int) -> str:
        return str(self.fetch(expression, f"FROM rows WHERE rowid = {row}")[0])

    def where(self, row: int) -> str:
        return self.cells.where(int(self.text("line", row)))

    def refuse(self, wrong: NDArray[np.bool_], problem: Callable[[int], str]) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(f"{self.where(row)}: {problem(row)}")

    def heading(self, role: str) -> str:
        position = self.roles[role]
        return some([self.cells.header[position]]) if self.cells.header else f"column {position + 1}"

    def option(self, **changed: int | None) -> str:
        """The --columns that gives the table's roles, with some of them moved or dropped."""
        roles = {role: position for role, position in (self.roles | changed).items() if position is not None}
        return columns.as_option(roles, self.cells.width)

    def require_complete(self, roles: Sequence[str], options: RowOptions | None = None) -> None:
        """Every row needs a value for these roles. `options` may have the others skipped."""
        if options and options.missing is not None:
            # A marker such as 0 or -1 is also a good id.
            marker = literal(options.missing.strip())
            marked = [role for role in self.roles if role in ("rating", "strength", "label")]
            marked += [role for role in roles if not is_number(options.missing)]
            same = [f'"{role}" = {marker} OR number("{role}") = number({marker})' for role in marked]
            self._skip(" OR ".join(same) or "false", f"marked {options.missing}")
        lacking = " OR ".join(f"\"{role}\" = ''" for role in roles)
        if options and options.skip_incomplete:
            self._skip(lacking, "incomplete")
        elif len(found := self.fetch("rowid", f"FROM rows WHERE {lacking}")):
            role = next(role for role in roles if not self.text(f'"{role}"', found[0]))
            raise InputError(
                f"{self.where(found[0])}: the {role} is missing. In all, {len(found):,} of "
                f"{counted(len(self), 'row')} {'is' if len(found) == 1 else 'are'} incomplete. Fill them in, or "
                + ("go on without them by --skip-incomplete." if options else "remove them.")
            )

    def _skip(self, condition: str, reason: str) -> None:
        if count := int(self.fetch("count(*)", f"FROM rows WHERE {condition}")[0]):
            self.cells.skipped[reason] += count
            self.database.execute(f"CREATE OR REPLACE TABLE rows AS FROM rows WHERE ({condition}) IS NOT true")
            if not len(self):
                raise InputError(f"{self.name} has no rows but those that are {reason}. Check its columns.")

    def coded(self, expression: str, table: str = "rows") -> Ids:
        # DuckDB orders text by its UTF-8 bytes, which is the order of code points.
        self.database.execute(
            f"CREATE OR REPLACE TABLE names AS SELECT DISTINCT {expression} AS name FROM {table} ORDER BY 1"
        )
        # Nothing is deleted from either table, so a rowid is a position.
        query = (
            f"SELECT row, names.rowid::INTEGER FROM (SELECT rowid::INTEGER AS row, {expression} AS name FROM {table})"
        )
        rows, found = self.database.execute(f"{query} JOIN names USING (name)").fetchnumpy().values()
        codes = np.empty(len(rows), np.int64)
        codes[rows] = found
        return Ids(self.fetch("name", "FROM names"), codes)

    def ids(self, role: str) -> Ids:
        ids = self.coded(f'"{role}"')
        for condition, fault in _FAULTS_OF_IDS.items():
            if (faulty := self.fetch(condition, "FROM names")).any():
                raise InputError(f"{self.where(int(faulty[ids.codes].argmax()))}: the {role} {fault}")
        if self.schema.has_option and (marker := next((name for name in _NULLS if name in ids.names), None)):
            self.notes.append(f"The {role} {marker} is an id; if it means none, give --missing={shlex.quote(marker)}.")
        return ids

    def numbers(self, role: str, absent: float | None = None) -> Floats:
        """`absent` is the number of a row that has none."""
        otherwise = "'nan'" if absent is None else f"if(\"{role}\" {IS_ABSENT}, {absent}, 'nan'::DOUBLE)"
        values = self.fetch(f'coalesce(number("{role}"), {otherwise})')

        def problem(row: int) -> str:
            cell, fix = self.text(f'"{role}"', row), ""
            if self.schema.has_option and role not in self.schema.required:
                fix = f", or leave the column out by {self.option(**{role: None})}"
            elif self.schema.has_option:
                fix = f", skip such rows by --missing={shlex.quote(cell[:60])}, or name another column by --columns"
            return f"the {role} is {some([cell])}, which is not a plain number. Write it like 1234.5{fix}."

        self.refuse(~np.isfinite(values), problem)
        if role == "strength" and self.cells.decimal_comma and self.fetch(f"coalesce({all_thousands(role)}, false)")[0]:
            self.refuse(self.fetch(f"contains({role}, '.')"), problem)
        return values

    def homes(self, users: Ids, role: str | None = None) -> list[Homes]:
        """Where the rows' users live, if the source says so: by the folder of each row's file, or in a column."""
        if isinstance(self.source, files.Sites):
            clients = Ids.of(Path(name).parent.name for name, _ in self.cells.parts)
            part = np.searchsorted([before for _, before in self.cells.parts], self.fetch("line")) - 1
            return [Homes.of(users, Ids(clients.names, clients.codes[part]))]
        return [Homes.of(users, self.coded(role))] if role and role in self.roles else []

    def read_back(self, *findings: str, always: bool = True) -> None:
        """Say what was read. A list or a file of questions is worth that only if something in it was left out."""
        skipped = +self.cells.skipped
        if not (always or self.cells.form or self.cells.width > len(self.roles) or set(skipped) - {"empty"}):
            return
        taken = ", ".join(f"{role} = {self.heading(role)}" for role in sorted(self.roles, key=self.roles.__getitem__))
        unused = [name for k, name in enumerate(self.cells.header or []) if name and k not in self.roles.values()]
        first = f"Read {self.name}{f' ({self.cells.form})' if self.cells.form else ''}: {taken}"
        first += f"; not used: {some(unused, 6)}." if unused and not self.features else "."
        if skipped:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
            self.notes.append(f"{self.cells.unit.capitalize()}s skipped: {reasons}.")
        log.info("%s", "\n  ".join(filter(None, [first, " ".join(findings), " ".join(self.notes)])))


def all_thousands(column: str) -> str:
    """Whether every point in a column could part thousands, as it does in countries that separate by semicolons."""
    return rf"bool_and(regexp_full_match({column}, '-?[1-9]\d{{0,2}}\.\d{{3}}')) FILTER (contains({column}, '.'))"
