"""A sum that two runs have both released is known better than from either, since their noise is independent."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_CHANCE = 3  # deviations by which two sums may differ through noise alone


def pool(now: Floats, noise: float, earlier: Floats, earlier_noise: float) -> tuple[Floats, float]:
    """The precision-weighted mean of two tables [items, columns], and the noise in its first column.

    The last column says how much data a sum has, and the earlier table is scaled up to match. An item whose sum has
    changed by more than chance keeps its new row. So does every item in a first run, or with exact sums.
    """
    overlap = float(now[:, -1] @ np.maximum(earlier[:, -1], 0))
    if not (noise and earlier_noise and overlap > 0):
        return now, noise
    growth = overlap / float(earlier[:, -1] @ np.maximum(earlier[:, -1], 0))
    step, spread = growth * earlier - now, math.hypot(noise, growth * earlier_noise)
    steady = np.abs(step[:, :1]) < _CHANCE * spread
    return now + steady * (noise / spread) ** 2 * step, noise * growth * earlier_noise / spread
