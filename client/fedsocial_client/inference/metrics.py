"""The tasks' metrics. They are kept for each user, so that clients' tallies add up and two models can be paired."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from fedsocial_client.data.rows import Flags, Floats
from fedsocial_common.data.ids import Names, Positions

K = 20


@dataclass(frozen=True)
class Tally:
    """A metric is Σ numerators / Σ denominators over the users, or for RMSE its root. The first is the main one."""

    ratios: dict[str, Floats] = field(default_factory=dict)  # [2, users]
    cases: int = 0  # ratings, or for the other tasks users
    shown: frozenset[str] = frozenset()  # under ranking, the items in any user's list
    catalogue: int = 0

    @classmethod
    def joined(cls, tallies: Sequence["Tally"]) -> "Tally":
        some = [each for each in tallies if each.cases]
        ratios = {name: np.hstack([each.ratios[name] for each in some]) for name in some[0].ratios} if some else {}
        shown, catalogue = (
            frozenset().union(*(each.shown for each in some)),
            max((each.catalogue for each in some), default=0),
        )
        return cls(ratios, sum(each.cases for each in some), shown, catalogue)

    def scores(self) -> dict[str, float]:
        """Empty if there was nothing to measure."""
        if not self.cases:
            return {}
        means = {name: float(top.sum() / max(bottom.sum(), 1)) for name, (top, bottom) in self.ratios.items()}
        coverage = {"coverage": min(len(self.shown) / self.catalogue, 1)} if self.catalogue else {}
        return {name: mean**0.5 if name == "rmse" else mean for name, mean in means.items()} | coverage


def rating_tally(user: Positions, predicted: Floats, true: Floats) -> Tally:
    """RMSE = √mean(error²) and MAE = mean |error|, over the ratings."""
    errors, user = predicted - true, np.unique(user, return_inverse=True)[1]
    counts = np.bincount(user)
    sums = {"rmse": np.bincount(user, errors**2), "mae": np.bincount(user, np.abs(errors))}
    return Tally({name: np.stack([each, counts]) for name, each in sums.items()}, len(errors))


def ranking_tally(hits: Flags, wanted: Positions, shown: Names, catalogue: int, k: int = K) -> Tally:
    """From each user's hits [users, at most k] and number of wanted items.

    NDCG = Σ hit / log₂(rank + 1), over the most that it could be, and recall = hits / wanted, as means over the users.
    Coverage is the share of the catalogue that is `shown` to anyone.
    """
    discount = 1 / np.log2(np.arange(k) + 2)
    ndcg = hits @ discount[: hits.shape[1]] / np.cumsum(discount)[np.minimum(wanted, k) - 1]
    means = {"ndcg": ndcg, "recall": hits.sum(axis=1) / wanted}
    ratios = {name: np.stack([each, np.ones(len(hits))]) for name, each in means.items()}
    return Tally(ratios, len(hits), frozenset(shown.tolist()), catalogue)


def label_tally(predicted: Flags, true: Flags) -> Tally:
    """From two tables [users, labels]. Accuracy is the share of users whose labels are all right, and
    micro-F1 = 2 · right labels / (predicted + true labels)."""
    right, named = 2.0 * (predicted & true).sum(axis=1), predicted.sum(axis=1) + true.sum(axis=1)
    return Tally(
        {"accuracy": np.stack([right == named, np.ones(len(right))]), "micro_f1": np.stack([right, named])}, len(right)
    )


def gain_interval(joined: Tally, alone: Tally) -> tuple[float, float] | None:
    """The 95% interval of the main metric's gain, as a share of the figure alone: a t-interval over paired users."""
    if not joined.cases or (users := next(iter(joined.ratios.values())).shape[1]) < 2:
        return None
    name = next(iter(joined.ratios))
    (ours, weights), (theirs, _) = joined.ratios[name], alone.ratios[name]
    if not theirs.sum():
        return None
    change = (ours - theirs).sum() / weights.sum()
    error = np.sqrt(np.sum((ours - theirs - change * weights) ** 2) * users / (users - 1)) / weights.sum()
    ratios = 1 + (change + np.array([-1, 1]) * stdtrit(users - 1, 0.975) * error) / (theirs.sum() / weights.sum())
    low, high = 1 - np.sqrt(np.maximum(ratios[::-1], 0)) if name == "rmse" else ratios - 1
    return float(low), float(high)
