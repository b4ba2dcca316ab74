"""Bounds each user's whole contribution, and sums the users as integers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial_common.data.ids import Positions, in_use

UNIT = 2**24  # integer units in a length of 1
MAX_USERS = 2**32  # the public cap: UNIT * MAX_USERS leaves 7 bits of a signed 64-bit word for the noise
_LARGEST_TERM = MAX_USERS / 16  # of one client's exact sum
_FACTOR_UNIT = 2**12  # √UNIT, for each of the two factors of an outer product
_MARGIN = 1 - 2**-10  # covers the rounding of a float32 norm
_CACHED = 2**16  # numbers of a table that are turned into integers at a time, and stay in the processor's cache
_SHORT = 64  # up to this length, squares are added in one pass. Longer sums need pairs to stay within the margin

Integers = NDArray[np.int64]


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
        # The edges keep their order, or one user's repeat would change how the others' lengths are rounded.
        _, first, which = np.unique(pair, return_index=True, return_inverse=True)
        kept, place = in_use(first[which])
        return Contributions(self.dense, self.user[kept], self.row[kept], sum_rows(place, self.values, len(kept)))

    def factors(self, *, clip: bool) -> NDArray[np.float32]:
        """Each user's multiplier: zero if a value isn't finite, and with `clip` one that leaves a length below 1."""
        squares = np.bincount(self.user, squared_lengths(self.values), len(self.dense)) + squared_lengths(self.dense)
        factors = _MARGIN / np.sqrt(np.maximum(squares, 1)) if clip else 1
        return np.where(np.isfinite(squares), factors, 0).astype(np.float32)

    def add_to(self, dense: Integers, table: Integers, *, clip: bool) -> None:
        merged = self.merged(len(table))
        factors = merged.factors(clip=clip) * np.float32(UNIT)
        whole = np.int32 if clip else np.int64  # a clipped value is below UNIT, and 32 bits are far quicker to make
        dense += _scaled(merged.dense, factors).astype(whole).sum(axis=0, dtype=np.int64)
        if len(merged.row):
            _add_rows(table, merged.row, _scaled(merged.values, factors[merged.user]).astype(whole).astype(np.int64))


@dataclass(frozen=True)
class OuterProducts:
    """User u adds the matrix left[u] right[u]ᵀ to the table, whose length is the product of those two vectors' lengths.

    So each vector is clipped and truncated by itself, and the sum is one product of integer matrices.
    """

    left: scipy.sparse.csr_array  # [users, rows]
    right: scipy.sparse.csr_array | NDArray[np.floating]  # [users, width]

    def add_to(self, dense: Integers, table: Integers, *, clip: bool) -> None:
        left, right = _bounded_rows(self.left), _bounded_rows(scipy.sparse.csr_array(self.right))
        # Sparse times dense is far quicker, unless `right` is nearly empty.
        product = left.T @ (right.toarray() if 8 * right.nnz > np.prod(right.shape) else right)
        if isinstance(product, np.ndarray):
            table += product
        else:
            entries = scipy.sparse.coo_array(product)
            table[entries.row, entries.col] += entries.data


@dataclass(frozen=True)
class ClientSum:
    """Many users' terms, already added up. No user's part of it can be bounded, so it serves exact sums only."""

    dense: NDArray[np.floating]  # [dense]
    table: NDArray[np.floating] | None = None  # [len(rows), width]
    rows: Positions | slice = field(default_factory=lambda: slice(None))  # distinct

    def add_to(self, dense: Integers, table: Integers, *, clip: bool) -> None:
        if clip:
            raise TypeError("a private release needs each user's own term")
        # Spoilt parameters can give terms that no word holds, or NaN. An honest client would then be blamed.
        parts = [self.dense] if self.table is None else [self.dense, self.table]
        if all(part.min(initial=0) > -_LARGEST_TERM and part.max(initial=0) < _LARGEST_TERM for part in parts):
            dense += (self.dense * UNIT).astype(np.int64)
            if self.table is not None:
                rows = np.arange(len(table))[self.rows]
                for start in range(0, len(rows), step := _CACHED // max(table.shape[1], 1) + 1):
                    table[rows[start : start + step]] += (self.table[start : start + step] * UNIT).astype(np.int64)


Terms = Contributions | OuterProducts | ClientSum


def bounded_sum(parts: Iterable[Terms], layout: Layout, *, clip: bool, onto: Integers | None = None) -> Integers:
    """With `clip`, one user moves the result by at most UNIT in L2: truncating toward zero never lengthens.

    The sum starts at zero, or is added `onto` an array in place, modulo 2⁶⁴.
    """
    total = np.zeros(layout.size, np.int64) if onto is None else onto
    for part in parts:
        part.add_to(total[: layout.dense], total[layout.dense :].reshape(layout.rows, layout.width), clip=clip)
    return total


def squared_lengths(values: NDArray[np.float32]) -> NDArray[np.float64]:
    """Of each row, to the same bits whatever the other rows are, and however the array lies in memory."""
    with np.errstate(over="ignore"):
        if values.shape[1] <= _SHORT:
            rows = np.ascontiguousarray(values)
            return np.asarray(np.einsum("ij,ij->i", rows, rows), np.float64)
        sums = np.square(values)
        while (half := sums.shape[1] // 2) > 0:
            sums, last = sums[:, :-half], sums[:, -half:]
            sums[:, :half] += last
        return sums[:, 0].astype(np.float64)


def _bounded_rows(vectors: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Integers, with each row at most _FACTOR_UNIT long. A row that isn't finite becomes zero."""
    vectors.sum_duplicates()
    user = np.repeat(np.arange(vectors.shape[0]), np.diff(vectors.indptr))
    values = vectors.data.astype(np.float64)
    squares = np.bincount(user, values * values, vectors.shape[0])
    scaled = values * (_FACTOR_UNIT * _MARGIN / np.sqrt(np.maximum(squares, 1)))[user]
    integers = np.where(np.isfinite(squares)[user], scaled, 0).astype(np.int64)
    return scipy.sparse.csr_array((integers, vectors.indices, vectors.indptr), vectors.shape)


def _scaled(values: NDArray[np.float32], factors: NDArray[np.float32]) -> NDArray[np.float32]:
    if not factors.all():
        values = np.where(factors[:, None] > 0, values, np.float32(0))
    return values * factors[:, None]


def _add_rows(table: Integers, row: Positions, values: Integers) -> None:
    """Add `values[k]` to `row[k]`. A table that is longer than they are is touched only at those rows."""
    if len(table) <= len(row):
        table += sum_rows(row, values, len(table))
        return
    touched, place = in_use(row)
    sums = sum_rows(place, values, len(touched))
    table[touched] = np.add(sums, table.take(touched, axis=0), out=sums)


def sum_rows(row: Positions, values: NDArray[Any], rows: int) -> NDArray[Any]:
    """Add `values[k]` to `row[k]` of a table of zeros."""
    ones = np.ones(len(row), values.dtype)
    return np.asarray(scipy.sparse.csc_array((ones, row, np.arange(len(row) + 1)), (rows, len(row))) @ values)
