"""An empirical ε: canary users go through the real guard, clip, noise and sum, and a test tells who was there.

Each canary has a row of its own, so one run holds many trials (Steinke, Nasr and Jagielski 2023). The test's error
rates bound ε from below, both with no assumption about the noise's shape (Jagielski, Ullman and Oprea 2020) and,
more tightly, through the Gaussian's trade-off curve (Nasr et al. 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import betaincinv, log_ndtr, ndtr, ndtri

from fedsocial.simulation.federation import simulated_sites
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.graph import Floats
from fedsocial_common.privacy.accounting import epsilon_of
from fedsocial_common.privacy.clipping import Contributions, Layout
from fedsocial_common.privacy.release import Total
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Request
from fedsocial_common.tasks.base import Task

CONFIDENCE, TRIALS = 0.95, 400_000
_HOST, _HONEST, _COLLUDER = _GROUP = ("host", "honest", "colluder")
_THRESHOLDS = np.array([0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 4, 6])  # of the log-likelihood ratio
_LENGTH = 100  # of each of a canary's two edges, which the client has to merge and clip to 1


@dataclass(frozen=True)
class Measured:
    """`claimed` is the ledger's ε. `lower_bound` takes the noise to be Gaussian, and `plain_lower_bound` doesn't."""

    claimed: float
    rho: float
    delta: float
    lower_bound: float
    plain_lower_bound: float
    trials: int
    confidence: float = CONFIDENCE


def measure_epsilon(task: Task, requests: Sequence[Request], nobody: ClientData, trials: int = TRIALS) -> Measured:
    """`requests` are those of a private run. The clients hold `nobody`: only the canaries count."""
    guards = {
        name: site.guard for name, site in simulated_sites(task, dict.fromkeys(_GROUP, nobody), masked=True).items()
    }
    random, delta = np.random.default_rng(task.settings.seed), task.settings.delta
    present = random.random(trials) < 0.5
    # Noise that is used twice cancels for a canary whose signs differ in those two releases.
    signs = random.choice(np.array([-1, 1], np.int8), (len(requests), trials))
    # The rows after the canaries' hold noise alone.
    layout, row = Layout(0, trials + trials // 10, 1), np.tile(np.flatnonzero(present), 2)
    user, seen = np.tile(np.arange(present.sum()), 2), np.zeros((len(requests), layout.rows), np.float32)
    for number, asked in enumerate(requests):
        request = asked.model_copy(update={"group": _GROUP})
        digest = partial(messages.digest, request, {})
        canaries = Contributions.only_rows(int(present.sum()), user, row, _LENGTH * signs[number, row, None])
        # The client in league with the server adds its mask, but no noise.
        words = guards[_COLLUDER].keyring.mask(layout.size, _GROUP, digest())
        for name, parts in ((_HOST, [canaries]), (_HONEST, [])):
            words += guards[name].release(task.spec, request, digest, layout, parts).words
        seen[number] = Total.of(words, layout, 0).table[:, 0]
    ratios, rho = _log_ratios(seen[:, :trials], signs, seen[:, trials:]), guards[_HOST].ledger.spent
    gaussian, plain = lower_bounds(ratios[present], ratios[~present], delta)
    return Measured(epsilon_of(rho=rho, delta=delta), rho, delta, gaussian, plain, trials)


def lower_bounds(present: Floats, absent: Floats, delta: float) -> tuple[float, float]:
    """From Clopper–Pearson limits on the rates at each threshold, which all hold together with CONFIDENCE."""
    risk = (1 - CONFIDENCE) / (2 * len(_THRESHOLDS))
    missed, mistaken = np.sum(present[:, None] <= _THRESHOLDS, axis=0), np.sum(absent[:, None] > _THRESHOLDS, axis=0)
    hits, alarms = 1 - _most_rate(missed, len(present), risk), _most_rate(mistaken, len(absent), risk)
    telling = hits > alarms + delta
    mu = np.max(ndtri(hits[telling]) - ndtri(alarms[telling]), initial=0)
    return gaussian_epsilon(mu=mu, delta=delta), float(
        np.max(np.log((hits - delta)[telling] / alarms[telling]), initial=0)
    )


def gaussian_epsilon(*, mu: float, delta: float) -> float:
    """The least ε of a Gaussian whose mean moves by `mu` deviations (Balle and Wang 2018, Theorem 8)."""

    def excess(epsilon: float) -> float:
        return float(ndtr(mu / 2 - epsilon / mu) - np.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)) - delta)

    return float(brentq(excess, 0, mu**2 + 50 * mu)) if mu > 0 and excess(0) > 0 else 0.0


def _most_rate(events: NDArray[np.int64], trials: int, risk: float) -> Floats:
    return np.where(events < trials, betaincinv(events + 1, np.maximum(trials - events, 1), 1 - risk), 1)


def _log_ratios(seen: NDArray[np.float32], signs: NDArray[np.int8], noise: NDArray[np.float32]) -> Floats:
    """For each canary, from [releases, trials]. The noise's covariance is measured, and not taken on trust."""
    covariance = np.atleast_2d(np.cov(noise))
    precision = np.linalg.inv(covariance + np.diag(1e-4 * np.diag(covariance) + 1e-12)).astype(np.float32)
    return np.asarray(np.einsum("ij,ij->j", precision @ signs, seen - signs / np.float32(2)), np.float64)
