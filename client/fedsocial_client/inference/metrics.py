"""The tasks' metrics. They are kept for each user, so that clients' tallies add up and two models can be paired."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtr, stdtrit

from fedsocial_client.data.rows import Flags, Floats
from fedsocial_common.data.ids import Names, Positions
from fedsocial_common.summary import LOWER_IS_BETTER

K = 20


@dataclass(frozen=True)
class Cohort:
    """Who a tally's users are."""

    names: Names
    activity: Positions  # each one's number of rows to learn from
    lists: Names  # [users, k]: under ranking, what each was shown, and None where a list is short


@dataclass(frozen=True)
class Tally:
    """A metric is Σ numerators / Σ denominators over the users, or for RMSE its root. The first is the main one."""

    ratios: dict[str, Floats] = field(default_factory=dict)  # [2, users]
    cases: int = 0  # ratings, or for the other tasks users
    shown: frozenset[str] = frozenset()  # under ranking, the items in any user's list
    catalogue: int = 0
    cohort: Cohort | None = None  # known for test rows

    @classmethod
    def joined(cls, tallies: Sequence["Tally"]) -> "Tally":
        some = [each for each in tallies if each.cases]
        ratios = {name: np.hstack([each.ratios[name] for each in some]) for name in some[0].ratios} if some else {}
        shown, catalogue = (
            frozenset().union(*(each.shown for each in some)),
            max((each.catalogue for each in some), default=0),
        )
        columns = zip(*(vars(each.cohort).values() for each in some if each.cohort), strict=True)
        cohort = Cohort(*map(np.concatenate, columns)) if some and some[0].cohort else None
        return cls(ratios, sum(each.cases for each in some), shown, catalogue, cohort)

    def of_users(self, users: Positions) -> "Tally":
        """Of these among the cohort, in this order."""
        assert self.cohort
        ratios = {name: each[:, users] for name, each in self.ratios.items()}
        cohort = Cohort(*(column[users] for column in vars(self.cohort).values()))
        cases, shown = int(next(iter(ratios.values()))[1].sum()), frozenset(cohort.lists.ravel().tolist()) - {None}
        return Tally(ratios, cases, shown, self.catalogue, cohort)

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
    The hit rate is the share of users with any hit, and MRR the mean of 1 / the first hit's rank, or of 0 without one.
    Coverage is the share of the catalogue that is `shown` to anyone.
    """
    discount = 1 / np.log2(np.arange(k) + 2)
    ndcg = hits @ discount[: hits.shape[1]] / np.cumsum(discount)[np.minimum(wanted, k) - 1]
    reciprocal = np.max(hits / np.arange(1, hits.shape[1] + 1), axis=1, initial=0)
    means = {"ndcg": ndcg, "recall": hits.sum(axis=1) / wanted, "hit_rate": hits.any(axis=1), "mrr": reciprocal}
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
    """The 95% interval of the main metric's gain, as a share of the figure alone."""
    found = paired_test(joined, alone)
    return found.interval if found else None


@dataclass(frozen=True)
class Paired:
    """The 95% `interval` of a gain, and the two-sided `p` of there being none."""

    interval: tuple[float, float]
    p: float


def paired_test(first: Tally, second: Tally, metric: str | None = None) -> Paired | None:
    """Student's t over the same users in the same order, on the main metric by default. The gain is the first's."""
    if not first.cases or (users := next(iter(first.ratios.values())).shape[1]) < 2:
        return None
    name = metric or next(iter(first.ratios))
    (ours, our_weights), (theirs, weights) = first.ratios[name], second.ratios[name]
    if not theirs.sum():
        return None
    level, base = ours.sum() / our_weights.sum(), theirs.sum() / weights.sum()
    # Each user's influence on the difference of the two ratios, by the delta method.
    influence = (ours - level * our_weights) / our_weights.sum() - (theirs - base * weights) / weights.sum()
    error = np.sqrt(np.sum(influence**2) * users / (users - 1))
    ratios = (level + np.array([-1, 1]) * stdtrit(users - 1, 0.975) * error) / base
    ratios = np.sqrt(np.maximum(ratios, 0)) if name == "rmse" else ratios
    low, high = 1 - ratios[::-1] if name in LOWER_IS_BETTER else ratios - 1
    p = 2 * stdtr(users - 1, -abs(level - base) / error) if error else level == base
    return Paired((float(low), float(high)), float(p))
