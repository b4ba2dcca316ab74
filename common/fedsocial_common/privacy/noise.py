"""The distributed discrete Gaussian (Kairouz, Liu and Steinke 2021)."""

import math
import secrets

import numpy as np
from numpy.typing import NDArray
from randomgen import AESCounter

# From here up, a sum of n shares costs what one Gaussian would, but for a term below n * 1e-67 for each number
# released (their Proposition 13).
MIN_DEVIATION = 4.0
# Doubles are too coarse to give wider noise even last bits, through which a sum would show. Narrower noise covers them.
_WIDEST_EVEN, _NARROWER = 2.0**30, 2.0**-16


def generator(seed: tuple[int, ...] | None = None) -> np.random.Generator:
    """AES in counter mode. Only a simulation gives a seed."""
    if seed is None:
        return np.random.Generator(AESCounter(key=secrets.randbits(128)))
    return np.random.Generator(AESCounter(np.random.SeedSequence(seed)))


def share_of(deviation: float, *, group: int, colluders: int) -> float:
    """One client's deviation, such that the clients who aren't colluding add `deviation` between them."""
    return deviation / math.sqrt(max(group - colluders, 1))


def discrete_gaussian(deviation: float, size: int, source: np.random.Generator) -> NDArray[np.int64]:
    """Rejection from the discrete Laplace (Canonne, Kamath and Steinke 2020, Algorithms 2, 3), in double precision."""
    scale = math.floor(deviation) + 1
    draws = np.empty(size, np.int64)
    filled = 0
    while filled < size:
        # Three in four are accepted. Small batches stay in the processor's cache.
        tries = min(int((size - filled) * 1.4) + 16, 1 << 15)
        far, lot = source.standard_exponential((2, tries))
        length, negative = np.floor(far * scale), source.integers(2, size=tries, dtype=np.bool_)
        # With either sign, zero would come twice as often as it should.
        kept = ((length - deviation**2 / scale) ** 2 < lot * (2 * deviation**2)) & (length >= negative)
        accepted = np.compress(kept, length * (1.0 - 2.0 * negative))[: size - filled]
        draws[filled : filled + len(accepted)] = accepted
        filled += len(accepted)
    if deviation > _WIDEST_EVEN:
        draws += discrete_gaussian(deviation * _NARROWER, size, source)
    return draws
