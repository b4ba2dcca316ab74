"""Which of a user's items and friends a network's score rests on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedsocial_client.data.rows import Floats, Singles
from fedsocial_client.encoders.base import ItemEdges
from fedsocial_common.models.base import Network
from fedsocial_common.models.batch import Batch, Segments

_STEPS = 8  # of the quadrature


@dataclass(frozen=True)
class Attribution:
    item_attention: Floats
    item_shares: Floats
    friend_attention: Floats
    friend_shares: Floats


def attribute(
    network: Network, weights: Singles, mix: Singles, edges: ItemEdges, friends: Tensor, target: Singles
) -> Attribution:
    """For the one user of `edges`, whose friends have these profiles, and the score embedding · `target`.

    A share is an integrated gradient (Sundararajan, Taly and Yan 2017): what the neighbour adds to the score as all
    neighbours' vectors grow from zero to what they are. Each step of that way is a copy of the user, and a last copy
    gives the attention. For a linear model that last copy is enough.
    """
    growth, spans = np.ones(1), np.ones(1)
    if not getattr(network.model, "linear", False):
        nodes, lengths = np.polynomial.legendre.leggauss(_STEPS)
        growth, spans = np.append((nodes + 1) / 2, 1), np.append(lengths / 2, 0)
    copies, wholes = len(growth), (edges.vectors, friends[:, :-1])
    grown = [(torch.tensor(growth).float()[:, None, None] * whole).flatten(0, 1).requires_grad_() for whole in wholes]
    size = copies + len(grown[1])
    items, named = (Segments(torch.arange(copies).repeat_interleave(len(whole)), size, noted=[]) for whole in wholes)
    own = torch.cat([items.sum(edges.own_weights.repeat(copies)[:, None] * grown[0])[:copies], grown[1]])
    scale = torch.cat([torch.full((copies,), len(edges.vectors) ** 0.5), friends[:, -1].repeat(copies)])
    batch = Batch(own, scale, items, grown[0], edges.features.repeat(copies, 1), named, torch.arange(copies, size))
    embeddings = float(mix[0]) * own[:copies] + float(mix[1]) * network.embed(torch.tensor(weights), batch)[:copies]
    score = torch.tensor(spans).float() @ embeddings @ torch.tensor(target, dtype=torch.float32)
    found = []
    gradients = torch.autograd.grad(score, grown, materialize_grads=True)
    for segments, whole, gradient in zip((items, named), wholes, gradients, strict=True):
        # A model without attention takes the even mean of the items, and passes friends by.
        even = torch.full((len(segments),), (segments is items) / max(len(whole), 1))
        found.append(torch.stack(segments.noted or [even]).mean(dim=0)[len(segments) - len(whole) :])
        found.append((gradient.view(copies, *whole.shape) * whole).sum(dim=(0, 2)).nan_to_num(0, 0, 0))
    return Attribution(*(each.double().numpy(force=True) for each in found))
