"""A sum that two runs have both released is known better than from either, since their noise is independent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_CHANCE = 3  # deviations by which two sums may differ through noise alone


class Pooled(NamedTuple):
    sums: Floats  # as large as those of the run with more data
    noise: float  # in the first column
    fresh: float  # how much data the new sums had beside that, up to 1


def pool(now: Floats, noise: float, earlier: Floats, earlier_noise: float) -> Pooled:
    """The precision-weighted mean of two tables [items, columns], where now ≈ growth · earlier + noise.

    The last column says how much data a sum has, and gives the growth. An item that is new, or whose sum has changed by
    more than chance, follows its new row. In a first run, or with exact sums, the new table stands.
    """
    size = np.maximum(earlier[:, -1], 0)
    if not (noise and earlier_noise and size.any()):
        return Pooled(now, noise, 1.0)
    growth = max(float(now[:, -1] @ size / (size @ size)), 1e-6)
    surprise, variance = now - growth * earlier, noise**2 + (growth * earlier_noise) ** 2
    steady = (np.abs(surprise[:, :1]) < _CHANCE * variance**0.5) & (earlier[:, :1] != 0)
    fresh, scale, kalman_gain = min(growth, 1), max(growth, 1), growth * earlier_noise**2 / variance
    gain = np.where(steady, kalman_gain, max(fresh**2 / growth, kalman_gain))
    return Pooled(scale * (earlier + gain * surprise), scale * noise * earlier_noise / variance**0.5, fresh)
