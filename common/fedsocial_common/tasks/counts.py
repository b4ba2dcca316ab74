"""What noisy item counts say about the true ones."""

import numpy as np
from numpy.typing import NDArray

_CLEAR = 10  # deviations above which a count is taken as it is


def denoise(noisy: NDArray[np.float64], noise: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each count's posterior mean, and the same given that some user has the item, which makes it likelier large.

    In a large catalogue most counts of three deviations are noise, and in a small one most are real. So the prior
    is the one that fits all the counts best (nonparametric empirical Bayes).
    """
    if not noise:
        return noisy, noisy
    standard = noisy / noise
    seen, edges = np.histogram(standard, bins=150, range=(-5, _CLEAR))
    centres = (edges[1:] + edges[:-1]) / 2
    support = np.geomspace(0.02, _CLEAR + 3, 40)
    likelihood = np.exp(-((centres[:, None] - support) ** 2) / 2)
    # Popularity has a heavy tail. Starting there and stopping early keeps the prior smooth.
    prior = 1 / support
    for _ in range(100):
        prior = prior * (likelihood.T @ ((seen + 1e-3) / (likelihood @ prior)))
    zeroth, first, second = (likelihood @ (prior * support**power) for power in range(3))
    plain, met = (
        np.where(standard < _CLEAR, noise * np.interp(standard, centres, posterior), noisy)
        for posterior in (first / zeroth, second / first)
    )
    return plain, met
