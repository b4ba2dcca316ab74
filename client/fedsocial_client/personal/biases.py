"""User and item biases by Gaussian belief propagation, with their variances estimated from the rows.

The message to a row is what everything but that row says, so each row gets an honest leave-one-out prediction.
"""

from dataclasses import dataclass

import numpy as np

from fedsocial_client.data.graph import Floats, Rows
from fedsocial_common.data.ids import Positions

_SWEEPS = 6
_START_VARIANCE, _START_NOISE = 0.15, 0.75  # in standard units
_START_WEIGHT = 3.0  # a starting guess counts for this many measurements
_OFFSET_RIDGE = 100.0  # a client's users are presumed to be like everyone's until about this many say otherwise


@dataclass(frozen=True)
class Estimate:
    """One number for each user or item, and for each row the same number computed without that row."""

    whole: Floats
    without: Floats

    def __mul__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.whole * other.whole, self.without * other.without)

    @classmethod
    def known(cls, values: Floats, group: Positions) -> "Estimate":
        """A number that no single row moves."""
        return cls(values, values[group])


@dataclass(frozen=True)
class Prior:
    """What other clients say of each local item's bias, as a Gaussian's natural parameters."""

    precision: Floats
    pull: Floats


@dataclass(frozen=True)
class Biases:
    offset: float
    user: Estimate
    item: Estimate
    item_doubt: Estimate  # the share of its prior variance that an item's bias still has
    hearsay: Estimate  # the part of an item's bias that comes from other clients
    errors: Floats  # each row's leave-one-out error


def posterior(
    group: Positions, size: int, weight: Floats, weighted: Floats, precision: Floats | float, pull: Floats | float = 0.0
) -> tuple[Estimate, Estimate]:
    """Each group's mean and variance, from a Gaussian prior and rows that say `weighted / weight`."""
    precisions = precision + np.bincount(group, weight, size)
    pulls = pull + np.bincount(group, weighted, size)
    doubt = 1 / (precisions[group] - weight)
    return Estimate(pulls / precisions, (pulls[group] - weighted) * doubt), Estimate(1 / precisions, doubt)


def fit_biases(rows: Rows, prior: Prior) -> Biases:
    """`rows.value` is in standard units."""
    items, offset, noise = len(prior.pull), 0.0, _START_NOISE
    user_variance, item_variance = _START_VARIANCE, _START_VARIANCE
    doubt = 1 / (prior.precision + 1 / item_variance)
    item, item_doubt = Estimate.known(prior.pull * doubt, rows.item), Estimate.known(doubt, rows.item)
    for _ in range(_SWEEPS):
        weight, target = 1 / (noise + item_doubt.without), rows.value - item.without
        offset = _offset(rows, weight, target, user_variance)
        user, user_doubt = posterior(rows.user, rows.users, weight, weight * (target - offset), 1 / user_variance)

        weight, target = 1 / (noise + user_doubt.without), rows.value - offset - user.without
        precision = prior.precision + 1 / item_variance
        item, item_doubt = posterior(rows.item, items, weight, weight * target, precision, prior.pull)

        errors, item_share = target - item.without, item_doubt * _constant(1 / item_variance)
        user_variance = _variance(user, user_doubt, user_variance)
        item_variance = _variance(item, item_doubt, item_variance)
        unexplained = float(errors @ errors - np.sum(user_doubt.without + item_doubt.without))
        noise = max((unexplained + _START_WEIGHT * _START_NOISE) / (len(rows) + _START_WEIGHT), 0.02)
    return Biases(offset, user, item, item_share, item_doubt * Estimate.known(prior.pull, rows.item), errors)


def _constant(value: float) -> Estimate:
    return Estimate(np.array(value), np.array(value))


def _offset(rows: Rows, weight: Floats, target: Floats, user_variance: float) -> float:
    """The mean of the users' biases, each weighted by how well it is known."""
    precision = rows.total(weight)
    damping = 1 / (1 + precision * user_variance)
    return float(damping @ rows.total(weight * target) / (damping @ precision + _OFFSET_RIDGE / user_variance))


def _variance(bias: Estimate, doubt: Estimate, variance: float) -> float:
    """MacKay's fixed point for the prior variance."""
    measured = float(np.sum(1 - doubt.whole / variance))
    return (float(bias.whole @ bias.whole) + _START_WEIGHT * _START_VARIANCE) / (measured + _START_WEIGHT)
