"""The users whom an audit attacks, the data without them, and what an attacker knows beforehand."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.rows import Floats
from fedsocial_common.data.ids import Ids, Names, Positions, as_names, hash_uniform, keys
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec

MOST_ITEMS = 300  # of a target, since the attack on ratings takes time in the cube of their number
_SALT = 2**43
_MOST_STEPS, _EVEN_STEPS, _RIDGE = 21, 11, 5.0


@dataclass(frozen=True)
class Target:
    """`items` are positions in the catalogue. An attack is told how many items and friends there are."""

    name: str
    client: str
    client_data: ClientData
    items: Positions
    ratings: Floats  # empty for ranking
    friends: frozenset[str]


def draw_targets(parts: dict[str, ClientData], spec: RunSpec, most: int, seed: int) -> list[Target]:
    """At most a quarter of the users, so that the others still show what is generally known."""
    homes: dict[str, str] = {}
    for client, part in parts.items():
        rows = interactions(part)
        sizes = np.bincount(rows.users.codes, rows.items.within(spec.catalogue) >= 0)
        homes |= dict.fromkeys(rows.users.names[(sizes > 0) & (sizes <= MOST_ITEMS)].tolist(), client)
    if len(homes) < 4:
        raise InputError(
            f"An audit needs at least 4 users with 1 to {MOST_ITEMS} items of the catalogue, and DATA has {len(homes)}."
        )
    names = as_names(homes)
    drawn = names[np.argsort(hash_uniform(keys(names), _SALT + seed))[: min(most, len(names) // 4)]]
    return [_target(name, homes[name], parts[homes[name]], spec) for name in drawn.tolist()]


def left_out(client_data: ClientData, users: Collection[str]) -> ClientData:
    """Without these users' rows, and without the links from or to them."""
    rows, links, valid = client_data.rows, client_data.links, client_data.valid
    return ClientData(
        rows.take(~_among(rows.users, users)),
        links.take(~_among(links.users, users) & ~_among(links.friends, users)),
        valid=valid and valid.take(~_among(valid.users, users)),
    )


def friendless(client_data: ClientData, user: str) -> ClientData:
    """As if this user named nobody."""
    return replace(client_data, links=client_data.links.take(~_among(client_data.links.users, [user])))


def interactions(client_data: ClientData) -> Interactions:
    assert isinstance(client_data.rows, Interactions)
    return client_data.rows


@dataclass(frozen=True)
class RatingPrior:
    """A rating is about its item's mean, plus an offset of its user's, plus a part of its own."""

    steps: Floats
    means: Floats  # [catalogue]
    offset_deviation: float
    own_deviation: float

    @classmethod
    def of(cls, user: Positions, item: Positions, ratings: Floats, spec: RunSpec) -> "RatingPrior":
        assert spec.settings.scale
        steps, size, mean = np.unique(ratings), len(spec.catalogue), ratings.mean()
        if len(steps) > _MOST_STEPS:
            steps = np.linspace(*spec.settings.scale, _EVEN_STEPS)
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
    def of(cls, others: ClientData, spec: RunSpec) -> "Knowledge":
        rows = interactions(others)
        rows = rows.take(rows.items.within(spec.catalogue) >= 0)
        user, item, named = rows.users.codes, rows.items.within(spec.catalogue), others.links.friends
        sizes = np.bincount(np.bincount(user)[user], minlength=MOST_ITEMS + 1) + 0.1
        return cls(
            len(rows.users.names),
            np.bincount(item, minlength=len(spec.catalogue)).astype(np.float64) + 0.3,
            sizes / sizes.sum(),
            named.names[np.argsort(-np.bincount(named.codes), kind="stable")],
            None if rows.ratings is None else RatingPrior.of(user, item, rows.ratings, spec),
        )

    def share_moment(self, power: int) -> float:
        """The mean of this power of what one row adds to its item's count, which is 1/√n."""
        return float(self.sizes[1:] @ np.arange(1, len(self.sizes)) ** (-power / 2))


def _target(name: str, client: str, part: ClientData, spec: RunSpec) -> Target:
    rows, links, valid = interactions(part), part.links, part.valid
    rows = rows.take(_among(rows.users, [name]))
    rows = rows.take(np.array([item in spec.position for item in rows.items.texts()]))
    own = ClientData(rows, valid=valid and valid.take(_among(valid.users, [name])))
    items = np.array([spec.position[item] for item in rows.items.texts()], np.int64)
    friends = frozenset(links.friends.take(_among(links.users, [name])).names.tolist()) - {name}
    return Target(name, client, own, items, np.zeros(0) if rows.ratings is None else rows.ratings, friends)


def _among(ids: Ids, names: Collection[str]) -> NDArray[np.bool_]:
    return ids.within(as_names(names)) >= 0
