"""A round as FeSoG's authors' code does it: one user after another, each with a backward pass of their own."""

import torch

from benchmarks.speed.workload import NOISE, timed


def measure(work):
    """The seconds of a round, and its sum: the weights' gradient, then the vectors'."""
    weights = {name: weight.clone().requires_grad_() for name, weight in work.weights.items()}

    def one_round():
        by_weights, by_vectors = 0, torch.zeros_like(work.vectors)
        for item, value, second in work.users:
            vectors = work.vectors[item].requires_grad_()
            loss = work.loss_of_one(weights, vectors, item, value, second)
            rows, *parts = torch.autograd.grad(loss, [vectors, *weights.values()])
            flat = torch.cat([part.flatten() for part in parts])
            of_weights, of_vectors = work.factors(flat.norm(), rows.norm())
            by_weights += of_weights * flat
            by_vectors.index_add_(0, item, of_vectors * rows)
        total = torch.cat([by_weights, by_vectors.flatten()])
        return total + NOISE * torch.randn_like(total)

    return timed(one_round)
