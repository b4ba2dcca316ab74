"""Ratings: the mean, item counts and item biases first, then gradient rounds on what the biases leave.

Everything after the first release is in standard units, (rating - mean) / deviation.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedsocial_common.errors import InputError
from fedsocial_common.privacy.clipping import Layout
from fedsocial_common.privacy.release import Total
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.items import COUNTS, Descent, ItemTask
from fedsocial_common.tasks.plan import GRADIENTS, Stage, Step
from fedsocial_common.tasks.pooling import pool

MOMENTS, BIASES = "moments", "biases"
PUBLIC_TRAITS = 2  # an item's bias and popularity come before its vector
USUAL_GAIN = 1.2  # of a row that is scaled to length 1: about one over a residual's deviation
Floats = NDArray[np.float64]

_LEAST_COUNT, _LEAST_CLEARANCE = 1.0, 8.0
_CLEAR, _MORE = 20, 0.55
_EXACT = Descent(start=0.05, rate=0.05, weight_rate=0.005, momentum=0.8, penalty=18.0, weight_pull=150.0)
_NOISY = Descent(start=0.05, rate=0.2, weight_rate=0.04, momentum=0.3, penalty=1.0, weight_pull=10.0)


class Rating(ItemTask):
    """Also shares `moments` (users, mean, deviation), `bias` [items] with its `bias_variance`, and for each item the
    sum `evidence`, which is `gain` times its bias plus noise, with the `earlier_bias` that it was computed from."""

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec, traits=PUBLIC_TRAITS, width=8, descent=_NOISY if spec.settings.private else _EXACT)
        if self.settings.scale is None:
            raise InputError("Ratings need a scale. Give the lowest and the highest, as in --scale 1 5.")
        self.low, self.high = self.settings.scale
        # An item has a vector as a target, and a second one for what having rated it says of a user.
        self.columns = self.width + self.length if self.width else 0

    def initial(self) -> Arrays:
        zeros = np.zeros(len(self.spec.catalogue), np.float32)
        return super().initial() | {
            "moments": np.array([1, (self.low + self.high) / 2, (self.high - self.low) / 4]),
            "bias": zeros,
            "earlier_bias": zeros,
            "evidence": zeros,
            "gain": zeros,
            "bias_variance": np.array([0.1]),
            "evidence_noise": np.zeros(1),
        }

    def least_count(self, noise: float) -> float:
        return max(_LEAST_COUNT, _LEAST_CLEARANCE * noise)

    def plan(self, shared: Arrays) -> list[Stage]:
        private = self.settings.private
        # Vectors are worth paying for as far as people rate items whose counts are far above the noise.
        count = shared["count"].astype(np.float64)
        clear = count[count > _CLEAR * shared["count_noise"]].sum() / max(count.sum(), 1e-9)
        gradients = 0.105 + _MORE * float(clear) ** 2
        moments, counts = 0.01, 0.23
        return [
            Stage(MOMENTS, moments),
            Stage(COUNTS, counts),
            Stage(BIASES, 1 - moments - counts - gradients, 1 if private else 6),
            Stage(GRADIENTS, gradients, self.settings.rounds or (10 + round(30 * clear) if private else 40)),
        ]

    def inputs(self, purpose: str) -> tuple[str, ...]:
        return {
            MOMENTS: (),
            COUNTS: (),
            BIASES: ("moments", "met_count", "count_noise", "bias"),
            GRADIENTS: ("moments", "count", "count_noise", "bias", "listed", "vectors", "weights"),
        }[purpose]

    def layout(self, purpose: str, shared: Arrays) -> Layout:
        items, exact = len(self.spec.catalogue), not self.settings.private
        if purpose == GRADIENTS:
            return self.gradient_layout(shared)
        return {MOMENTS: Layout(3), COUNTS: Layout(0, items, 1), BIASES: Layout(0, items, 1 + exact)}[purpose]

    def server_update(self, step: Step, shared: Arrays, total: Total) -> Arrays:
        purpose = step.stage.purpose
        if purpose == MOMENTS:
            return self._absorb_moments(total)
        if purpose == COUNTS:
            return self.absorb_counts(shared, total)
        return (
            self._absorb_biases(shared, total) if purpose == BIASES else self.descend(step, shared, total, total.table)
        )

    def traits(self, shared: Arrays) -> NDArray[np.float32]:
        """Scaled so that, with W_h = I, the model starts near a ridge regression of a user's residuals on them."""
        bias, count = (shared[name][shared["listed"]] for name in ("bias", "count"))
        return np.stack([0.5 * bias, 0.12 * popularity(count, count)], axis=1).astype(np.float32)

    def edges(self, value: Tensor, traits: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        first, second = vectors.split_with_sizes([self.width, self.columns - self.width], dim=1)
        targets, value = torch.cat([traits, first], dim=1), value[:, None]
        told = value * targets + second if self.width else value * targets
        return targets, told, torch.cat([value, value.abs(), traits * 4], dim=1)

    def _absorb_moments(self, total: Total) -> Arrays:
        """Each user sent (1, mean of x, mean of 2x² - 1)/√3, for ratings x on [-1, 1]."""
        users, first, second = total.dense * np.sqrt(3)
        users = max(users, 1)
        # With few users, fall back on the middle of the scale and a deviation of a quarter of it.
        trust = 1 / (1 + 3 * (total.noise / users / 0.3) ** 2)
        mean = np.clip(trust * first / users, -1, 1)
        variance = 0.25 + trust * ((second / users + 1) / 2 - mean**2 - 0.25)
        least = min(0.25, max(2 * total.noise / users, 1e-6))
        half = (self.high - self.low) / 2
        return {"moments": np.array([users, self.low + half * (1 + mean), half * np.sqrt(np.clip(variance, least, 1))])}

    def _absorb_biases(self, shared: Arrays, total: Total) -> Arrays:
        evidence = total.table[:, 0]
        if self.settings.private:
            # A user's row had length 1, so its scale follows from how much of a typical row is emphasised.
            count, weight = shared["count"], emphasis(shared["met_count"], shared["count_noise"])
            gain = (
                USUAL_GAIN
                * shared["met_count"]
                * weight
                / np.sqrt(np.sum(count * weight**2) / max(count.sum(), 1e-9) + 1e-9)
            )
        else:
            gain = total.table[:, 1]
        earlier = np.column_stack([shared["evidence"], shared["gain"]]).astype(np.float64)
        sums, noise = pool(np.column_stack([evidence, gain]), total.noise, earlier, float(shared["evidence_noise"][0]))
        evidence, gain = sums.T
        precision, pull = natural(evidence, gain, noise)
        clear = shared["count"] >= 3 * shared["count_noise"]
        variance = _bias_variance(precision[clear], pull[clear])
        return {
            "earlier_bias": shared["bias"],
            "bias": (pull / (precision + 1 / variance)).astype(np.float32),
            "evidence": evidence.astype(np.float32),
            "gain": gain.astype(np.float32),
            "bias_variance": np.array([variance]),
            "evidence_noise": np.array([noise]),
        }


def popularity(count: NDArray[np.floating], among: NDArray[np.floating]) -> Floats:
    """The log of a count, in standard units of the items that people have."""
    weight = np.maximum(among, 0).astype(np.float64) + 1e-9
    logs = np.log(0.1 + weight)
    centre = np.average(logs, weights=weight)
    spread = np.sqrt(np.average((logs - centre) ** 2, weights=weight) + 0.01)
    return np.asarray((np.log(0.1 + np.maximum(count, 0)) - centre) / spread, np.float64)


def emphasis(met_count: NDArray[np.floating], noise: Floats) -> Floats:
    """How much of a user's bounded length goes to each item: little to one whose sum would drown in noise anyway."""
    count = np.maximum(met_count, 0).astype(np.float64)
    return np.asarray(np.sqrt(count / (count + 0.3 * noise + 1e-9)))


def natural(evidence: Floats, gain: Floats, noise: float) -> tuple[Floats, Floats]:
    """What the sums say of each bias, as a Gaussian's precision and its precision times its mean."""
    gain = np.maximum(gain, 0)
    # An exact sum is weighted by its ratings' precisions, so its variance is its gain. A clipped term is smaller.
    variance = noise**2 + gain * (0.5 if noise else 1) + 1e-9
    return gain**2 / variance, gain * evidence / variance


def _bias_variance(precision: Floats, pull: Floats) -> float:
    """The prior variance of item biases that makes the sums most likely, held weakly toward a tenth."""
    informative = precision > 0.05
    precision, pull = precision[informative], pull[informative]
    choices = np.geomspace(0.005, 1, 30)
    fits = [np.sum(pull**2 / (precision + 1 / v) - np.log1p(precision * v)) - 2 * np.log(v / 0.1) ** 2 for v in choices]
    return float(choices[np.argmax(fits)])
