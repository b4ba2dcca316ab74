"""The distributed discrete Gaussian (Kairouz, Liu and Steinke 2021)."""

import math
import secrets

import numpy as np
from numpy.typing import NDArray
from randomgen import AESCounter

# From here up, a sum of n shares costs what one Gaussian would, but for a term below n * 1e-67 for each number
# released (their Proposition 13).
MIN_DEVIATION = 4.0
# From here up, a Gaussian of variance σ² - 1/12, rounded, has the probabilities of the discrete Gaussian of variance σ²
# to double precision: z deviations out, they differ by a factor of about 1 + z⁴/(2880 σ⁴).
_ROUNDING_IS_EXACT = 2.0**15
_BATCH = 1 << 15  # numbers drawn at a time, which stay in the processor's cache
# Doubles are too coarse to give wider noise even last bits, through which a sum would show. Narrower noise covers them.
_WIDEST_EVEN, _NARROWER = 2.0**30, 2.0**-16


def generator(seed: tuple[int, ...] | None = None) -> np.random.Generator:
    """AES in counter mode. Only a simulation gives a seed."""
    if seed is None:
        return np.random.Generator(AESCounter(key=secrets.randbits(128)))
    return np.random.Generator(AESCounter(np.random.SeedSequence(seed)))


def share_of(deviation: float, *, fewest: int, colluders: int) -> float:
    """σ/√max(m - t, 1): one client's deviation, such that the honest among any m add `deviation` between them."""
    return deviation / math.sqrt(max(fewest - colluders, 1))


def discrete_gaussian(deviation: float, size: int, source: np.random.Generator) -> NDArray[np.int64]:
    draws = (_by_rejection if deviation < _ROUNDING_IS_EXACT else _by_rounding)(deviation, size, source)
    if deviation > _WIDEST_EVEN:
        draws += discrete_gaussian(deviation * _NARROWER, size, source)
    return draws


def _by_rounding(deviation: float, size: int, source: np.random.Generator) -> NDArray[np.int64]:
    draws, before_rounding = np.empty(size, np.int64), math.sqrt(deviation**2 - 1 / 12)
    for start in range(0, size, _BATCH):
        batch = source.normal(0, before_rounding, min(size - start, _BATCH))
        draws[start : start + _BATCH] = np.rint(batch, out=batch)
    return draws


def _by_rejection(deviation: float, size: int, source: np.random.Generator) -> NDArray[np.int64]:
    """Rejection from the discrete Laplace (Canonne, Kamath and Steinke 2020, Algorithms 2, 3), in double precision."""
    scale = math.floor(deviation) + 1
    draws = np.empty(size, np.int64)
    filled = 0
    while filled < size:
        tries = min(int((size - filled) * 1.4) + 16, _BATCH)  # three in four are accepted
        far, lot = source.standard_exponential((2, tries))
        length, negative = np.floor(far * scale), source.integers(2, size=tries, dtype=np.bool_)
        # With either sign, zero would come twice as often as it should.
        kept = ((length - deviation**2 / scale) ** 2 < lot * (2 * deviation**2)) & (length >= negative)
        accepted = np.compress(kept, length * (1.0 - 2.0 * negative))[: size - filled]
        draws[filled : filled + len(accepted)] = accepted
        filled += len(accepted)
    return draws
