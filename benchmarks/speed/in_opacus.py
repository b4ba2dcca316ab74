"""A round in Opacus: FeSoG from its standard layers, on padded batches of users with about as many rows."""

import warnings
from functools import partial
from itertools import groupby

import torch
from opacus.grad_sample import GradSampleModuleFastGradientClipping, wrap_model
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from torch import nn
from torch.nn.functional import leaky_relu, normalize
from torch.nn.utils.rnn import pad_sequence

from benchmarks.speed.workload import NOISE, timed
from tests.harness.one_by_one import SHARPNESS

# All modes but `ghost` give each user a copy of the table, which past this size is far slower.
_LARGEST_COPIED = 100_000
_USERS_A_BATCH = 1024
_ABSENT = -1e9


class Padded(nn.Module):
    """Each layer is called once, as ghost clipping demands. `forward` gives each user's loss."""

    def __init__(self, work):
        super().__init__()
        self.work, given = work, work.weights
        # In the order of our flat vector of weights.
        self.c_h, self.c_v = (_linear(row[None]) for row in given["c"])
        self.v = nn.Embedding.from_pretrained(given["v"].clone(), freeze=False)
        self.W, self.W_h = _linear(given["items.W"]), _linear(given["items.W_h"])
        self.a_own, self.a_item = (_linear(row[None]) for row in given["items.a"])
        self.edge = _linear(torch.cat([given["items.likeness"], given["items.edge"]])[None])
        self.table = nn.Embedding.from_pretrained(work.vectors.clone(), freeze=False)

    def forward(self, item, value, halves):
        """`halves` [users, 2, rows] is 1 where a row is in that half, and 0 elsewhere and for padding."""
        self.rows = self.table(item)
        targets, told, features = self.work.edges(self.rows, item, value)
        counts = halves.sum(dim=2, keepdim=True)
        scale = counts.sum(dim=1, keepdim=True).sqrt()
        own = halves @ told * (scale / counts)
        query, keys = self.W(torch.cat([own, told], dim=1)).split([2, item.shape[1]], dim=1)
        scores = leaky_relu(halves.mT @ self.a_own(query) + self.a_item(keys), 0.1)
        alike = (halves.mT @ normalize(query, dim=2, eps=1e-6) * keys).sum(dim=2, keepdim=True)
        alike = alike * (told.square().sum(dim=2, keepdim=True) + 1e-12).rsqrt()
        scores = scores + SHARPNESS * self.edge(torch.cat([alike, features], dim=2))
        h = self.W_h((scores.mT + _ABSENT * (1 - halves)).softmax(dim=2) @ told) * scale
        relations = self.c_v(self.v(torch.arange(2).repeat(len(item), 1)))
        of_own, of_items = self.c_h(torch.cat([own, h], dim=1)).split(2, dim=1)
        e = torch.lerp(own, h, (of_items - of_own + relations[:, 1:] - relations[:, :1]).sigmoid())
        errors = ((halves.mT @ e.flip(1) * targets).sum(dim=2) - value) * halves.sum(dim=1)
        return self.work.stretch * errors.square().sum(dim=1) / 2


def measure(work):
    """For each mode: the seconds of a round, and its sum."""
    modes = ["hooks", "ew", "functorch", "fast", "ghost"] if work.vectors.numel() <= _LARGEST_COPIED else ["ghost"]
    batches = list(_batches(work))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Full backward hook is firing|In CPU autocast")
        return {mode: timed(partial(_round, batches, *_wrapped(work, mode)), seconds=1) for mode in modes}


def _wrapped(work, mode):
    model = Padded(work)
    if mode in ("fast", "ghost"):
        wrapped = GradSampleModuleFastGradientClipping(model, loss_reduction="sum", use_ghost_clipping=mode == "ghost")
        kind, backward = DPOptimizerFastGradientClipping, _two_passes
    else:
        wrapped = wrap_model(model, grad_sample_mode=mode, loss_reduction="sum", batch_first=True)
        kind, backward = DPOptimizer, _one_pass
    still = torch.optim.SGD(model.parameters(), lr=0)
    optimiser = kind(still, noise_multiplier=NOISE, max_grad_norm=1, expected_batch_size=None, loss_reduction="sum")
    return model, wrapped, optimiser, backward


def _round(batches, model, wrapped, optimiser, backward):
    for batch in batches:
        optimiser.zero_grad(set_to_none=True)
        backward(model, wrapped, wrapped(*batch))
        optimiser.signal_skip_step(batch is not batches[-1])
        optimiser.step()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def _one_pass(model, _, losses):
    losses.sum().backward()
    *weights, table = (parameter.grad_sample.flatten(1) for parameter in model.parameters())
    room = model.work.room(torch.stack([each.norm(dim=1) for each in weights]).norm(dim=0), table.norm(dim=1))
    for parameter in list(model.parameters())[:-1]:
        parameter.grad_sample.mul_(room[:, None, None])


def _two_passes(model, wrapped, losses):
    """As Opacus's own loss wrapper does it, but with one multiplier for the weights and another for the table."""
    losses.sum().backward(retain_graph=True)
    model.zero_grad()
    *weights, table = (parameter._norm_sample for parameter in model.parameters())
    of_weights, of_vectors = model.work.factors(torch.stack(weights).norm(dim=0), table)
    model.rows.register_hook(lambda gradient: gradient * (of_vectors / of_weights)[:, None, None])
    wrapped.disable_hooks()
    (of_weights * losses).sum().backward()
    wrapped.enable_hooks()


def _batches(work):
    """Less than half of a batch is padding."""
    by_length = sorted(work.users, key=lambda user: len(user[0]))
    for _, alike in groupby(by_length, key=lambda user: len(user[0]).bit_length()):
        users = [(item, value, torch.stack([~second, second], dim=1).float()) for item, value, second in alike]
        for start in range(0, len(users), _USERS_A_BATCH):
            columns = zip(*users[start : start + _USERS_A_BATCH], strict=True)
            item, value, halves = (pad_sequence(column, batch_first=True) for column in columns)
            yield item, value, halves.mT.contiguous()


def _linear(weight):
    layer = nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight.data.copy_(weight)
    return layer
