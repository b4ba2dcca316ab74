"""A sum that two runs have both released is known better than from either, since their noise is independent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_CHANCE = 3  # deviations by which two sums may differ through noise alone
_USUAL_DRIFT = 0.1  # of an item's size


class Pooled(NamedTuple):
    sums: Floats  # as large as those of the run with more data
    noise: float  # in the first column
    fresh: float  # how much data the new sums had beside that, up to 1


def pool(now: Floats, noise: float, earlier: Floats, earlier_noise: float, *, growth: float) -> Pooled:
    """A step of a Kalman filter on two tables [items, columns], where now = growth · (earlier + drift) + noise.

    The last column has each item's size, and drift is in proportion to it. An item that is new, or whose sum has
    changed by more than chance, follows its new row. In a first run, or with exact sums, the new table stands.
    """
    growth = max(growth, 1e-6)
    size = growth * np.maximum(earlier[:, -1], 0)
    if not (noise and earlier_noise and size.any()):
        return Pooled(now, noise, 1.0)
    fresh, scale = min(growth, 1), max(growth, 1)
    surprise, variance = now - growth * earlier, noise**2 + (growth * earlier_noise) ** 2
    usual = variance + (_USUAL_DRIFT * size) ** 2
    excess, weight = np.minimum(surprise[:, 0] ** 2, _CHANCE**2 * usual) - variance, (size / usual) ** 2
    drift = fresh**2 * max(float(weight @ excess / (weight @ size**2)), 0)
    doubt = (growth * earlier_noise) ** 2 + drift * size[:, None] ** 2
    steady = (np.abs(surprise[:, :1]) < _CHANCE * variance**0.5) & (earlier[:, :1] != 0)
    gain = np.maximum(doubt / (doubt + noise**2), fresh**2 * ~steady)
    return Pooled(scale * (earlier + gain * surprise / growth), scale * noise * earlier_noise / variance**0.5, fresh)
