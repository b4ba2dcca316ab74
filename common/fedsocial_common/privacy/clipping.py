"""Bounds each user's whole contribution, and sums the users as integers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial_common.data.ids import Positions

UNIT = 2**24  # integer units in a length of 1
MAX_USERS = 2**32  # the public cap: UNIT * MAX_USERS leaves 7 bits of a signed 64-bit word for the noise
_MARGIN = 1 - 2**-10  # covers the rounding of a float32 norm


@dataclass(frozen=True)
class Layout:
    """A release is `dense` numbers, then a table of `rows` by `width`. It follows from public values alone."""

    dense: int = 0
    rows: int = 0
    width: int = 0

    @property
    def size(self) -> int:
        return self.dense + self.rows * self.width


@dataclass(frozen=True)
class Contributions:
    """What some users add to a release: `dense` [users, dense], and `values` [edges, width] for rows of the table.

    Edge k belongs to `user[k]` and adds to `row[k]`. No user stands in two Contributions of one release.
    """

    dense: NDArray[np.float32]
    user: Positions
    row: Positions
    values: NDArray[np.float32]

    @classmethod
    def only_dense(cls, dense: NDArray[Any]) -> "Contributions":
        nothing = np.zeros(0, np.int64)
        return cls(dense.astype(np.float32), nothing, nothing, np.zeros((0, 0), np.float32))

    @classmethod
    def only_rows(cls, users: int, user: Positions, row: Positions, values: NDArray[Any]) -> "Contributions":
        return cls(np.zeros((users, 0), np.float32), user, row, values.astype(np.float32))

    def merged(self, rows: int) -> "Contributions":
        """With one edge for each user and row: two edges that point the same way are longer together."""
        pair = self.user * rows + self.row
        # Edges come in a few sorted runs, which a stable sort joins in linear time.
        if np.diff(np.sort(pair, kind="stable")).all():
            return self
        pairs, place = np.unique(pair, return_inverse=True)
        return Contributions(self.dense, pairs // rows, pairs % rows, sum_rows(place, self.values, len(pairs)))

    def factors(self, *, clip: bool) -> NDArray[np.float32]:
        """Each user's multiplier: zero if a value isn't finite, and with `clip` one that leaves a length below 1."""
        squares = np.bincount(self.user, _squares(self.values), len(self.dense)) + _squares(self.dense)
        factors = _MARGIN / np.sqrt(np.maximum(squares, 1)) if clip else 1
        return np.where(np.isfinite(squares), factors, 0).astype(np.float32)


def bounded_sum(parts: Iterable[Contributions], layout: Layout, *, clip: bool) -> NDArray[np.int64]:
    """With `clip`, one user moves the result by at most UNIT in L2: truncating toward zero never lengthens."""
    total = np.zeros(layout.size, np.int64)
    table = total[layout.dense :].reshape(layout.rows, layout.width)
    for unmerged in parts:
        part = unmerged.merged(layout.rows)
        factors = part.factors(clip=clip) * np.float32(UNIT)
        total[: layout.dense] += _integers(part.dense, factors).sum(axis=0)
        if len(part.row):
            table += sum_rows(part.row, _integers(part.values, factors[part.user]), layout.rows)
    return total


def _squares(values: NDArray[np.float32]) -> NDArray[np.float64]:
    # A long row is summed in float64, so that its rounding stays within the margin.
    kind = np.float32 if values.shape[1] <= 4096 else np.float64
    return np.asarray(np.einsum("ij,ij->i", values, values, dtype=kind), np.float64)


def _integers(values: NDArray[np.float32], factors: NDArray[np.float32]) -> NDArray[np.int64]:
    if not factors.all():
        values = np.where(factors[:, None] > 0, values, np.float32(0))
    return (values * factors[:, None]).astype(np.int64)


def sum_rows(row: Positions, values: NDArray[Any], rows: int) -> NDArray[Any]:
    """Add `values[k]` to `row[k]` of a table of zeros."""
    ones = np.ones(len(row), values.dtype)
    return np.asarray(scipy.sparse.csc_array((ones, row, np.arange(len(row) + 1)), (rows, len(row))) @ values)
