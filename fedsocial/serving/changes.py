"""How an update changes a client's tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedsocial_client.data.client_data import ClientData, Observed
from fedsocial_common.data.ids import Ids, Names, Positions
from fedsocial_common.data.records import Interactions, Links, pair_codes
from fedsocial_common.phrases import counted


def merged(earlier: ClientData, more: ClientData, *, replacing: bool, with_links: bool) -> ClientData:
    """`more` adds to the tables, or is `replacing` those that it has. Users who then have no rows left go whole."""
    if not replacing:
        assert isinstance(earlier.rows, Interactions) and isinstance(more.rows, Interactions)
        rows, links = Interactions.joined([earlier.rows, more.rows]), Links.joined([earlier.links, more.links])
        return ClientData(rows, replace(links, withdrawn=None), None, more.valid or earlier.valid, earlier.residents)
    links, valid = replace(more.links, withdrawn=None), more.valid
    staying = more.users()
    if not with_links:
        # Someone who never had a row isn't missing from DATA.
        had_rows = earlier.links.users.within(earlier.rows.users.names) >= 0
        links = earlier.links.take((earlier.links.users.within(staying) >= 0) | (~had_rows & (more.features is None)))
    if valid is None and earlier.valid is not None:
        valid = earlier.valid.take(earlier.valid.users.within(staying) >= 0)
    return ClientData(more.rows, links, more.features, valid if valid is not None and len(valid.users) else None)


def without_links_to(client_data: ClientData, gone: Names, client: str | None) -> ClientData:
    """With a `client`, only the links that place the friend on it, or nowhere."""
    links = client_data.links
    here = np.array([client is None or name in ("", client) for name in links.clients.names], bool)[links.clients.codes]
    dropped = here & (links.friends.within(gone) >= 0)
    if not dropped.any():
        return client_data
    return replace(client_data, links=links.take(~dropped), residents=client_data.users().tolist())


@dataclass(frozen=True)
class Count:
    before: int = 0
    added: int = 0
    removed: int = 0
    changed: int = 0

    def __add__(self, other: "Count") -> "Count":
        return Count(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def in_words(self, noun: str) -> str:
        parts = {"new": self.added, "changed": self.changed, "removed": self.removed}
        told = ", ".join(f"{count:,} {what}" for what, count in parts.items() if count) or "as before"
        return f"{counted(self.before + self.added - self.removed, noun)} ({told})"


@dataclass(frozen=True)
class Changes:
    users: Count
    items: Count
    rows: Count
    links: Count

    @classmethod
    def between(cls, before: Mapping[str, ClientData], after: Mapping[str, ClientData]) -> "Changes":
        users = [{user for each in side.values() for user in each.users()} for side in (before, after)]
        items = [{item for each in side.values() for item in _second(each.rows).names} for side in (before, after)]
        gone = np.array(sorted(users[0] - users[1]), object)
        pairs = [(before[name], without_links_to(after[name], gone, None)) for name in before]
        return cls(
            _sets(*users),
            _sets(*items),
            sum((_rows(old.rows, new.rows) for old, new in pairs), Count()),
            sum(
                (
                    _pairs(old.links.users, old.links.friends, new.links.users, new.links.friends)[0]
                    for old, new in pairs
                ),
                Count(),
            ),
        )

    @property
    def removes_most(self) -> bool:
        return any(2 * each.removed > each.before for each in (self.users, self.rows))

    def removal(self) -> str:
        counts = {"user": self.users, "row": self.rows}
        return " and ".join(f"{n.removed:,} of {counted(n.before, noun)}" for noun, n in counts.items() if n.before)

    def in_words(self) -> str:
        counts = {"user": self.users, "item": self.items, "row": self.rows, "link": self.links}
        told = [count.in_words(noun) for noun, count in counts.items() if self.rows.before or noun in ("user", "link")]
        return f"Updated, at no cost in privacy. The run has {', '.join(told[:-1])} and {told[-1]}."


def _sets(old: set[str], new: set[str]) -> Count:
    return Count(len(old), len(new - old), len(old - new))


def _second(rows: Observed) -> Ids:
    return rows.items if isinstance(rows, Interactions) else rows.labels


def _rows(old: Observed, new: Observed) -> Count:
    count, then, now = _pairs(old.users, _second(old), new.users, _second(new))
    if not (isinstance(old, Interactions) and isinstance(new, Interactions)):
        return count
    values = (
        np.ones(len(rows.users))
        if (given := rows.strengths if rows.ratings is None else rows.ratings) is None
        else given
        for rows in (old, new)
    )
    return replace(count, changed=int(np.sum(next(values)[then] != next(values)[now])))


def _pairs(old_first: Ids, old_second: Ids, first: Ids, second: Ids) -> tuple[Count, np.ndarray, np.ndarray]:
    """How two sorted tables of pairs differ, and where each has the pairs that both have."""
    place = places_of(old_first, old_second, first, second)
    then = np.flatnonzero(place >= 0)
    return Count(len(old_first), len(first) - len(then), len(old_first) - len(then)), then, place[then]


def places_of(first: Ids, second: Ids, known_first: Ids, known_second: Ids) -> Positions:
    """Each pair's row in a sorted table of pairs, or -1."""
    user, other = first.within(known_first.names), second.within(known_second.names)
    codes, wanted = np.append(pair_codes(known_first, known_second), -1), user * len(known_second.names) + other
    place = np.searchsorted(codes[:-1], wanted)
    return np.where((user >= 0) & (other >= 0) & (codes[place] == wanted), place, -1)
