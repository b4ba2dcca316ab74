"""What a peer is given for one gradient round. It needs only torch, so that pfl's environment can read it too.

The rows come with their values worked out and their halves dealt, which our own round has to pay for.
"""

import statistics
import time
from dataclasses import dataclass
from itertools import pairwise

import torch

from tests.harness.one_by_one import embed_one

# Noise costs the same whatever its size. At this size the sums can still be compared.
NOISE = 1e-6


@dataclass
class Workload:
    weights: dict  # by name
    vectors: torch.Tensor  # [listed, columns]: an item as a target, then what having rated it says of a user
    traits: torch.Tensor  # [listed, 2]
    users: list  # for each user, (item, value, second), where `second` marks the rows of their second half
    stretch: float  # a gradient is multiplied by this, and then clipped to a length of 1
    part: float  # before that, the weights' gradient is cut to this part of the vectors' length, plus `least`
    least: float

    def edges(self, vectors, item, value):
        """For some rows: the item as a target, what it tells the user, and the edge's features."""
        traits, value = self.traits[item], value[..., None]
        width = len(self.weights["items.W"]) - traits.shape[-1]
        targets = torch.cat([traits, vectors[..., :width]], dim=-1)
        return targets, value * targets + vectors[..., width:], torch.cat([value, value.abs(), 4 * traits], dim=-1)

    def loss_of_one(self, weights, vectors, item, value, second):
        """Each half of a user's rows predicts the other. `vectors` are those of the user's items."""
        targets, told, features = self.edges(vectors, item, value)
        loss = 0
        for seen, asked in ((second, ~second), (~second, second)):
            items = told[seen]
            e = embed_one(weights, items.mean(dim=0) * len(item) ** 0.5, items, (), features[seen], len(item))
            loss = loss + (targets[asked] @ e - value[asked]).square().sum() / 2
        return self.stretch * loss

    def room(self, weights_norm, vectors_norm):
        """The multiplier of the weights' gradient."""
        return ((self.part * vectors_norm + self.least) / weights_norm).clamp(max=1)

    def factors(self, weights_norm, vectors_norm):
        """The multipliers of the weights' gradient and of the vectors', with clipping."""
        room = self.room(weights_norm, vectors_norm)
        clip = 1 / torch.hypot(room * weights_norm, vectors_norm).clamp(min=1)
        return room * clip, clip


def timed(work, *, seconds=2.0):
    """The median CPU time of `work()`, which is repeated for about so many seconds, and its first result."""
    marks = [time.process_time()]
    result = work()
    marks.append(time.process_time())
    while marks[-1] - marks[0] < seconds:
        work()
        marks.append(time.process_time())
    return statistics.median_low(later - earlier for earlier, later in pairwise(marks)), result
