"""Vectors that a client fits by itself, to what the other parts of its model leave unexplained."""

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial_client.data.graph import Floats, Rows

_FEWEST_ROWS = 5  # of an item that gets a local vector
_WIDTH, _SWEEPS, _ITERATIONS = 8, 6, 3
_RIDGE, _CHOICE_RIDGE, _WEIGHING_RIDGE = 10.0, 100.0, 6.0


def matrix(rows: Rows, values: NDArray[np.floating], items: int) -> scipy.sparse.csr_array:
    """[users, items]."""
    ends = np.r_[0, np.cumsum(rows.counts)].astype(np.int32)
    return scipy.sparse.csr_array((values, rows.item.astype(np.int32), ends), (rows.users, items))


def least_squares(targets: scipy.sparse.csr_array, vectors: Floats, ridge: float) -> Floats:
    """For each row of `targets`, the vector whose products with `vectors` best fit the entries that it has."""
    width = vectors.shape[1]
    present = scipy.sparse.csr_array((np.ones(targets.nnz), targets.indices, targets.indptr), targets.shape)
    # A Gram matrix is symmetric, so only its upper half is summed.
    row, column = np.triu_indices(width)
    place = np.zeros((width, width), np.int64)
    place[row, column] = place[column, row] = np.arange(len(row))
    grams = (present @ np.ascontiguousarray(vectors[:, row] * vectors[:, column]))[:, place] + ridge * np.eye(width)
    return np.asarray(np.linalg.solve(grams, (targets @ vectors)[..., None])[..., 0], np.float64)


def local_factors(rows: Rows, items: int, seed: int) -> tuple[Floats, Floats]:
    """User and item vectors by alternating least squares on `rows.value`."""
    common = np.flatnonzero(np.bincount(rows.item, minlength=items) >= _FEWEST_ROWS)
    by_user = matrix(rows, rows.value, items)[:, common]
    by_item = by_user.T.tocsr()
    fitted = np.random.default_rng(seed).standard_normal((len(common), _WIDTH)) / 3
    for _ in range(_SWEEPS):
        fitted = least_squares(by_item, least_squares(by_user, fitted, _RIDGE), _RIDGE)
    vectors = np.zeros((items, _WIDTH))
    vectors[common] = fitted
    return least_squares(by_user, fitted, _RIDGE), vectors


def main_directions(history: scipy.sparse.csr_array, width: int) -> tuple[Floats, Floats]:
    """The leading eigenvectors [users, width] and eigenvalues of `history @ history.T`, by subspace iteration."""
    basis = np.random.default_rng(0).standard_normal((history.shape[0], min(width, history.shape[0])))
    for _ in range(_ITERATIONS if width < history.shape[0] else 1):
        basis = np.linalg.qr(history @ (history.T @ basis))[0]
    strengths, turn = np.linalg.eigh(basis.T @ (history @ (history.T @ basis)))
    return basis @ turn, np.maximum(strengths, 0)


def choice_factors(rows: Rows, items: int) -> tuple[Floats, Floats]:
    """Which items a user chose to rate says something of their taste. Each item is regressed on that."""
    common = np.flatnonzero(np.bincount(rows.item, minlength=items) >= _FEWEST_ROWS)
    users = main_directions(matrix(rows, rows.counts[rows.user] ** -0.5, items)[:, common], _WIDTH)[0]
    users /= np.sqrt(rows.counts @ users**2 / max(len(rows), 1) + 1e-12)
    vectors = np.zeros((items, users.shape[1]))
    vectors[common] = least_squares(matrix(rows, rows.value, items)[:, common].T.tocsr(), users, _CHOICE_RIDGE)
    return users, vectors


def weigh(parts: Floats, target: Floats, start: Floats) -> Floats:
    """Weights for `parts` [rows, parts] that fit held-out rows, and stay near `start` when those are few."""
    ridge = _WEIGHING_RIDGE * np.eye(len(start))
    weights = start + np.linalg.solve(parts.T @ parts + ridge, parts.T @ (target - parts @ start))
    return np.clip(weights, 0, 2)
