"""Which column plays which role. Where that isn't sure, the refusal gives an option that can be pasted."""

import itertools
import re
from collections.abc import Iterator, Sequence

from fedsocial_common.data.tables import schemas
from fedsocial_common.data.tables.cells import ABSENT, SAMPLE, Cells, is_number
from fedsocial_common.data.tables.schemas import Schema, candidates, plain
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import counted, some

Roles = dict[str, int]

_MATRIX_WIDTH = 10  # fewer columns of numbers are as likely to be details of one rating
_SMALL_NUMBER = r"-?(\d\d?|100)([.,]\d+)?"
_DATE = r"(19|20)\d\d-[01]\d-[0-3]\d([ T]\d\d:.*)?"
_SURELY_TIME = _DATE + r"|1\d{9}(\d{3})?"
_PERHAPS_TIME = r"\d{8,}(\.\d+)?|.*\d[-/: ].*\d.*"
_INDEX = ("unnamed0", "index", "indexlevel0", "id")


def assign(name: str, schema: Schema, cells: Cells, option: Sequence[str] | None) -> Roles:
    """The position of each role that the table has. `option` is --columns, which outranks the header."""
    header = option or cells.header
    if not header:
        return _by_position(name, schema, cells)
    found = {role: _rivals(header, role, aliases) for role, aliases in schema.roles.items()}
    if schema.has_features and not header[0]:  # pandas and R write the index with no name
        found = {role: positions or [0] for role, positions in found.items()}
    if len(found.get("time", [])) > 1 and not option:  # no time is needed, so none is guessed
        del found["time"]
    if option and (unknown := [column for column in option if column.strip() != "_" and not schemas.is_known(column)]):
        problem = f"--columns has the unknown name {unknown[0]!r}."
    elif len(header) != cells.width:
        problem = f"--columns names {len(header)} columns, but {name} has {cells.width}."
    elif role := next((role for role, positions in found.items() if len(positions) > 1), None):
        problem = f"{name} has more than one {role} column: {some([header[k] for k in found[role]], 20)}."
    elif role := next((role for role in schema.required if not found[role]), None):
        problem = f"{name} has no {role} column. Its columns are {some(header, 20)}."
    else:
        return {role: positions[0] for role, positions in found.items() if positions}
    if len(header) != cells.width:
        found = {role: _rivals(cells.header or [], role, aliases) for role, aliases in schema.roles.items()}
    raise _refusal(problem, name, schema, cells, found)


def as_option(roles: Roles, width: int) -> str:
    """The --columns that gives these roles."""
    role_at = {position: role for role, position in roles.items()}
    return "--columns " + ",".join(role_at.get(position, "_") for position in range(width))


def features_of(name: str, cells: Cells, key: int) -> Roles:
    """The position of each feature, sorted by name: all columns but the ids and a row's index."""
    found: Roles = {}
    for position, column in enumerate(cells.header or map(str, range(cells.width))):
        if position == key or plain(column) in _INDEX or (position, column) == (0, ""):
            continue
        if column in found:
            raise InputError(f"{name} has two columns named {column!r}. Rename one.")
        found[column] = position
    if not found:
        raise InputError(f"{name} has no features. It needs a column of ids, then a column for each feature.")
    return dict(sorted(found.items()))


def _rivals(header: Sequence[str], role: str, aliases: schemas.Aliases) -> list[int]:
    """`track_id` outranks `track`, but not `artist`; and a title outranks no column that may hold ids."""
    found, names = candidates(header, aliases), [plain(name) for name in header]
    if aliases is not schemas.ITEM or len(found) != 1 or names[found[0]].startswith(role):
        return found
    if candidates(header, schemas.TITLE) == found:
        others = r"(?!user|customer|member|visitor|reviewer|account|person|profile|node|uid)\w+(id|code|key)"
    else:
        things = [thing for thing in schemas.THINGS.split() if not names[found[0]].startswith(thing)]
        others = f"({'|'.join(things)})(id)?"
    return sorted({*found, *(position for position, name in enumerate(names) if re.fullmatch(others, name))})


def _by_position(name: str, schema: Schema, cells: Cells) -> Roles:
    order, width = schema.order, cells.width
    if width < len(schema.required) or (width > len(order) and not schema.more_columns):
        problem = f"{name} has no header and {counted(width, 'column')}, where {', '.join(order)} would be"
        raise _refusal(f"{problem} expected.", name, schema, cells, {})
    third, fourth = cells.column(2), cells.column(3)
    if width == 4 and "time" in order and len(cells.sample) > 3 and _all_match(fourth, _SMALL_NUMBER):
        doubt = "its first column seems to count the rows" if _counts_rows(cells) else "its last column holds no times"
        if schema.optional or _counts_rows(cells):
            raise _refusal(f"{name} has no header, and {doubt}.", name, schema, cells, {})
    if schema.is_pairs and width > 2 and any(_all_match(cells.column(k), _DATE) for k in (0, 1)):
        raise _refusal(f"{name} has no header, and dates where ids would be.", name, schema, cells, {})
    if "strength" in schema.roles and _all_match(third, _PERHAPS_TIME if width == 3 else _DATE):
        order = ("user", "item", "time")
    elif "strength" in schema.roles and 2 * sum(map(_is_value, third)) < len(third):  # words, such as tags
        order = ("user", "item", "", "time" * _all_match(fourth, _SURELY_TIME))
    return {role: position for position, role in enumerate(order[:width]) if role in schema.roles}


