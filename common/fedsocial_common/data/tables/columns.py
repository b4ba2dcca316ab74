"""Which column plays which role, by the names that people and other programs give them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fedsocial_common.data.tables import limits
from fedsocial_common.errors import InputError

# The names of a role, the surest first. Two columns whose names are equally sure are ambiguous.
Aliases = tuple[frozenset[str], ...]


def _words(*tiers: str) -> Aliases:
    return tuple(frozenset(tier.split()) for tier in tiers)


def _nouns(own: str, others: str, last_resort: str = "", *, key: str = "") -> Aliases:
    """`key` is one more name for the ids of a table that has a row for each."""

    def suffixed(nouns: str, suffixes: str) -> str:
        return " ".join(noun + suffix for noun in nouns.split() for suffix in suffixes.split())

    loosely = suffixed(f"{own} {others}", "name idx s")
    return _words(suffixed(own, "id ids"), own, f"{suffixed(others, 'id')} {key}", others, loosely, last_resort)


_PEOPLE = ("user", "customer member visitor reviewer account person profile node", "uid")
_THINGS = ("item", "movie film artist product book song track article video game anime business", "iid asin isbn sku")
_TITLE = _words("title movietitle booktitle")
USER, _USER_KEY = _nouns(*_PEOPLE), _nouns(*_PEOPLE, key="id")
ITEM, _ITEM_KEY = _nouns(*_THINGS) + _TITLE, _nouns(*_THINGS, key="id")
RATING = _words("rating", "ratings ratingvalue bookrating movierating userrating stars starrating", "score overall rui")
WEIGHT = _words("weight plays playcount count value")
TIME = _words("time timestamp date datetime")
LABEL = _words("label", "labels labelid", "class classid", "category target tag y")
_SOURCE = _nouns("source", "src from fromuser fromnode trustor truster follower", "user1 userid1 user1id usera node1")
_TARGET = _nouns("target", "dst to touser tonode trustee followee followed", "user2 userid2 user2id userb node2")
_FRIEND = _nouns("friend", "frienduser neighbour neighbor follows following contact")
_TRUST = _words("trust trustvalue sign", "weight value rating")
_NAME = _words("name title", "itemname displayname movietitle booktitle artistname productname")


@dataclass(frozen=True)
class Schema:
    """What a kind of table holds. `order` gives the roles of the columns of a file that has no header."""

    required: Mapping[str, Aliases]
    order: tuple[str, ...]
    optional: Mapping[str, Aliases] = field(default_factory=dict)
    more_columns: bool = False  # whether a file with no header may have more columns than `order`
    has_option: bool = False  # whether --columns applies to it
    max_rows: int = limits.ROWS

    @property
    def roles(self) -> Mapping[str, Aliases]:
        return {**self.required, **self.optional}

    @property
    def is_list(self) -> bool:
        """Whether it may be just one id a line."""
        return len(self.required) == 1 and self is not FEATURES

    @property
    def advice(self) -> str:
        if self.has_option:
            return (
                f"Name its columns in order with --columns, such as --columns {','.join(self.roles)},_ (_ skips one)."
            )
        return f"Give it a header that names the column{'s' * (len(self.required) > 1)} {', '.join(self.required)}."


_PAIR = {"user": USER, "item": ITEM}
_RATINGS = ("user", "item", "rating", "time")
INTERACTIONS = {
    True: Schema({**_PAIR, "rating": RATING + WEIGHT}, _RATINGS, has_option=True),
    None: Schema(_PAIR, _RATINGS, {"rating": RATING}, has_option=True),
    False: Schema(_PAIR, _RATINGS, has_option=True),
}
LINKS = Schema(
    {"user": USER + _SOURCE, "friend": _FRIEND + _TARGET},
    ("user", "friend", "trust"),
    {"client": _words("client clientid clientname friendclient"), "trust": _TRUST},
)
LABELS = Schema({"user": _USER_KEY, "label": LABEL}, ("user", "label"), has_option=True)
FEATURES = Schema({"user": _USER_KEY}, ("user",), more_columns=True)
NAMES = Schema({"id": _ITEM_KEY + _TITLE + LABEL}, ("id",), more_columns=True, max_rows=limits.CATALOGUE)
ITEM_NAMES = Schema({"item": _ITEM_KEY, "name": _NAME}, ("item", "name"), more_columns=True, max_rows=limits.CATALOGUE)
PAIR_QUESTIONS = Schema(_PAIR, _RATINGS)
USER_QUESTIONS = Schema({"user": _USER_KEY}, _RATINGS)

_KNOWN = frozenset[str]().union(*_USER_KEY, *ITEM, *RATING, *WEIGHT, *TIME, *LABEL, *_SOURCE, *_TARGET, *_FRIEND)


def plain(name: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` are all `userid`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.lower())


def is_known(name: str) -> bool:
    return plain(name) in _KNOWN


def candidates(header: Sequence[str], aliases: Aliases) -> list[int]:
    """The positions of the columns that have the surest name for a role."""
    names = [plain(name) for name in header]
    for tier in aliases:
        if found := [position for position, name in enumerate(names) if name in tier]:
            return found
    return []


def assign(
    name: str, schema: Schema, header: Sequence[str] | None, width: int, option: Sequence[str] | None
) -> dict[str, int]:
    """The position of each role that the table has. `option` is --columns, which outranks the header."""
    if option is not None:
        if unknown := [column for column in option if column.strip() != "_" and not is_known(column)]:
            raise InputError(f"--columns has the unknown name {unknown[0]!r}. {schema.advice}")
        if len(option) != width:
            raise InputError(f"--columns names {len(option)} columns, but {name} has {width}. {schema.advice}")
        header = option
    if header is None:
        if width < len(schema.required) or (width > len(schema.order) and not schema.more_columns):
            raise InputError(
                f"{name} has no header and {width} column{'s' * (width > 1)}, where "
                f"{', '.join(schema.order)} would be expected. {schema.advice}"
            )
        return {role: position for position, role in enumerate(schema.order[:width]) if role in schema.roles}
    assigned = {}
    for role, aliases in schema.roles.items():
        found = candidates(header, aliases)
        if not found and schema is FEATURES and not header[0]:  # pandas and R write the index with no name
            found = [0]
        if len(found) == 1:
            assigned[role] = found[0]
        elif found or role in schema.required:
            raise InputError(
                f"{name} has {'more than one' if found else 'no'} {role} column. "
                f"Its columns are {some(header, 20)}. {schema.advice}"
            )
    return assigned


def feature_columns(name: str, header: Sequence[str] | None, width: int, user: int) -> dict[str, int]:
    """The position of each feature, sorted by name: all columns but the user and a row's index."""
    names = header or [str(position) for position in range(width)]
    found: dict[str, int] = {}
    for position, column in enumerate(names):
        if (
            position == user
            or plain(column) in ("unnamed0", "index", "indexlevel0", "id")
            or (position, column) == (0, "")
        ):
            continue
        if column in found:
            raise InputError(f"{name} has two columns named {column!r}. Rename one.")
        if plain(column) == "label":
            raise InputError(f"{name} has a column {column!r}, which would give the answer away. Remove it.")
        found[column] = position
    if not found:
        raise InputError(f"{name} has no features. It needs a column of users, then columns of numbers.")
    return dict(sorted(found.items()))


def some(texts: Sequence[str], count: int = 3) -> str:
    """A few short examples for a message."""
    return ", ".join(repr(text[:60]) for text in texts[:count]) + " and others" * (len(texts) > count)
