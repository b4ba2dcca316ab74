"""What the server of FeSoG's protocol holds, what it sees in a round, and what it makes of that."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Positions
from fedsocial_common.privacy.clipping import sum_rows

Vectors = NDArray[np.float32]

_RATE, _DECAY = 0.1, 0.001


@dataclass(frozen=True)
class Parameters:
    """The server holds them all, and so knows every user's vector."""

    users: Vectors  # [users, width]
    items: Vectors  # [catalogue, width]
    weights: Vectors  # [size]


@dataclass(frozen=True)
class Sparse:
    """Rows of a table's gradient. Sender `sender[k]` gives `values[k]` for `row[k]`. Sorted by sender, then row."""

    sender: Positions
    row: Positions
    values: Vectors


@dataclass(frozen=True)
class Uploads:
    """All that the server receives in one round, perturbed. Sender k is the user `senders[k]`."""

    senders: Positions
    weights: Vectors  # [senders, size]
    items: Sparse  # the real items and the pseudo-items, with nothing to tell them apart
    users: Sparse  # the sender's own row and each friend's, which is the friend list


def step(parameters: Parameters, uploads: Uploads, pace: float = 1) -> Parameters:
    """SGD on the mean that is weighted by the senders' numbers of items. A row that nobody sent is left alone."""
    counts, rate = np.bincount(uploads.items.sender).astype(np.float32), pace * _RATE
    # As in the authors' code, an item's weighted sum is divided by its number of senders, not by their weights.
    return Parameters(
        users=_moved(parameters.users, uploads.users, counts, rate, divisors=counts),
        items=_moved(parameters.items, uploads.items, counts, rate, divisors=np.ones_like(counts)),
        weights=(1 - _DECAY) * parameters.weights - rate * (counts @ uploads.weights) / counts.sum(),
    )


def _moved(table: Vectors, sent: Sparse, counts: Vectors, rate: float, *, divisors: Vectors) -> Vectors:
    rows, place = np.unique(sent.row, return_inverse=True)
    total = sum_rows(place, sent.values * counts[sent.sender, None], len(rows))
    moved = table.copy()
    moved[rows] = (1 - _DECAY) * table[rows] - rate * total / np.bincount(place, divisors[sent.sender])[:, None]
    return moved
