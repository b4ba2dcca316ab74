"""Generated social ratings with real structure: communities, tastes, popular and rare items, and newcomers."""

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.data.client_data import ClientData
from fedsocial_common.data.ids import Ids, Positions, as_names
from fedsocial_common.data.records import Interactions, Links

SCALE = (1.0, 5.0)
_COMMUNITIES, _TASTES = 12, 4
_NEWCOMERS = 0.1


def social_ratings(
    *,
    users: int,
    items: int,
    ratings_each: float = 20,
    friends_each: float = 8,
    hits: int = 10,
    quality: float = 0.6,
    seed: int = 0,
) -> ClientData:
    """People in a community like similar items, pick them more often, and mostly befriend each other.

    Popularity falls as 1 / (rank + `hits`), so about that many items share the top. `quality` is how far
    items differ for everyone, in stars.
    """
    random = np.random.default_rng(seed)
    community = random.integers(_COMMUNITIES, size=users)
    centres = random.standard_normal((_COMMUNITIES, _TASTES))
    taste = 0.8 * centres[community] + 0.6 * random.standard_normal((users, _TASTES))
    traits = random.standard_normal((items, _TASTES)) / _TASTES**0.5
    popularity = 1 / (random.permutation(items) + hits)

    counts = _heavy_tailed(random, ratings_each, users)
    counts[random.random(users) < _NEWCOMERS] = 2
    user = np.repeat(np.arange(users), counts)
    item = _draw(random, community[user], popularity * np.exp(centres @ traits.T))
    user, item = _distinct(user, item, items)
    liking = 3.4 + random.normal(0, 0.35, users)[user] + random.normal(0, quality, items)[item]
    liking += 0.45 * np.einsum("ij,ij->i", taste[user], traits[item]) + random.normal(0, 0.55, len(user))
    rows = Interactions(_ids("user", user, users), _ids("item", item, items), np.clip(np.round(liking), *SCALE))

    sociable = _heavy_tailed(random, friends_each / 2, users)
    asker = np.repeat(np.arange(users), sociable)
    near = np.where(community == np.arange(_COMMUNITIES)[:, None], 1, 0.01)
    asked = _draw(random, community[asker], near * sociable)
    asker, asked = asker[asker != asked], asked[asker != asked]
    asker, asked = _distinct(np.r_[asker, asked], np.r_[asked, asker], users)
    nowhere = Ids(as_names([""]), np.zeros(len(asker), np.int64))
    return ClientData(rows, Links(_ids("user", asker, users), _ids("user", asked, users), nowhere))


def _heavy_tailed(random: np.random.Generator, mean: float, size: int) -> Positions:
    return np.ceil(mean * random.lognormal(-0.5, 1, size)).astype(np.int64)


def _draw(random: np.random.Generator, group: Positions, weights: NDArray[np.float64]) -> Positions:
    """For each row, a column drawn by its group's `weights` [groups, columns]."""
    drawn = np.empty(len(group), np.int64)
    for number, weight in enumerate(weights):
        rows = np.flatnonzero(group == number)
        drawn[rows] = random.choice(len(weight), len(rows), p=weight / weight.sum())
    return drawn


def _distinct(first: Positions, second: Positions, size: int) -> tuple[Positions, Positions]:
    pairs = np.sort(first * size + second)
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return pairs // size, pairs % size


def _ids(prefix: str, numbers: Positions, size: int) -> Ids:
    """Numbers are padded, so that their names sort as they do."""
    used = np.bincount(numbers, minlength=size) > 0
    names = as_names(f"{prefix}-{number + 1:0{len(str(size))}}" for number in np.flatnonzero(used).tolist())
    return Ids(names, (np.cumsum(used) - 1)[numbers])
