"""The users' side of FeSoG's protocol. Each user is a client, and all who are sampled are handled in one pass."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedsocial.experiments.paper.server import Parameters, Sparse, Uploads, Vectors
from fedsocial_client.encoders.base import gradients_of
from fedsocial_common.data.ids import Positions
from fedsocial_common.models.base import Network
from fedsocial_common.models.batch import EDGE_FEATURES, Batch, Segments

Indices = NDArray[np.integer]  # SciPy chooses their size

CLIP, _NOISE = 0.3, 0.1


@dataclass(frozen=True)
class Devices:
    """What stays with the users: `ratings` [users, catalogue] and `friends` [users, users], with sorted indices."""

    network: Network
    ratings: scipy.sparse.csr_array
    friends: scipy.sparse.csr_array
    scale: tuple[float, float]
    pseudo_items: int

    def embeddings(self, parameters: Parameters) -> Vectors:
        """e* of every user."""
        rated, named = self.ratings.tocoo(), self.friends.tocoo()
        own, vectors = torch.as_tensor(parameters.users), torch.as_tensor(parameters.items[rated.col])
        batch = plain_batch(own, rated.row, vectors, named.row, named.col)
        return self.network.embed(torch.as_tensor(parameters.weights), batch).numpy(force=True)

    def upload(self, senders: Positions, parameters: Parameters, random: np.random.Generator) -> Uploads:
        """Each sender gets copies of the weights and vectors that they use, so one backward pass keeps them apart."""
        count, ratings, named = len(senders), self.ratings[senders], self.friends[senders].tocoo()
        rated = ratings.tocoo()
        pretender, pseudo = _unrated(ratings, self.pseudo_items, random)
        item_sender, item = np.r_[rated.row, pretender], np.r_[rated.col, pseudo]
        user_sender, user = np.r_[np.arange(count), named.row], np.r_[senders, named.col]
        items, users = (
            torch.as_tensor(vectors).requires_grad_() for vectors in (parameters.items[item], parameters.users[user])
        )
        weights = torch.as_tensor(parameters.weights).expand(len(user), -1).requires_grad_()

        # A friend's copy stands in the batch as a further user, who has no neighbours.
        batch = plain_batch(users, rated.row, items[: rated.nnz], named.row, np.arange(count, len(user)))
        owner = torch.as_tensor(item_sender)
        predicted = (self.network.embed(weights, batch).index_select(0, owner) * items).sum(dim=1)
        labels = torch.cat([torch.as_tensor(rated.data), self.label(predicted[rated.nnz :].detach())])
        squares = torch.zeros(count).index_add(0, owner, (predicted - labels).square())
        loss = (squares / torch.bincount(owner) + 1e-12).sqrt().sum()

        by_weights, by_items, by_users = (part.numpy() for part in gradients_of(loss, weights, items, users))
        return Uploads(
            senders,
            _perturbed(np.arange(count), by_weights[:count], random),
            _in_order(item_sender, item, _perturbed(item_sender, by_items, random)),
            _in_order(user_sender, user, _perturbed(user_sender, by_users, random)),
        )

    def label(self, predicted: Tensor) -> Tensor:
        """What a pseudo-item is said to be rated."""
        return predicted.round().clamp(*self.scale)


def plain_batch(own: Tensor, rater: Indices, vectors: Tensor, namer: Indices, friend: Indices) -> Batch:
    """The published models know nothing of an edge but the neighbour's vector."""
    items, friends = (Segments(torch.as_tensor(owner).long(), len(own)) for owner in (rater, namer))
    features = torch.zeros(len(items), EDGE_FEATURES)
    return Batch(own, torch.ones(len(own)), items, vectors, features, friends, torch.as_tensor(friend).long())


def _unrated(ratings: scipy.sparse.csr_array, most: int, random: np.random.Generator) -> tuple[Positions, Positions]:
    """For each row, `most` different items that it hasn't rated, or all of those if they are fewer."""
    (users, catalogue), rated = ratings.shape, ratings.tocoo()
    free, ranks = catalogue - np.diff(ratings.indptr), np.full((users, most), -1)
    for place in range(most):  # Floyd's sampling, of ranks among a row's unrated items
        last = free - most + place
        drawn = random.integers(np.maximum(last, 0) + 1)
        ranks[:, place] = np.where((ranks == drawn[:, None]).any(axis=1) | (last < 0), last, drawn)
    user, rank = np.nonzero(ranks >= 0)[0], ranks[ranks >= 0]
    unrated_before = rated.col - (np.arange(rated.nnz) - ratings.indptr[rated.row])
    passed = np.searchsorted(rated.row.astype(np.int64) * catalogue + unrated_before, user * catalogue + rank, "right")
    return user, rank + passed - ratings.indptr[user]


def _perturbed(sender: Positions, gradient: Vectors, random: np.random.Generator) -> Vectors:
    """Each entry is clipped, and gets Laplace noise in proportion to the mean of its sender's gradient."""
    mean = np.bincount(sender, gradient.sum(axis=1)) / np.maximum(np.bincount(sender) * gradient.shape[1], 1)
    up, down = random.standard_exponential((2, *gradient.shape), np.float32)
    return np.asarray(gradient.clip(-CLIP, CLIP) + (up - down) * np.abs(_NOISE * mean, dtype=np.float32)[sender, None])


def _in_order(sender: Positions, row: Positions, values: Vectors) -> Sparse:
    order = np.argsort(sender * (row.max() + 1) + row, kind="stable")
    return Sparse(sender[order], row[order], values[order])
