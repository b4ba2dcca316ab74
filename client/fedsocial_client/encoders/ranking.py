"""The network's view of plays or clicks. A user's own vector is solved for, as `tasks.least_squares` describes."""

import warnings

import numpy as np
import torch
from torch import Tensor

from fedsocial_client.data.ranked_items import RankedItems
from fedsocial_client.data.rows import Rows
from fedsocial_client.encoders.base import Encoder, ItemEdges, take
from fedsocial_common.models.batch import Segments, weighted_sums

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")

_STEPS = 2  # of conjugate gradients. In the whitened basis, more gain nothing
_FAINT = 0.25  # a user's vector is scaled to length 1, unless it is shorter than about this many typical items'


class Histories:
    """Users' items, and the two products that a solve needs. Each user's numbers follow from their own rows alone."""

    def __init__(self, rows: Rows, vectors: Tensor) -> None:
        self.items, self.vectors = Segments(torch.as_tensor(rows.user), rows.users), vectors
        self.item, self._starts = torch.as_tensor(rows.item), torch.as_tensor(rows.starts)
        self._pattern = torch.sparse_csr_tensor(
            self._starts, self.item, torch.zeros(len(rows)), (rows.users, len(vectors)), check_invariants=False
        )

    def sum(self, weights: Tensor | None = None) -> Tensor:
        """[users, width]: Σ weight · w."""
        return weighted_sums(self.vectors, self.item, self._starts[:-1], weights)

    def scores(self, users: Tensor) -> Tensor:
        """[edges]: each item's vector times its user's."""
        if not len(self.item):
            return users.new_zeros(0)
        return torch.sparse.sampled_addmm(self._pattern, users, self.vectors.T, beta=0).values()  # type: ignore[no-any-return]

    def solve(self, confidence: float, plain_sum: Tensor) -> tuple[Tensor, Tensor]:
        """z [users, width], and the weights [edges] with which it is a sum of the user's item vectors."""
        rest = direction = confidence * plain_sum
        rest_weights = direction_weights = torch.full((len(self.item),), confidence)
        solved, weights, size = torch.zeros_like(rest), torch.zeros_like(rest_weights), _dot(rest, rest)
        for step in range(_STEPS):
            scores = self.scores(direction)
            curvature = _dot(direction, direction) + (confidence - 1) * self.items.sum(scores * scores)
            rate = size / (curvature + 1e-30)
            solved = solved + rate[:, None] * direction
            weights = weights + self.items.spread(rate) * direction_weights
            if step + 1 < _STEPS:
                rest = rest - rate[:, None] * (direction + self.sum((confidence - 1) * scores))
                rest_weights = rest_weights - self.items.spread(rate) * (direction_weights + (confidence - 1) * scores)
                earlier, size = size, _dot(rest, rest)
                turn = size / (earlier + 1e-30)
                direction = rest + turn[:, None] * direction
                direction_weights = rest_weights + self.items.spread(turn) * direction_weights
        return solved, weights


class RankingEncoder(Encoder):
    """A row's value is its strength."""

    def __init__(self, items: RankedItems) -> None:
        self.items, self.length = items, items.vectors.shape[1]
        self._vectors, self._faint = torch.as_tensor(items.vectors), _FAINT * items.typical_length

    def own_vectors(self, rows: Rows) -> Tensor:
        histories = Histories(rows, self._vectors)
        solved, _ = histories.solve(self.items.confidence, histories.sum())
        return solved * self._to_unit(solved, self.items.confidence)[:, None]

    def edges(self, rows: Rows) -> ItemEdges:
        """Item vectors are scaled so that their even mean, times √n, has about the length of the own vector."""
        histories = Histories(rows, self._vectors)
        items, plain = histories.items, histories.sum()
        solved, weights = histories.solve(self.items.confidence, plain)
        to_unit = self._to_unit(solved, self.items.confidence)
        own, scale = solved * to_unit[:, None], items.spread(self._to_unit(plain, 1) * items.counts.sqrt())
        cosine = histories.scores(own) / (take(self.items.lengths, rows.item) + 1e-12)
        strength = np.log(rows.value)
        strength -= (rows.total(strength) / np.maximum(rows.counts, 1))[rows.user]
        public = np.stack([self.items.log_count[rows.item] / 2, np.log1p(rows.age()), strength], axis=1)
        count, age, relative = torch.as_tensor(public, dtype=torch.float32).unbind(1)
        vectors = weighted_sums(self._vectors, histories.item, items.bags[0], scale)
        features = torch.stack([count, 2 * cosine, age, relative], dim=1)
        return ItemEdges(items, vectors, features, weights * items.spread(to_unit) / scale, own)

    def _to_unit(self, vectors: Tensor, weight: float) -> Tensor:
        return 1 / (_dot(vectors, vectors).sqrt() + weight * self._faint)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1)
