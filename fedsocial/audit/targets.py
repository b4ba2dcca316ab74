"""The users whom an audit attacks, the data without them, and what an attacker knows beforehand."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.graph import Floats
from fedsocial_client.holdings import Holdings
from fedsocial_common.charter import Charter
from fedsocial_common.errors import InputError
from fedsocial_common.ids import Ids, Names, Positions, as_names, keys, lottery
from fedsocial_common.records import Interactions

MOST_ITEMS = 300  # of a target, since the attack on ratings takes time in the cube of their number
_SALT = 2**43
_MOST_STEPS, _EVEN_STEPS, _RIDGE = 21, 11, 5.0


@dataclass(frozen=True)
class Target:
    """`items` are positions in the catalogue. An attack is told how many items and friends there are."""

    name: str
    client: str
    holdings: Holdings
    items: Positions
    ratings: Floats  # empty for ranking
    friends: frozenset[str]


def draw_targets(parts: dict[str, Holdings], charter: Charter, most: int, seed: int) -> list[Target]:
    """At most a quarter of the users, so that the others still show what is generally known."""
    homes: dict[str, str] = {}
    for client, part in parts.items():
        rows = interactions(part)
        sizes = np.bincount(rows.users.codes, rows.items.within(charter.catalogue) >= 0)
        homes |= dict.fromkeys(rows.users.names[(sizes > 0) & (sizes <= MOST_ITEMS)].tolist(), client)
    if len(homes) < 4:
        raise InputError(
            f"An audit needs at least 4 users with 1 to {MOST_ITEMS} items of the catalogue, and DATA has {len(homes)}."
        )
    names = as_names(homes)
    drawn = names[np.argsort(lottery(keys(names), _SALT + seed))[: min(most, len(names) // 4)]]
    return [_target(name, homes[name], parts[homes[name]], charter) for name in drawn.tolist()]


def left_out(holdings: Holdings, users: Collection[str]) -> Holdings:
    """Without these users' rows, and without the links from or to them."""
    rows, links, valid = holdings.rows, holdings.links, holdings.valid
    return Holdings(
        rows.take(~_among(rows.users, users)),
        links.take(~_among(links.users, users) & ~_among(links.friends, users)),
        valid=valid and valid.take(~_among(valid.users, users)),
    )


def friendless(holdings: Holdings, user: str) -> Holdings:
    """As if this user named nobody."""
    return replace(holdings, links=holdings.links.take(~_among(holdings.links.users, [user])))


def interactions(holdings: Holdings) -> Interactions:
    assert isinstance(holdings.rows, Interactions)
    return holdings.rows


@dataclass(frozen=True)
class RatingPrior:
    """A rating is about its item's mean, plus an offset of its user's, plus a part of its own."""

    steps: Floats
    means: Floats  # [catalogue]
    offset_deviation: float
    own_deviation: float

    @classmethod
    def of(cls, user: Positions, item: Positions, ratings: Floats, charter: Charter) -> "RatingPrior":
        assert charter.settings.scale
        steps, size, mean = np.unique(ratings), len(charter.catalogue), ratings.mean()
        if len(steps) > _MOST_STEPS:
            steps = np.linspace(*charter.settings.scale, _EVEN_STEPS)
        means = mean + np.bincount(item, ratings - mean, size) / (np.bincount(item, minlength=size) + _RIDGE)
        left = ratings - means[item]
        offsets = (np.bincount(user, left) / (np.bincount(user) + _RIDGE))[user]
        return cls(steps, means, float(offsets.std()), float((left - offsets).std()))

    def nearest_step(self, ratings: Floats) -> Floats:
        return self.steps[np.searchsorted((self.steps[1:] + self.steps[:-1]) / 2, ratings)]

    def draw(self, items: Positions, users: int, random: np.random.Generator) -> Floats:
        """[users, items] ratings that people might give."""
        offsets = random.normal(0, self.offset_deviation, (users, 1))
        own = random.normal(0, self.own_deviation, (users, len(items)))
        return self.nearest_step(self.means[items] + offsets + own)


@dataclass(frozen=True)
class Knowledge:
    """General knowledge: statistics of the users who aren't targets."""

    users: int
    raters: Floats  # [catalogue]: how many of them have each item, and a little more, since anyone might
    sizes: Floats  # for each n, the share of rows whose user has n items
    most_named: Names  # as a friend, in falling order
    ratings: RatingPrior | None

    @classmethod
    def of(cls, others: Holdings, charter: Charter) -> "Knowledge":
        rows = interactions(others)
        rows = rows.take(rows.items.within(charter.catalogue) >= 0)
        user, item, named = rows.users.codes, rows.items.within(charter.catalogue), others.links.friends
        sizes = np.bincount(np.bincount(user)[user], minlength=MOST_ITEMS + 1) + 0.1
        return cls(
            len(rows.users.names),
            np.bincount(item, minlength=len(charter.catalogue)).astype(np.float64) + 0.3,
            sizes / sizes.sum(),
            named.names[np.argsort(-np.bincount(named.codes), kind="stable")],
            None if rows.ratings is None else RatingPrior.of(user, item, rows.ratings, charter),
        )

    def share_moment(self, power: int) -> float:
        """The mean of this power of what one row adds to its item's count, which is 1/√n."""
        return float(self.sizes[1:] @ np.arange(1, len(self.sizes)) ** (-power / 2))


def _target(name: str, client: str, part: Holdings, charter: Charter) -> Target:
    rows, links, valid = interactions(part), part.links, part.valid
    rows = rows.take(_among(rows.users, [name]))
    rows = rows.take(np.array([item in charter.position for item in rows.items.texts()]))
    own = Holdings(rows, valid=valid and valid.take(_among(valid.users, [name])))
    items = np.array([charter.position[item] for item in rows.items.texts()], np.int64)
    friends = frozenset(links.friends.take(_among(links.users, [name])).names.tolist()) - {name}
    return Target(name, client, own, items, np.zeros(0) if rows.ratings is None else rows.ratings, friends)


def _among(ids: Ids, names: Collection[str]) -> NDArray[np.bool_]:
    return ids.within(as_names(names)) >= 0
