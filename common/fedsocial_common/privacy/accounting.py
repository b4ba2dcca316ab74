"""Zero-concentrated differential privacy (Bun and Steinke 2016).

Costs ρ add up, and a fixed limit on their sum holds even when the server chooses each cost as it goes
(Feldman and Zrnic 2021, Theorem 4.3).
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# Every Rényi order gives a valid bound; a fine grid makes the best of them tight.
_ORDERS = 1 + np.geomspace(1e-3, 1e6, 4000)


def cost_of(*, noise: float) -> float:
    """ρ of a Gaussian release whose deviation is `noise` times the sensitivity."""
    return 1 / (2 * noise**2)


def noise_for(*, rho: float) -> float:
    return float((2 * rho) ** -0.5)


def epsilon_of(*, rho: float, delta: float) -> float:
    """The ε at which ρ-zCDP is (ε, δ)-DP."""
    return max(0.0, float(np.min(rho * _ORDERS + _conversion(delta)))) if rho > 0 else 0.0


@lru_cache
def rho_of(*, epsilon: float, delta: float) -> float:
    """The largest ρ that is (ε, δ)-DP."""
    return max(0.0, float(np.max((epsilon - _conversion(delta)) / _ORDERS)))


def _conversion(delta: float) -> NDArray[np.float64]:
    """What each order adds to its divergence to give ε (Canonne, Kamath and Steinke 2020, Proposition 12)."""
    added: NDArray[np.float64] = np.log1p(-1 / _ORDERS) - (np.log(delta) + np.log(_ORDERS)) / (_ORDERS - 1)
    return added
