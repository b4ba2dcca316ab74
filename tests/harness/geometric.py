"""Peers built from PyTorch Geometric: a 2-layer GAT, and GeniePath as published."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GATConv

from fedsocial_client.data.rows import Friendships
from fedsocial_client.inference.classifier import choose


class Gat(nn.Module):
    """Veličković et al. 2018: eight heads of width eight, then one head."""

    def __init__(self, features, labels, dropout):
        super().__init__()
        self.first, self.second = GATConv(features, 8, 8, dropout=dropout), GATConv(64, labels, dropout=dropout)
        self.drop = nn.Dropout(dropout)

    def forward(self, x, edges):
        # Dropping only the entries that aren't zero is the same, and much quicker.
        x = torch.sparse_coo_tensor(x.indices(), self.drop(x.values()), x.shape, check_invariants=False).to_dense()
        return self.second(self.drop(functional.elu(self.first(x, edges))), edges)


class GeometricGeniePath(nn.Module):
    def __init__(self, features, labels, width, layers):
        super().__init__()
        self.entry, self.exit = nn.Linear(features, width), nn.Linear(width, labels)
        self.breadths = nn.ModuleList(GATConv(width, width) for _ in range(layers))
        self.depths = nn.ModuleList(nn.LSTM(width, width, bias=False) for _ in range(layers))

    def forward(self, x, edges):
        x, memory = self.entry(x), None
        for breadth, depth in zip(self.breadths, self.depths, strict=True):
            (x,), memory = depth(breadth(x, edges).tanh()[None], memory)
        return self.exit(x)


def edges_of(whole):
    """Messages flow from the friend to the user who names them."""
    links = Friendships.among(whole.users(), whole.links, ())
    return torch.tensor(np.stack([links.friend, links.user]))


def marks_of(whole, rows):
    """The users of some rows, and their labels as [users, labels]."""
    marks = torch.zeros(len(rows.users.names), len(whole.rows.labels.names))
    marks[rows.users.codes, rows.labels.within(whole.rows.labels.names)] = 1
    return torch.tensor(np.searchsorted(whole.users(), rows.users.names)), marks


def gat_score(whole, test, seed):
    """Test micro-F1, which for single labels is accuracy, at the epoch that is best on the validation rows.

    The recipes are the paper's: heavy dropout and weight decay for single labels, and neither for several. Chances
    become labels by the same rule as ours.
    """
    torch.manual_seed(seed)
    multi = len(whole.rows.users) > len(whole.rows.users.names)
    x, edges = torch.tensor(whole.features.values), edges_of(whole)
    x = (x if multi else functional.normalize(x, p=1)).to_sparse()
    (taught, truth), valid, test = (marks_of(whole, rows) for rows in (whole.rows, whole.valid, test))
    model = Gat(x.shape[1], truth.shape[1], 0 if multi else 0.6)
    optimiser = torch.optim.Adam(model.parameters(), 0.02 if multi else 0.01, weight_decay=0 if multi else 5e-4)
    loss = functional.binary_cross_entropy_with_logits if multi else functional.cross_entropy
    found = []
    for epoch in range(1, 301 if multi else 151):
        optimiser.zero_grad()
        loss(model.train()(x, edges)[taught], truth).backward()
        optimiser.step()
        if epoch % 5 == 0:
            logits = model.eval()(x, edges).detach()
            chosen = torch.tensor(choose((logits.sigmoid() if multi else logits).numpy(), multi_label=multi))
            found.append([float(2 * (chosen[at] * on).sum() / (chosen[at] + on).sum()) for at, on in (valid, test)])
    return max(found, key=lambda scores: scores[0])[1]
