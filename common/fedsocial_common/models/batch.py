"""A batch of users and their neighbours, and the segment operations that handle all of them in one pass."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

EDGE_FEATURES = 4


@dataclass(frozen=True, eq=False)
class Segments:
    """Edges grouped by user: edge k belongs to `owner[k]`, which never falls as k rises."""

    owner: Tensor
    users: int
    noted: list[Tensor] | None = None  # if a list, it collects each layer's attention, for an explanation

    @classmethod
    def none(cls, users: int) -> "Segments":
        return cls(torch.zeros(0, dtype=torch.int64), users)

    def __len__(self) -> int:
        return len(self.owner)

    @cached_property
    def counts(self) -> Tensor:
        return torch.bincount(self.owner, minlength=self.users)

    @cached_property
    def bags(self) -> tuple[Tensor, Tensor]:
        """Each edge's position, and where each user's edges start."""
        return torch.arange(len(self), device=self.owner.device), self.counts.cumsum(0) - self.counts

    def sum(self, values: Tensor) -> Tensor:
        """[edges, ...] to [users, ...]."""
        return _Sum.apply(values, self)  # type: ignore[no-untyped-call, no-any-return]

    def spread(self, values: Tensor) -> Tensor:
        """[users, ...] to [edges, ...]."""
        return _Spread.apply(values, self)  # type: ignore[no-untyped-call, no-any-return]

    def mean(self, values: Tensor) -> Tensor:
        """[edges, width] to [users, width], which is zero for a user with no edges."""
        return self.sum(values) / self.counts.clamp(min=1)[:, None]

    def dot(self, keys: Tensor, values: Tensor) -> Tensor:
        """Each of `values` [edges, width] with its user's key. `keys` is [users, width], or [width] for all."""
        return values @ keys if keys.dim() == 1 else (self.spread(keys) * values).sum(-1)

    def softmax(self, scores: Tensor) -> Tensor:
        """Over each user's edges, for `scores` [edges, ...]."""
        top = torch.segment_reduce(scores.detach(), "max", lengths=self.counts, unsafe=True)
        raised = (scores - top.index_select(0, self.owner)).exp()
        return self.note(raised / self.spread(self.sum(raised)))

    def note(self, attention: Tensor) -> Tensor:
        if self.noted is not None and len(self):
            self.noted.append(attention.detach().reshape(len(self), -1).mean(dim=1))
        return attention

    def attend(self, scores: Tensor, values: Tensor) -> Tensor:
        """Σ softmax(scores) · values, from [edges] and [edges, width] to [users, width]."""
        return self.sum(self.softmax(scores)[:, None] * values)


@dataclass(frozen=True, eq=False)
class Batch:
    """What a model sees. For classification there are no items, and `own` holds the users' features."""

    own: Tensor  # [users, width]: each user's own vector e
    scale: Tensor  # [users]: √(the user's number of items), which turns a mean of items into the scale of e
    items: Segments
    item_vectors: Tensor  # [item edges, width]
    item_features: Tensor  # [item edges, EDGE_FEATURES]: such as the item's bias and count, and the user's rating
    friends: Segments
    friend: Tensor  # [friend edges]: the friend's position among the users


def transform(matrix: Tensor, vectors: Tensor) -> Tensor:
    """W x for `vectors` [users, in]. W is [out, in], or [users, out, in] when each user has a copy."""
    return vectors @ matrix.T if matrix.dim() == 2 else (matrix * vectors[:, None, :]).sum(-1)


def _sum(values: Tensor, segments: Segments) -> Tensor:
    if values.dim() == 1 or not values.numel():
        return values.new_zeros(segments.users, *values.shape[1:]).index_add_(0, segments.owner, values)
    # Several times quicker than index_add_ on rows.
    edges, starts = segments.bags
    return embedding_bag(edges, values.flatten(1).contiguous(), starts, mode="sum").view(-1, *values.shape[1:])


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, segments: Segments) -> Tensor:
        context.segments = segments
        return _sum(values.detach(), segments)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.contiguous().index_select(0, context.segments.owner), None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, segments: Segments) -> Tensor:
        context.segments = segments
        return values.contiguous().index_select(0, segments.owner)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _sum(gradient, context.segments), None
