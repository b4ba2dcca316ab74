"""Item vectors for ranking from noisy sums. Each round of least squares would cost noise, so two sums do instead.

With x a user's row, weighted toward rare items and of length at most 1:

1. The Gram matrix Σ x xᵀ over a core of popular items gives a basis B: the directions of taste that stand clear of the
   noise (as in Dwork, Talwar, Thakurta and Zhang 2014).
2. The projection Σ x zᵀ, where z is xB at length 1, places every listed item in that basis.
"""

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.tasks.items import Floats, Singles, most_popular
from fedsocial_common.tasks.least_squares import WIDEST

CONFIDENCE = 4.0  # α of the users' solves
_FEWEST_CORE, MOST_CORE = 60, 1600
_CORE_CLEARANCE = 0.64  # the m-th item is in the core if its count is this times σ√m, which is the scale of the noise
_FULL = 0.5  # scales `full_length`
_RARITY = 0.25  # an item's weight falls with its count to this power
_DIAGONAL = 0.33  # the most of the Gram matrix's diagonal that is kept
_CHANCE_EDGE = 1.6  # deviations of a row of the Gram matrix, up to which an eigenvalue is put down to chance
_SPARE_COLUMNS = 8  # of the basis, beyond the directions that stand clear of the noise
_POPULARITY = 0.5  # of the first direction's length in z. That is popularity, which the counts have told already
_VARIANCE_GROWTH = 1.5  # an entry's prior variance grows with its item's count to this power
_OWN_VARIANCE = 4.0  # holds each item's own factor on that variance toward 1
_SOFTNESS = 3.0  # directions weaker than about this times the one at a third of the width count less


def item_weights(count: Singles, noise: float) -> Singles:
    """Their mean over the rows is 1."""
    known = np.maximum(count, 0).astype(np.float64)
    weights = (known + noise + 0.3) ** -_RARITY
    return np.asarray(weights / np.average(weights, weights=known + 1e-9), np.float32)


def clearance(count: Singles, noise: float) -> float:
    """The count of a typical row's item, in deviations of the noise. It grows with ε and with the users."""
    known = np.maximum(count, 0).astype(np.float64) + 1e-9
    return float(np.exp(np.average(np.log(known), weights=known)) / (noise + 1e-9))


def full_length(count: Singles, noise: float) -> float:
    """The number of items from which a user's x has length 1. Shorter ones cost signal, but weigh all rows alike."""
    return float(np.clip(_FULL * clearance(count, noise) ** 0.7, 0.5, 50))


def choose_core(count: Singles, listed: NDArray[np.bool_], noise: float) -> NDArray[np.bool_]:
    falling = np.sort(count[listed])[::-1]
    clear = np.count_nonzero(falling > _CORE_CLEARANCE * noise * np.sqrt(np.arange(1, len(falling) + 1)))
    return most_popular(count, clear, min(_FEWEST_CORE, len(falling)), MOST_CORE)


def find_basis(gram: Floats, noise: float, clear: float, users: float, width: int | None) -> tuple[Singles, Singles]:
    """B [core, width], and the Gram matrix times B.

    An eigenvector is scaled by its expected cosine with the true one: √(1 − σ²m/θ²) for a true eigenvalue θ, which the
    noise has moved to θ + σ²m/θ (Benaych-Georges and Nadakuditi 2011).
    """
    symmetric, noisiness = ((gram + gram.T) / 2).astype(np.float32), 1 / (1 + clear / 30)
    # An item's product with itself says nothing of taste, though under noise some of it steadies the popular items.
    symmetric[np.diag_indices(len(gram))] *= _DIAGONAL * noisiness
    values, axes = (np.flip(each, -1) for each in np.linalg.eigh(symmetric))
    edge = noise * (2 * len(gram)) ** 0.5 + 1e-6  # the largest eigenvalue of the noise alone
    # Users who chose their items at random would give entry (i, j) a variance of d_i d_j / users, for the diagonal d.
    diagonal = np.maximum(np.diag(gram), 0)
    by_chance = _CHANCE_EDGE * np.sqrt(diagonal @ diagonal / users)
    width = width or min(8 * round((np.sum(values > np.hypot(edge, by_chance)) + _SPARE_COLUMNS) / 8), WIDEST)
    seen = np.maximum(values[:width].astype(np.float64), edge)
    true = (seen + np.sqrt((seen - edge) * (seen + edge))) / 2
    cosine = np.sqrt(np.maximum(1 - (edge / 2 / true) ** 2, 0.1))
    basis = np.zeros((len(gram), width), np.float32)
    basis[:, : len(seen)] = axes[:, :width] * cosine
    basis[:, 0] *= 1 - (1 - _POPULARITY) * noisiness
    return basis, symmetric @ basis


def pool_with_gram(projection: Floats, noise: float, from_gram: Singles, gram_noise: Floats) -> Floats:
    """For the core's rows, the Gram matrix times B measures the projection a second time, but for a factor."""
    factor = np.sum(from_gram * projection) / (np.sum(from_gram**2) + 1e-30)
    weight = noise**2 / (noise**2 + (factor * gram_noise) ** 2 + 1e-30)
    return np.asarray(projection + weight * (factor * from_gram - projection))


def shrink(projection: Floats, noise: float, count: Floats, earlier: Singles) -> Floats:
    """Each entry's posterior mean, by empirical Bayes.

    The prior mean is a regression on the item's count and on its `earlier` vector, from the run that this one starts
    from. The prior variance is a power of the count, times a factor for the direction, times one for the item.
    """
    known = np.column_stack([count, earlier]) if earlier.any() else count[:, None]
    mean = known @ np.linalg.lstsq(known.T @ known, known.T @ projection)[0]
    rest = projection - mean
    excess, by_item = rest**2 - noise**2, count[:, None] ** _VARIANCE_GROWTH + 1e-9
    variance = by_item * max(excess.mean() / by_item.mean(), 1e-9)
    for _ in range(3):
        weight = by_item / (variance + noise**2) ** 2
        by_direction = (weight * excess).sum(axis=0) / (weight * by_item).sum(axis=0)
        variance = by_item * np.maximum(by_direction, 1e-3 * np.mean(variance / by_item))
    weight = variance / (variance + noise**2) ** 2
    own = ((weight * excess).sum(axis=1) + _OWN_VARIANCE) / ((weight * variance).sum(axis=1) + _OWN_VARIANCE)
    # Twice the variance shrinks less: the direction of a rare item's vector matters more than its length.
    variance *= 2 * np.maximum(own, 0.1)[:, None]
    return np.asarray(mean + rest * variance / (variance + noise**2))


def whiten(table: NDArray[np.floating]) -> Singles:
    """Turn each singular value s into √(s / (s + s₀)), as a ridge regression would, and keep the singular vectors."""
    squares, axes = np.linalg.eigh(table.T.astype(np.float64) @ table)
    singular = np.sqrt(np.maximum(squares, 1e-12 * squares[-1] + 1e-30))
    real = singular[singular > 1e-5 * singular[-1]]
    gain = (singular * (singular + _SOFTNESS * real[2 * len(real) // 3])) ** -0.5
    return np.asarray(table @ (axes * gain @ axes.T), np.float32)
