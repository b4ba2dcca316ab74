"""The listed items of a ranking model, and how an embedding h scores them.

    score = gain(count, ‖w‖) · h·w + bias(count, ‖w‖)

An item's vector w grows with its popularity, and how far either should count differs from one data set to the next. The
`head` has the weights of the gain and the bias, after the two that mix the user's own vector with the network's output.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.data.rows import Singles
from fedsocial_common.settings.training import Training

MIX, GAIN, BIAS = slice(0, 2), slice(2, 5), slice(5, 8)
# Where the head starts: the gain for a vector of typical length, and the slope of the bias in the log of the count.
_START_GAIN, START_SLOPE = 2.6, 0.6


@dataclass(frozen=True, eq=False)
class RankedItems:
    vectors: Singles  # [listed, width]
    lengths: Singles  # [listed]
    log_count: Singles  # [listed]: less that of a typical row's item
    typical_length: float
    confidence: float

    @classmethod
    def of(cls, vectors: Singles, count: Singles, noise: float, confidence: float) -> "RankedItems":
        lengths, weights = np.linalg.norm(vectors, axis=1), np.maximum(count, 0) + 1e-9
        typical = float(lengths @ weights / max(weights.sum(), 1e-9)) + 1e-12
        return cls(vectors.copy(), lengths, log_count(count, count, noise), typical, confidence)

    @cached_property
    def gain_terms(self) -> Singles:
        """[listed, 3]."""
        length = np.log((self.lengths / self.typical_length + 0.3) / 1.3)
        return np.stack([np.full_like(length, 0.5), self.log_count / 4, length], axis=1)

    @cached_property
    def bias_terms(self) -> Singles:
        """[listed, 3]."""
        half = self.log_count / 2
        return np.stack([half, np.maximum(half, 0), np.minimum(self.lengths / self.typical_length, 3)], axis=1)

    def gains(self, head: Singles, items: np.ndarray | slice = slice(None)) -> Singles:
        """What each item's vector is multiplied by."""
        gain = np.exp((self.gain_terms[items] * head[GAIN]).sum(axis=1))
        return np.asarray(_START_GAIN * gain / self.typical_length, np.float32)

    def biases(self, head: Singles, items: np.ndarray | slice = slice(None)) -> Singles:
        """Beyond START_SLOPE times the log of the count."""
        return np.asarray((self.bias_terms[items] * head[BIAS]).sum(axis=1), np.float32)


def log_count(count: NDArray[np.floating], among: NDArray[np.floating], noise: float) -> Singles:
    """Less its mean over the rows of the items `among`. The floor keeps rare items' noise from mattering."""
    floor, weights = 0.3 + noise / 4, np.maximum(among, 0) + 1e-9
    centre = np.log(weights + floor) @ weights / max(weights.sum(), 1e-9)
    return np.asarray(np.log(np.maximum(count, 0) + floor) - centre, np.float32)


def mix_of(head: Singles, settings: Training) -> Singles:
    """Of the own vector and the network's output. A published network starts at random, so it starts nearly silent."""
    return np.asarray(
        ([0, 1] if settings.variant == "tuned" else [1, 0.01]) + head[MIX] * mix_pace(settings), np.float32
    )


def mix_pace(settings: Training) -> Singles:
    return np.array([0.5, 0.5 if settings.variant == "tuned" else 0.05], np.float32)
