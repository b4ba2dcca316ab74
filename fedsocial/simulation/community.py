"""Parts of given sizes with few links between them: a multilevel partition, by label propagation under a limit of size.

Users are merged into communities by modularity, as in the Louvain method, and those into larger ones. Laid out in the
order of that hierarchy, they are cut into the parts. Then communities, and last users, move to where their friends are.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fedsocial_common.data.ids import Positions

Floats = NDArray[np.float64]

_SLACK = 0.03  # how far a part's size may stray, which lets friends gather
_MERGING_SWEEPS, _REFINING_SWEEPS = 5, 12  # more keep a few more links inside the parts, at a cost in time


@dataclass(frozen=True)
class _Level:
    """Groups of users, with their numbers of `users` and of link ends (`volume`), and the links between groups."""

    links: csr_array
    users: Floats
    volume: Floats

    def merged(self, label: Positions) -> "_Level":
        member = _one_hot(label, label.max() + 1)
        links = csr_array(member.T @ self.links @ member)
        links.setdiag(0)
        links.eliminate_zeros()
        return _Level(links, self.users @ member, self.volume @ member)


def by_community(links: csr_array, sizes: Positions, random: np.random.Generator) -> Positions:
    """The part of each user. `links` is symmetric."""
    levels, groups = [_Level(links, np.ones(links.shape[0]), links.sum(axis=1))], [np.arange(links.shape[0])]
    resolution, limit = 1.0, max(sizes.mean() / 8, 2)
    while levels[-1].links.nnz:
        level, count = levels[-1], len(levels[-1].users)
        label = _propagate(level, np.arange(count), np.zeros(count), np.full(count, limit), resolution, random)
        label = np.unique(label, return_inverse=True)[1]
        if label.max() + 1 > count - 0.1 * np.count_nonzero(np.diff(level.links.indptr)):  # it has come to rest
            resolution, limit = resolution / 2, limit * 2
        levels.append(level.merged(label))
        groups.append(label[groups[-1]])
    home = np.empty(len(groups[0]), np.int64)
    home[np.lexsort(groups)] = np.repeat(np.arange(len(sizes)), sizes)
    slack = np.where(sizes > 1, np.maximum(np.floor(_SLACK * sizes), 1), 0)
    for level, group in zip(levels[::-1], groups[::-1], strict=True):
        part = np.zeros(len(level.users), np.int64)
        part[group] = home
        whole = np.bincount(group, home != part[group]) == 0  # a group that a cut divides stays as it is
        rest = sizes.astype(np.float64) - np.bincount(home, ~whole[group], len(sizes))
        movable = _Level(csr_array(level.links * whole[:, None]), level.users * whole, level.volume)
        movable.links.eliminate_zeros()
        part = _propagate(movable, part, rest - slack, rest + slack, 0, random)
        home = np.where(whole[group], part[group], home)
    return home


def _propagate(
    level: _Level, label: Positions, fewest: Floats, most: Floats, resolution: float, random: np.random.Generator
) -> Positions:
    """Groups take the label that gains the most links, less `resolution` times those that chance would give."""
    label, count = label.copy(), len(most)
    for _ in range(_MERGING_SWEEPS if resolution else _REFINING_SWEEPS):
        active = np.flatnonzero(random.random(len(label)) < 0.5)  # if all moved at once, pairs would only swap
        toward = (level.links[active] @ _one_hot(label, count)).tocoo()
        node, target = active[toward.row], toward.col
        size, volume = (np.bincount(label, weights, count) for weights in (level.users, level.volume))
        chance, is_own = resolution * level.volume / level.volume.sum(), target == label[node]
        stay = np.bincount(node[is_own], toward.data[is_own], len(label)) - chance * (volume[label] - level.volume)
        gain = toward.data - chance[node] * volume[target] - stay[node]
        possible = np.flatnonzero((gain >= 0) & ~is_own & (size[target] + level.users[node] <= most[target]))
        best_first = possible[np.argsort(-gain[possible] - 1e-6 * random.random(len(possible)))]
        moves = best_first[np.sort(np.unique(node[best_first], return_index=True)[1])]
        node, target = node[moves], target[moves]
        fits = _running_sum(target, level.users[node]) <= (most - size)[target]
        node, target = node[fits], target[fits]
        fits = _running_sum(label[node], level.users[node]) <= (size - fewest)[label[node]]
        label[node[fits]] = target[fits]
    return label


def _one_hot(label: Positions, count: int) -> csr_array:
    return csr_array((np.ones(len(label)), label, np.arange(len(label) + 1)), (len(label), count))


def _running_sum(group: Positions, weight: Floats) -> Floats:
    """Of each row's weight and those before it in its group."""
    order, sums = np.argsort(group, kind="stable"), np.empty(len(group))
    totals = np.bincount(group, weight)
    sums[order] = np.cumsum(weight[order]) - (np.cumsum(totals) - totals)[group[order]]
    return sums
