"""Models from outside fedsocial: the one that the docs show, and some with a mistake each."""

import re
from pathlib import Path

import torch
from torch import nn

_DOCS = Path(__file__).resolve().parents[1] / "docs" / "models.md"
[EXAMPLE] = re.findall(r"```python\n(.*?)```", _DOCS.read_text("utf-8"), re.DOTALL)
exec(EXAMPLE)


class Plain(nn.Module):
    def __init__(self, inputs, outputs, settings):
        super().__init__()
        self.weight = nn.Parameter(torch.eye(outputs, inputs))
        self.mix = nn.Parameter(torch.zeros(1))
        self.calls = 0

    def forward(self, batch):
        return (self.weight * self.mixed(batch)[:, None, :]).sum(-1)

    def mixed(self, batch):
        return batch.own + self.mix * batch.items.mean(batch.item_vectors)


class Broadcasting(Plain):
    broadcasts = True


class RoundsByPlace(Broadcasting):
    def mixed(self, batch):
        return batch.own * torch.where(torch.arange(len(batch.own)) < 16, 1.0, 1 + 2**-23)[:, None]


class Centres(Plain):
    def mixed(self, batch):
        return batch.own - batch.own.mean(dim=0)


class MixesOnceTrained(Plain):
    def mixed(self, batch):
        return batch.own + self.mix * batch.own.mean(dim=0)


class SoftmaxOverAllEdges(Plain):
    def mixed(self, batch):
        return batch.items.sum(batch.item_features[:, :1].softmax(dim=0) * batch.item_vectors)


class CountsUsers(Plain):
    def mixed(self, batch):
        return batch.own / len(batch.own)


class Remembers(Plain):
    def mixed(self, batch):
        self.calls += 1
        return batch.own * self.calls


class Draws(Plain):
    def mixed(self, batch):
        return batch.own * torch.rand_like(batch.own)


class MixesTheCopies(Broadcasting):
    def mixed(self, batch):
        return batch.own * self.mix.mean()


class MixesOnlyGradients(Broadcasting):
    def mixed(self, batch):
        mean = batch.own.mean(dim=0)
        return batch.own + mean - mean.detach()


class SpreadsNaN(Broadcasting):
    def mixed(self, batch):
        return batch.own + 0 * batch.own.sum(dim=0)


class WrongShape(Plain):
    def forward(self, batch):
        return super().forward(batch)[:, :1]


class DividesByNoItems(Plain):
    def mixed(self, batch):
        return batch.items.sum(batch.item_vectors) / batch.items.counts[:, None]


class Raises(Plain):
    def forward(self, batch):
        raise RuntimeError("no")


class TakesNoSettings(nn.Module):
    pass
