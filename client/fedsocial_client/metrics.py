"""The tasks' metrics. A tally is a dictionary of sums, so that clients' tallies add up."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from fedsocial_common.data.ids import Positions

K = 20
Tally = dict[str, float]


def rating_tally(predicted: NDArray[np.floating], true: NDArray[np.floating]) -> Tally:
    """RMSE = √mean(error²) and MAE = mean |error|."""
    errors = predicted - true
    return {"cases": len(errors), "rmse": float(errors @ errors), "mae": float(np.abs(errors).sum())}


def ranking_tally(hits: NDArray[np.bool_], wanted: Positions) -> Tally:
    """From each user's hits [users, K] and number of wanted items: NDCG = Σ hit / log₂(rank + 1), over the most that
    it could be, and recall = hits / wanted."""
    discount = 1 / np.log2(np.arange(K) + 2)
    ndcg = hits @ discount[: hits.shape[1]] / np.cumsum(discount)[np.minimum(wanted, K) - 1]
    return {"cases": len(hits), "ndcg": float(ndcg.sum()), "recall": float(np.sum(hits.sum(axis=1) / wanted))}


def label_tally(predicted: scipy.sparse.csr_array, true: scipy.sparse.csr_array) -> Tally:
    """From two [users, labels] tables of ones: accuracy is the share of users whose labels are all right, and
    micro-F1 = 2 · right labels / (predicted + true labels)."""
    right = np.asarray(predicted.multiply(true).sum(axis=1))
    named = np.asarray(predicted.sum(axis=1) + true.sum(axis=1))
    sums = {"accuracy": np.sum(2 * right == named), "micro_f1": 2 * right.sum(), "labels": named.sum()}
    return {"cases": len(right)} | {name: float(value) for name, value in sums.items()}


def scores(tallies: Iterable[Tally]) -> dict[str, float]:
    """Empty if there was nothing to measure."""
    sums: dict[str, float] = {}
    for tally in tallies:
        sums |= {name: sums.get(name, 0) + value for name, value in tally.items()}
    cases, labels = sums.pop("cases", 0), sums.pop("labels", 0)
    if not cases:
        return {}
    means = {name: value / (max(labels, 1) if name == "micro_f1" else cases) for name, value in sums.items()}
    return {name: value**0.5 if name == "rmse" else value for name, value in means.items()}
