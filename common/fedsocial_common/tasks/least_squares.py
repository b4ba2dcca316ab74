"""Item vectors for ranking from exact sums: implicit alternating least squares (Hu, Koren and Volinsky 2008).

With scores s = e·v, the loss is Σ s² over the items that a user lacks, plus α Σ (s − 1)² over those that they have,
plus ridge penalties. Clients are sent the vectors whitened, as W = V (VᵀV + λ)^(−1/2). A user's vector in that basis is

    z = (I + (α − 1) Σ w wᵀ)⁻¹ α Σ w        over their items,

and an item's score is z·w. Clients sum the gradient, and the server takes a Newton step with an approximate Hessian.
"""

from dataclasses import dataclass

import numpy as np

from fedsocial_common.tasks.items import Floats, Singles

_CONFIDENCE = 0.45  # α times √density, so that what users have keeps its weight in a sparse table
_RIDGE = 0.65  # λ, as a share of the largest singular value that a random table of this shape would have
_RIDGE_GROWTH = 0.4  # an item's penalty grows with its number of users to this power
_DAMPING = 0.17  # how much of an item's own curvature lies along any one direction: less is quicker, and less stable
_ROWS_A_COLUMN, NARROWEST, WIDEST = 2000, 64, 256


@dataclass(frozen=True)
class Shape:
    """What follows from the released numbers of users, and of each listed item's users."""

    confidence: float
    ridge: float
    width: int

    @classmethod
    def of(cls, users: float, item_users: Singles) -> "Shape":
        rows, items = max(float(item_users.sum()), 1), max(int(np.count_nonzero(item_users)), 1)
        confidence = max(_CONFIDENCE * (users * items / rows) ** 0.5, 1.0)
        ridge = _RIDGE * confidence * ((rows / users) ** 0.5 + (rows / items) ** 0.5)
        width = min(max(rows / _ROWS_A_COLUMN, NARROWEST), WIDEST, users, items)
        return cls(confidence, ridge, 8 * int(np.ceil(width / 8)))


def random_start(items: int, width: int, seed: int) -> Singles:
    """Small, so that the first rounds act as power iterations."""
    return np.random.default_rng(seed).standard_normal((items, width), np.float32) * np.float32(0.1 / items**0.5)


def newton_step(whitened: Singles, shape: Shape, item_users: Singles, gram: Floats, table: Floats) -> Singles:
    """From `gram` = Σ z zᵀ, and a `table` with the columns Σ (α − (α − 1) s) z and Σ ‖z‖² over each item's users."""
    root = matrix_power(np.eye(len(gram)) - whitened.T @ whitened, 0.5) / shape.ridge**0.5  # e = z · root
    spread, axes = np.linalg.eigh(root @ gram @ root)  # of Σ e eᵀ, in whose eigenbasis the step is taken
    vectors = whitened @ np.linalg.solve(root, axes).astype(np.float32)
    sums = table.astype(np.float32)

    usual = np.exp(np.average(np.log1p(item_users), weights=item_users + 1e-9))
    ridge = np.float32(shape.ridge) * ((1 + item_users[:, None]) / np.float32(usual)) ** _RIDGE_GROWTH
    common = ridge + np.maximum(spread, 0).astype(np.float32)
    own = np.float32(_DAMPING * (shape.confidence - 1) * spread.sum() / (np.trace(gram) + 1e-30)) * sums[:, -1:]
    vectors += (sums[:, :-1] @ (root @ axes).astype(np.float32) - common * vectors) / (common + np.abs(own))
    # Turning back from the eigenbasis keeps the meaning of each column from round to round.
    whitening = matrix_power(vectors.T @ vectors + shape.ridge * np.eye(len(gram)), -0.5) @ axes.T
    return np.asarray(vectors @ whitening.astype(np.float32))


def matrix_power(symmetric: Floats, power: float) -> Floats:
    values, axes = np.linalg.eigh(symmetric)
    return np.asarray(axes * np.maximum(values, 1e-6) ** power @ axes.T)
