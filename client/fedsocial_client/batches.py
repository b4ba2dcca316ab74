"""From a client's rows to the batches that a model sees."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedsocial_client.data.graph import Friendships, Rows
from fedsocial_common.data.ids import Positions, hash_uniform
from fedsocial_common.models.batch import Batch, Segments


@dataclass(frozen=True)
class Circle:
    """Whom each user attends to. With n users here, friend n + k has the vector `remote_friends[k]`."""

    friendships: Friendships
    remote_friends: NDArray[np.float32] | Tensor | None = None

    def doubled(self, users: int) -> "Circle":
        """For a batch that holds each user twice."""
        user, friend = self.friendships.user, self.friendships.friend
        first = np.where(friend < users, friend, friend + users)
        return Circle(Friendships(np.r_[user, user + users], np.r_[first, friend + users]), self.remote_friends)


def batch_of(items: Segments, vectors: Tensor, features: Tensor, counts: Positions, circle: Circle | None) -> Batch:
    """A user's own vector is the even mean of their items' vectors, times √n. It needs no state between rounds.

    RemoteFriends come after the users, as users without items.
    """
    scale = torch.as_tensor(counts, dtype=vectors.dtype).sqrt()
    own = items.sum(vectors) * (scale / items.counts.clamp(min=1))[:, None]
    if circle is None:
        return Batch(own, scale, items, vectors, features, Segments.none(items.users), items.owner[:0])
    if circle.remote_friends is not None:
        own = torch.cat([own, torch.as_tensor(circle.remote_friends)])
        scale = torch.cat([scale, torch.zeros(len(circle.remote_friends))])
        items = Segments(items.owner, len(own))
    friends = Segments(torch.as_tensor(circle.friendships.user), len(own))
    return Batch(own, scale, items, vectors, features, friends, torch.as_tensor(circle.friendships.friend))


@dataclass(frozen=True)
class Halves:
    """Each user's rows, dealt into two halves that predict each other, so that no item is attended to in its own
    prediction. The deal follows from the ids and the round. In the batch, user u's halves are u and users + u."""

    users: int
    counts: Positions  # [users]
    user: Positions  # [rows], in the batch's order, as are the next two
    item: Positions
    value: Tensor
    context: Segments

    @classmethod
    def deal(cls, rows: Rows, salt: int) -> "Halves":
        second = hash_uniform(rows.key, salt) < 0.5
        first = np.flatnonzero(~second)
        order = np.concatenate([first, np.flatnonzero(second)])
        user, value = rows.user[order], torch.as_tensor(rows.value[order], dtype=torch.float32)
        halves = np.concatenate([user[: len(first)], user[len(first) :] + rows.users])
        context = Segments(torch.as_tensor(halves), 2 * rows.users)
        return cls(rows.users, rows.counts, user, rows.item[order], value, context)

    def batch(self, vectors: Tensor, features: Tensor, circle: Circle | None) -> Batch:
        return batch_of(self.context, vectors, features, np.tile(self.counts, 2), circle and circle.doubled(self.users))

    def scores(self, embeddings: Tensor, targets: Tensor) -> Tensor:
        """Each row's target, times the embedding of the half which the row is not in."""
        return self.context.dot(embeddings[: 2 * self.users].roll(self.users, 0), targets)
