"""Plays, clicks or purchases: item counts first, then gradient rounds on a squared loss over every listed item.

A user's loss is Σ s² over the items that they don't have, plus WANTED · Σ (s - 1)² over those that they do. The
first sum moves every item's vector, but only through h hᵀ, where h is the user's embedding. So users release that
small matrix, and the server multiplies it by the vectors.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedsocial_common.privacy.clipping import Layout
from fedsocial_common.privacy.release import Total
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.items import COUNTS, Descent, ItemTask
from fedsocial_common.tasks.plan import GRADIENTS, Stage, Step

WANTED = 10.0
_TYPICAL_ITEMS = 16.0
_LEAST_COUNT, _LEAST_CLEARANCE = 0.25, 1.8
_COUNTS_SHARE, _GRAM_SHARE = 0.2, 0.3
_EXACT = Descent(start=0.01, rate=0.03, weight_rate=0.003, momentum=0.8, penalty=30.0, weight_pull=10.0)
_NOISY = Descent(start=0.05, rate=0.3, weight_rate=0.06, momentum=0.3, penalty=0.2, weight_pull=10.0)


class Ranking(ItemTask):
    """An item's one public trait is the score that its popularity alone would earn it."""

    def __init__(self, spec: RunSpec) -> None:
        private = spec.settings.private
        super().__init__(spec, traits=1, width=8 if private else 48, descent=_NOISY if private else _EXACT)
        self.columns = self.width

    def least_count(self, noise: float) -> float:
        return max(_LEAST_COUNT, _LEAST_CLEARANCE * noise)

    def plan(self, shared: Arrays) -> list[Stage]:
        rounds = self.settings.rounds or (20 if self.settings.private else 50)
        return [Stage(COUNTS, _COUNTS_SHARE), Stage(GRADIENTS, 1 - _COUNTS_SHARE, rounds)]

    def inputs(self, purpose: str) -> tuple[str, ...]:
        return {COUNTS: (), GRADIENTS: ("count", "count_noise", "listed", "vectors", "weights")}[purpose]

    def layout(self, purpose: str, shared: Arrays) -> Layout:
        if purpose == COUNTS:
            return Layout(0, len(self.spec.catalogue), 1)
        return self.gradient_layout(shared, more=self.length * self.width)

    def server_update(self, step: Step, shared: Arrays, total: Total) -> Arrays:
        if step.stage.purpose == COUNTS:
            return self.absorb_counts(shared, total)
        targets = np.hstack([self.traits(shared), shared["vectors"]])
        gram = total.dense[self.network.size :][: self.length * self.width].reshape(self.length, self.width)
        return self.descend(step, shared, total, total.table + targets @ gram / gram_scale(targets))

    def traits(self, shared: Arrays) -> NDArray[np.float32]:
        count = shared["count"][shared["listed"]]
        return by_popularity(count, count.sum())[:, None]

    def edges(self, value: Tensor, traits: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        size = vectors.detach().norm(dim=1, keepdim=True)
        features = torch.cat([4 * traits, traits.sqrt(), (traits + 1e-4).log() / 4, size], dim=1)
        told = torch.cat([torch.full_like(traits, _TYPICAL_ITEMS**-0.5), vectors], dim=1)
        return torch.cat([traits, vectors], dim=1), told, features


def by_popularity(count: NDArray[np.floating], whole: float) -> NDArray[np.float32]:
    """The score with the least loss, for a typical user who picks items in proportion to their counts."""
    chance = np.clip(_TYPICAL_ITEMS / 2 * count / max(whole, 1e-9), 0, 1)
    return np.asarray(WANTED * chance / (1 + (WANTED - 1) * chance), np.float32)


def gram_scale(targets: NDArray[np.float32]) -> float:
    """What h hᵀ is multiplied by for its release, so that it takes a fair part of a user's bounded length."""
    return _GRAM_SHARE * float(np.linalg.norm(targets)) + 1e-6