def _refusal(problem: str, name: str, schema: Schema, cells: Cells, found: dict[str, list[int]]) -> InputError:
    if schema.is_pairs and _all_match([" ".join(row) for row in cells.sample], r"\S+(\s\d+:[\d.]+)+"):
        return InputError(f"{name} looks like a sparse matrix in LIBSVM's format. Write it with one row for each pair.")
    body = [cell for row in cells.sample for cell in row[1:] if cell not in (*ABSENT, "?", "-")]
    if schema.is_pairs and not found.get(schema.order[1]) and cells.width > 4 and all(map(is_number, body)):
        shape = f"with a column for each {schema.order[1]}. Write it with one row for each pair: "
        shape += f"{', '.join(schema.order[:3])}."
        could_be_lists = cells.unit == "line" and all(len(set(row[1:])) == len(row[1:]) for row in cells.sample)
        if "strength" in schema.roles and not cells.header and could_be_lists:
            shape += " If each line is a user and then their items, give --columns user,items."
        if cells.width >= _MATRIX_WIDTH:
            return InputError(f"{name} looks like a matrix, {shape}")
        problem += f" It can't be read if it is a matrix, {shape}"
    if not schema.has_option:
        return InputError(f"{problem} Give it a header that names {' and '.join(schema.required)}.")
    if schema is schemas.RATINGS and not found.get("rating") and (cells.width == 2 or found.get("item")):
        problem += " For plays, clicks or purchases, give --task ranking."
    if options := [as_option(roles, cells.width) for roles in itertools.islice(_guesses(schema, cells, found), 3)]:
        return InputError(
            f"{problem} To name the columns in order, with _ for one to skip, give for instance {' or '.join(options)} "
            f"(the names are {', '.join(schema.roles)})."
        )
    return InputError(f"{problem} It needs a column for each of {', '.join(schema.required)}.")


def _guesses(schema: Schema, cells: Cells, found: dict[str, list[int]]) -> Iterator[Roles]:
    """Each choice among the rivals. Ids that no column is named for take the likeliest free ones, and a rating any."""
    named = {role: positions for role, positions in found.items() if positions}
    timed = [k for k in range(cells.width) if _all_match(cells.column(k), _SURELY_TIME)]
    if "time" in schema.roles and len(timed) == 1 and timed not in named.values():
        named.setdefault("time", timed)
    for choice in itertools.product(*named.values()):
        roles = dict(zip(named, choice, strict=True))
        free = [k for k in range(_counts_rows(cells), cells.width) if k not in map(roles.get, schema.required)]
        for role in (role for role in schema.required if role not in roles and role != "rating"):
            if not free:
                return
            taken = min(free, key=lambda k: (k in choice, *_unlikeness(cells, k, schema.required[role])))
            roles = {other: k for other, k in roles.items() if k != taken} | {role: taken}
            free.remove(taken)
        unnamed = [k for k in free if k not in roles.values() and not any(k in each for each in named.values())]
        may_rate = "rating" in schema.roles and "rating" not in roles
        rated = [k for k in unnamed if may_rate and _could_be_ratings(cells.column(k))]
        yield from (roles | {"rating": k} for k in rated)
        if not rated and roles.keys() >= schema.required.keys():
            yield roles


def _unlikeness(cells: Cells, position: int, aliases: schemas.Aliases) -> tuple[bool, bool]:
    """Ids are no fractions, and their heading may hold a known name, as `review_profilename` does."""
    heading = plain(cells.header[position]) if cells.header else ""
    is_hinted = any(name in heading for tier in aliases for name in tier if len(name) > 3)
    return _all_match(cells.column(position), r"-?\d+[.,]\d*[1-9]\d*"), not is_hinted


def _could_be_ratings(column: list[str]) -> bool:
    """Small numbers, which don't just stay or rise as those of categories, invoices or sessions do."""
    rising = len(column) >= SAMPLE and column == sorted(column, key=lambda cell: cell.zfill(3))
    return _all_match(column, _SMALL_NUMBER) and not rising


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell in ABSENT or cell.lower() in ("true", "false")


def _counts_rows(cells: Cells) -> bool:
    count = len(cells.sample)
    counted = cells.column(0) in ([str(k + origin) for k in range(count)] for origin in (0, 1))
    return counted and count > 3 and cells.width > 3


def _all_match(texts: list[str], pattern: str) -> bool:
    return bool(texts) and all(re.fullmatch(pattern, text) for text in texts)
