"""FeSoG for one user, written from the equations. The tests' oracle, and the speed benchmark's first peer."""

import torch
from torch.nn.functional import leaky_relu

SHARPNESS = 6


def attend(weights, layer, e, neighbours, features):
    """h = Σ α_j W_h x_j, where α = softmax of LeakyReLU(a · [W e ‖ W x_j]). `tuned` adds two terms to that score."""
    W, W_h, a = (weights[f"{layer}.{name}"] for name in ("W", "W_h", "a"))
    pairs = torch.cat([(W @ e).expand(len(neighbours), -1), neighbours @ W.T], dim=1)
    scores = leaky_relu(pairs @ a.flatten(), 0.1)
    if f"{layer}.likeness" in weights:
        alike = (neighbours @ W.T) @ (W @ e) / (W @ e).norm().clamp(min=1e-6) / neighbours.norm(dim=1).clamp(min=1e-6)
        scores = scores + SHARPNESS * weights[f"{layer}.likeness"] * alike
    if features is not None:
        scores = scores + SHARPNESS * features @ weights[f"{layer}.edge"]
    return scores.softmax(dim=0) @ (neighbours @ W_h.T)


def embed_one(weights, e, items, friends, features=None, count=None):
    """e* = Σ γ_x h_x, where γ = softmax of c · [h_x ‖ v_x]. With edge `features` this is the tuned form."""
    tuned, count = features is not None, len(items) if count is None else count
    sources = [(e, weights["v"][0], 1.0)]
    if len(items):
        h = attend(weights, "items", e, items, features)
        sources.append((h * count**0.5 if tuned else h, weights["v"][1], 1.0))
    if len(friends):
        worth = len(friends) / (len(friends) + 2) * (22 / (count + 1)) ** 2 if tuned else 1.0
        sources.append((attend(weights, "friends", e, friends, None), weights["v"][2], worth))
    raised = [worth * (weights["c"].flatten() @ torch.cat([h, v])).exp() for h, v, worth in sources]
    return sum(gamma * h for gamma, (h, _, _) in zip(raised, sources, strict=True)) / sum(raised)
