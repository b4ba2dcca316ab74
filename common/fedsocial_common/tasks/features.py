"""Puts features of any size on one scale, with two releases: how large each is, then its mean and deviation.

`units` is [3, features]: a value x becomes (asinh(x / size) - mean) / deviation. A feature that is zero for most
users, such as a word's count, keeps its zeros, and keeps its size beside others of its kind.
"""

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.privacy.clipping import Contributions
from fedsocial_common.privacy.release import Total

Values = NDArray[np.float32]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_COUNTED, _SIZED, _LOG_UNIT = 0.3, 0.9, 4.0  # how a user's length of 1 is divided; 2 · 0.3² + 0.9² < 1
_SQUARE = 0.6
_LENGTH = 4.0


def plain_units(features: int) -> Floats:
    return np.repeat([[2.0], [0.0], [0.5]], features, axis=1)


def standardised(values: Values, units: Floats) -> Values:
    """Each user's row from their own alone. Long rows are shortened, so that no user outweighs the others."""
    size, mean, deviation = units.astype(np.float32)
    rows = (_compressed(values, size) - mean) / deviation
    squares = np.square(rows, order="C").sum(axis=1)
    return np.asarray(rows * (_LENGTH / np.sqrt(1 + squares))[:, None], np.float32)


def size_terms(values: Values, labelled: Flags) -> Contributions:
    """Each user counts once, and has a weight, which each feature that they have gets too, with its log size."""
    user, feature = np.nonzero(values)
    logs = np.log(np.abs(values[user, feature])) / _LOG_UNIT
    weight = _SIZED / np.sqrt(1 + np.bincount(user, 1 + logs**2, len(values)))
    dense = np.stack([np.full(len(values), _COUNTED), _COUNTED * labelled, weight], axis=1)
    rows = weight[user, None] * np.stack([np.ones_like(logs), logs], axis=1)
    return Contributions(dense.astype(np.float32), user, feature, rows.astype(np.float32))


def read_sizes(total: Total) -> tuple[Floats, Floats, Flags]:
    """The numbers of users and of labelled users, the units, and which features most users have."""
    present, logs = total.table.T
    common = present > max(total.dense[2] / 2, 4 * total.noise)
    overall = logs.sum() / max(present.sum(), 4 * total.noise * len(present) ** 0.5, 1e-9)
    # A feature gets a size of its own only as far as that differs by more than the noise from the others'.
    weight = np.maximum(present, total.noise + 1e-9)
    apart = (logs - overall * present) / weight
    margin = np.where(common, 1, 4) * total.noise * np.hypot(1, overall) / weight + ~common / _LOG_UNIT
    own = np.sign(apart) * np.maximum(np.abs(apart) - margin, 0)
    units = plain_units(len(present))
    units[0] *= np.exp(np.clip(_LOG_UNIT * (overall + own), -80, 80))
    return np.maximum(total.dense[:2] / _COUNTED, 1), units, common


def moment_terms(values: Values, units: Floats, common: Flags) -> Contributions:
    """Clipping weighs a user's 1 as it does their other terms, so the ratios of the sums are still means."""
    rows = _compressed(values[:, common], units[0, common].astype(np.float32))
    terms = np.hstack([rows, _SQUARE * rows**2]) / max(rows.shape[1], 1) ** 0.5
    return Contributions.only_dense(np.hstack([np.full((len(rows), 1), 0.5), terms]))


def read_moments(total: Total, units: Floats, common: Flags) -> Floats:
    scale = common.sum() ** 0.5 / max(2 * total.dense[0], total.noise, 1e-9)
    mean, square = scale * total.dense[1:].reshape(2, -1)
    noise, units = scale * total.noise, units.copy()
    units[1, common] = mean / (1 + noise**2)
    units[2, common] = np.sqrt(np.maximum(square / _SQUARE - mean**2, 0) + min(3 * noise, 0.5) + 1e-6)
    return units


def _compressed(values: Values, size: Values) -> Values:
    return np.asarray(np.arcsinh(np.clip(values / size, -1e6, 1e6)))
