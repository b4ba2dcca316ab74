"""User and item biases by Gaussian belief propagation, with their variances estimated from the rows.

The message to a row is what everything but that row says, so each row gets an honest leave-one-out prediction.
"""

from dataclasses import dataclass

import numpy as np

from fedsocial_client.data.rows import Floats, Rows
from fedsocial_common.data.ids import Positions

_SWEEPS = 6
_START_VARIANCE, _START_NOISE = 0.15, 0.75  # in standard units
_START_WEIGHT = 3.0  # a starting guess counts for this many measurements
_OFFSET_RIDGE = 100.0  # a client's users are presumed to be like everyone's until about this many say otherwise


@dataclass(frozen=True)
class Estimate:
    """One number for each user or item, and for each row the same number computed without that row."""

    whole: Floats
    left_out: Floats

    def __mul__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.whole * other.whole, self.left_out * other.left_out)

    @classmethod
    def known(cls, values: Floats, group: Positions) -> "Estimate":
        """A number that no single row moves."""
        return cls(values, values[group])


@dataclass(frozen=True)
class BiasPrior:
    """What other clients say of each local item's bias, as a Gaussian's natural parameters."""

    precision: Floats
    weighted_mean: Floats  # the precision times the mean


@dataclass(frozen=True)
class Biases:
    offset: float
    user: Estimate
    item: Estimate
    item_uncertainty: Estimate  # the share of its prior variance that an item's bias still has
    federated_part: Estimate  # the part of an item's bias that comes from other clients
    errors: Floats  # each row's leave-one-out error


def posterior(
    group: Positions, size: int, weight: Floats, weighted: Floats, precision: Floats | float, pull: Floats | float = 0.0
) -> tuple[Estimate, Estimate]:
    """Each group's mean and variance, from a Gaussian prior and rows that say `weighted / weight`."""
    precisions = precision + np.bincount(group, weight, size)
    pulls = pull + np.bincount(group, weighted, size)
    posterior_variance = 1 / (precisions[group] - weight)
    return Estimate(pulls / precisions, (pulls[group] - weighted) * posterior_variance), Estimate(
        1 / precisions, posterior_variance
    )


def propagate_beliefs(rows: Rows, prior: BiasPrior) -> Biases:
    """`rows.value` is in standard units."""
    items, offset, noise = len(prior.weighted_mean), 0.0, _START_NOISE
    user_variance, item_variance = _START_VARIANCE, _START_VARIANCE
    posterior_variance = 1 / (prior.precision + 1 / item_variance)
    item, item_posterior_variance = (
        Estimate.known(prior.weighted_mean * posterior_variance, rows.item),
        Estimate.known(posterior_variance, rows.item),
    )
    for _ in range(_SWEEPS):
        weight, target = 1 / (noise + item_posterior_variance.left_out), rows.value - item.left_out
        offset = _offset(rows, weight, target, user_variance)
        user, user_posterior_variance = posterior(
            rows.user, rows.users, weight, weight * (target - offset), 1 / user_variance
        )

        weight, target = 1 / (noise + user_posterior_variance.left_out), rows.value - offset - user.left_out
        precision = prior.precision + 1 / item_variance
        item, item_posterior_variance = posterior(
            rows.item, items, weight, weight * target, precision, prior.weighted_mean
        )

        errors, item_share = target - item.left_out, item_posterior_variance * _constant(1 / item_variance)
        user_variance = _variance(user, user_posterior_variance, user_variance)
        item_variance = _variance(item, item_posterior_variance, item_variance)
        unexplained = float(
            errors @ errors - np.sum(user_posterior_variance.left_out + item_posterior_variance.left_out)
        )
        noise = max((unexplained + _START_WEIGHT * _START_NOISE) / (len(rows) + _START_WEIGHT), 0.02)
    return Biases(
        offset, user, item, item_share, item_posterior_variance * Estimate.known(prior.weighted_mean, rows.item), errors
    )


def _constant(value: float) -> Estimate:
    return Estimate(np.array(value), np.array(value))


def _offset(rows: Rows, weight: Floats, target: Floats, user_variance: float) -> float:
    """The mean of the users' biases, each weighted by how well it is known."""
    precision = rows.total(weight)
    damping = 1 / (1 + precision * user_variance)
    return float(damping @ rows.total(weight * target) / (damping @ precision + _OFFSET_RIDGE / user_variance))


def _variance(bias: Estimate, posterior_variance: Estimate, variance: float) -> float:
    """MacKay's fixed point for the prior variance."""
    measured = float(np.sum(1 - posterior_variance.whole / variance))
    return (float(bias.whole @ bias.whole) + _START_WEIGHT * _START_VARIANCE) / (measured + _START_WEIGHT)
