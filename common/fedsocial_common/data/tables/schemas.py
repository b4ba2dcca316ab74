"""Each kind of table, and the names that people and other programs give its columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fedsocial_common.data.tables import limits

# The names of a role, the surest first. Two columns whose names are equally sure are ambiguous.
Aliases = tuple[frozenset[str], ...]


def _words(*tiers: str) -> Aliases:
    return tuple(frozenset(tier.split()) for tier in tiers)


def _suffixed(nouns: str, suffixes: str) -> str:
    return " ".join(noun + suffix for noun in nouns.split() for suffix in suffixes.split())


def _nouns(own: str, others: str, last_resort: str = "", *, key: str = "") -> Aliases:
    """`key` is one more name for the ids of a table that has a row for each."""
    loosely = _suffixed(f"{own} {others}", "name idx s")
    return _words(_suffixed(own, "id ids"), own, f"{_suffixed(others, 'id')} {key}", others, loosely, last_resort)


THINGS = "movie film artist product book song track album article video game anime business"
_CODES = "iid asin parentasin isbn sku stockcode productcode itemcode"
_PEOPLE = ("user", "customer member visitor reviewer account person profile node", "uid")
TITLE = _words("title movietitle booktitle")
USER, _USER_KEY = _nouns(*_PEOPLE), _nouns(*_PEOPLE, key="id")
ITEM, _ITEM_KEY = _nouns("item", THINGS, _CODES) + TITLE, _nouns("item", THINGS, _CODES, key="id")
RATING = _words("rating", "ratings ratingvalue bookrating movierating userrating stars starrating", "score overall rui")
COUNTS = "plays playcount count"
_WEIGHT = _words(f"weight value {COUNTS}")
_STRENGTH = (
    _words("strength")
    + _WEIGHT
    + _words("quantity qty confidence listens listencount clicks purchases", "liked clicked label")
)
_OCCASIONS = "event order invoice purchase transaction rating review"
_TIME = _words(
    *("timestamp", "unixtime unixtimestamp unixreviewtime", "datetime", "date", "time", "ts", "ratedat playedat"),
    *(_suffixed(_OCCASIONS, suffix) for suffix in ("timestamp", "datetime", "date", "time")),
    "createdat datecreated dateadded",
)
_EVENT = _words("event", "eventtype", "eventname", "action", "behavior behaviour", "behaviortype", "interactiontype")
_LABEL = _words("label", "labels labelid", "class classid", "category target tag y")
_SOURCE = _nouns(
    "source", "src from fromuser fromnode trustor truster follower", "user1 userid1 user1id usera node1 id1"
)
_TARGET = _nouns("target", "dst to touser tonode trustee followee followed", "user2 userid2 user2id userb node2 id2")
_FRIEND = _nouns("friend", "frienduser neighbour neighbor follows following contact")
_TRUST = _words("trust trustvalue sign", "weight value rating")
_NAME = _words("name title", "itemname displayname movietitle booktitle artistname productname")
_CLIENT = {"client": _words("client")}  # a `client_id` is more often a customer or an app


@dataclass(frozen=True, eq=False)
class Schema:
    """What a kind of table holds. `order` gives the roles of the columns of a file that has no header."""

    required: Mapping[str, Aliases]
    order: tuple[str, ...]
    optional: Mapping[str, Aliases] = field(default_factory=dict)
    more_columns: bool = False  # whether a file with no header may have more columns than `order`
    has_features: bool = False  # whether every other column is a feature
    has_option: bool = False  # whether --columns applies to it
    max_rows: int = limits.ROWS

    @property
    def roles(self) -> Mapping[str, Aliases]:
        return {**self.required, **self.optional}

    @property
    def is_list(self) -> bool:
        """Whether it may be just one id a line."""
        return len(self.required) == 1 and not self.has_features

    @property
    def is_pairs(self) -> bool:
        """Whether it pairs users with items or friends, which people also write as a matrix or as a list a user."""
        return self.order[1:2] in (("item",), ("friend",)) and not self.is_list


_PAIR, _ORDER = {"user": USER, "item": ITEM}, ("user", "item", "rating", "time")
RATINGS = Schema({**_PAIR, "rating": RATING + _WEIGHT}, _ORDER, {"time": _TIME, **_CLIENT}, has_option=True)
EVENTS = Schema(
    _PAIR, _ORDER, {"rating": RATING, "strength": _STRENGTH, "event": _EVENT, **RATINGS.optional}, has_option=True
)
EVENTS_ON_A_SCALE = replace(EVENTS, optional={**EVENTS.optional, "rating": RATING + _WEIGHT})
LINKS = Schema(
    {"user": USER + _SOURCE, "friend": _FRIEND + _TARGET},
    ("user", "friend", "trust", "time"),
    {"client": _words("client clientid clientname friendclient"), "trust": _TRUST},
)
LABELS = Schema({"user": _USER_KEY, "label": _LABEL}, ("user", "label"), _CLIENT, has_option=True)
FEATURES = Schema({"user": _USER_KEY}, ("user",), more_columns=True, has_features=True)
ITEM_FEATURES = Schema({"item": _ITEM_KEY + TITLE}, ("item",), more_columns=True, has_features=True)
NAMES = Schema({"id": _ITEM_KEY + TITLE + _LABEL}, ("id",), more_columns=True, max_rows=limits.CATALOGUE)
ITEM_NAMES = Schema({"item": _ITEM_KEY, "name": _NAME}, ("item", "name"), more_columns=True, max_rows=limits.CATALOGUE)
PAIR_QUESTIONS = Schema(_PAIR, _ORDER)
USER_QUESTIONS = Schema({"user": _USER_KEY}, _ORDER)
TIMES = Schema({"time": _TIME}, ("time",))

_KNOWN = frozenset(
    name for schema in (EVENTS, LINKS, LABELS) for aliases in schema.roles.values() for tier in aliases for name in tier
)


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
