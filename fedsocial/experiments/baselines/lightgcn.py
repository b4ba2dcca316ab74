"""LightGCN (He, Deng, Wang, Li, Zhang and Wang 2020), trained with the BPR loss.

    E⁽ˡ⁺¹⁾ = D^(−1/2) A D^(−1/2) E⁽ˡ⁾        E = mean of E⁽⁰⁾ … E⁽ᴸ⁾        score = e_user · e_item

A is the graph of users and their items. An item's row of each layer, forward and backward, is a sum over its users, so
clients with exact sums get what one machine would. It is therefore computed in one piece.
"""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import embedding, softplus

from fedsocial_client.data.rows import Rows, Singles
from fedsocial_common.settings.training import Training

_WIDTH, _START, _RIDGE = 64, 0.1, 5e-5  # the authors' penalty is half of 1e-4 times the squares
# Each step passes over the whole graph, so a few large batches at a high rate are far quicker than the authors' 2,048.
_STEPS, _BATCH, _BLOCK, _RATE = 150, 32_768, 64, 0.05


class Propagation(torch.autograd.Function):
    """The mean of the layers is a symmetric matrix times E⁽⁰⁾, so the backward pass is the forward pass again."""

    @staticmethod
    def forward(context, embeddings: Tensor, adjacency: Tensor, layers: int) -> Tensor:  # type: ignore[no-untyped-def]
        context.adjacency, context.layers, total = adjacency, layers, embeddings.clone()
        for _ in range(layers):
            embeddings = adjacency @ embeddings
            total += embeddings
        return total.div_(layers + 1)

    @staticmethod
    def backward(context, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[no-untyped-def]
        return Propagation.forward(context, gradient, context.adjacency, context.layers), None, None


def normalised_adjacency(rows: Rows, items: int) -> Tensor:
    """[users + items, users + items]."""
    degrees = rows.counts[rows.user] * np.bincount(rows.item, minlength=items)[rows.item]
    half = rows.matrix(degrees.astype(np.float32) ** -0.5, items)
    both = scipy.sparse.block_array([[None, half], [half.T, None]], format="csr")
    parts = (torch.as_tensor(part) for part in (both.indptr, both.indices, both.data))
    return torch.sparse_csr_tensor(*parts, both.shape, check_invariants=False)  # type: ignore[arg-type,call-arg]


def loss_of(first: Tensor, adjacency: Tensor, layers: int, triples: Tensor, ridge: float) -> Tensor:
    """`triples` [3, blocks, size] are rows of E: a user, an item that they have, and one drawn at random.

    Each liked item is compared with all the random ones of its block. That is the same loss with far less variance.
    """
    final: Tensor = Propagation.apply(first, adjacency, layers)  # type: ignore[no-untyped-call]
    user, liked, other = (embedding(each, final) for each in triples)
    penalty = torch.bincount(triples.ravel(), minlength=len(first)).to(first.dtype) @ first.square().sum(1)
    gaps = user @ other.mT - (user * liked).sum(2, keepdim=True)
    return softplus(gaps).mean() + ridge * penalty / triples[0].numel()


def train(rows: Rows, items: int, settings: Training, ridge: float | None) -> tuple[Singles, Singles, list[float]]:
    """The users' and the items' embeddings, and the loss of each step."""
    random, adjacency = np.random.default_rng(settings.seed or 0), normalised_adjacency(rows, items)
    start = _START * random.standard_normal((rows.users + items, settings.width or _WIDTH), np.float32)
    first, losses = torch.tensor(start, requires_grad=True), []
    optimiser, steps = torch.optim.Adam([first], fused=True), settings.rounds or _STEPS
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _RATE * settings.learning_rate * min(2 * (1 - step / steps), 1)
        row = random.integers(len(rows), size=(min(max(_BATCH, len(rows) // 4), len(rows)) // _BLOCK + 1, _BLOCK))
        other = random.integers(items, size=row.shape)
        triples = np.stack([rows.user[row], rows.users + rows.item[row], rows.users + other])
        optimiser.zero_grad()
        loss = loss_of(first, adjacency, settings.layers, torch.as_tensor(triples), ridge or _RIDGE)
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        losses.append(loss.item())
    final = Propagation.apply(first.detach(), adjacency, settings.layers).numpy(force=True)  # type: ignore[no-untyped-call]
    return final[: rows.users], final[rows.users :], losses
