"""Clients whose users differ in taste: the Dirichlet partition of Hsu, Qi and Brown (2019), with tastes for classes."""

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial_client.data.client_data import Observed
from fedsocial_common.data.ids import Positions, rank_within
from fedsocial_common.data.records import Labels

TASTES = 10  # as many as the classes of the sets on which that partition is usually made
_WIDTH = 16
_STEPS = 20  # of k-means, and of fitting the mixes to the sizes


def by_taste(rows: Observed, sizes: Positions, dirichlet: float, random: np.random.Generator) -> Positions:
    """The client of each user who has rows. Client k gets `sizes[k]`, in a mix of tastes drawn from Dir(α, ..., α)."""
    taste = np.unique(_tastes(rows, random), return_inverse=True)[1]
    supply = np.bincount(taste)
    # Gamma(α) is Gamma(α + 1) U^(1/α), whose logarithm doesn't underflow for a small α.
    shape = len(sizes), len(supply)
    logs = np.log(random.gamma(dirichlet + 1, size=shape)) - random.exponential(size=shape) / dirichlet
    mix = np.exp(np.maximum((logs - logs.max(axis=1, keepdims=True)), -50))
    for _ in range(10 * _STEPS):  # iterative proportional fitting, since only so many users have each taste
        mix *= (sizes / mix.sum(axis=1))[:, None]
        mix *= supply / mix.sum(axis=0)
    home, seats = np.empty(len(taste), np.int64), np.repeat(np.arange(len(sizes)), sizes)
    for group, count in enumerate(supply):
        # Each taste takes its users' number of the free seats, in proportion to what each client wants of it.
        wanted = np.bincount(seats, minlength=len(sizes)) * mix[:, group] / mix[:, group:].sum(axis=1)
        urgency = (rank_within(seats) + random.random(len(sizes))[seats]) / wanted[seats]
        taken = np.argpartition(urgency, count - 1)[:count]
        home[taste == group] = random.permutation(seats[taken])
        seats = np.delete(seats, taken)
    return home


def _tastes(rows: Observed, random: np.random.Generator) -> Positions:
    """A user's first label, or their cluster under spherical k-means in the leading directions of who has what."""
    if isinstance(rows, Labels):
        return rows.labels.codes[np.unique(rows.users.codes, return_index=True)[1]]
    user, item = rows.users.codes, rows.items.codes
    weight = (np.bincount(user)[user] * (np.bincount(item)[item] + 10.0)) ** -0.5  # rare items would be all noise
    has = scipy.sparse.csr_array((weight.astype(np.float32), (user, item)))
    basis = random.standard_normal((has.shape[1], _WIDTH), np.float32)
    for _ in range(6):  # subspace iteration
        basis = np.linalg.qr(has.T @ (has @ basis))[0]
    points = _unit(has @ basis)
    points = _unit(points - points.mean(axis=0))  # without what all like
    centres = points[random.permutation(len(points))[:TASTES]]
    for _ in range(_STEPS):
        taste = (points @ centres.T).argmax(axis=1)
        centres = _unit(np.eye(len(centres), dtype=np.float32)[taste].T @ points)
    return np.asarray(taste)


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))
