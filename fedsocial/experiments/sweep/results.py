"""What a sweep found: each point of its grid, with means and intervals over the repeats."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from fedsocial_common.summary import Summary

RESULTS = "sweep.json"
WARNING = (
    "Each run of a sweep has ledgers of its own, which aren't kept. Choosing settings by a sweep of real people's "
    "data spends privacy that no ledger records."
)


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% interval, mean ± t(0.975, n − 1) · s / √n. One run gives no interval: the margin is NaN."""

    runs: int
    mean: float
    margin: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        count = len(values)
        margin = float(stdtrit(count - 1, 0.975)) * stdev(values) / count**0.5 if count > 1 else float("nan")
        return cls(count, fmean(values), margin)


@dataclass(frozen=True)
class Point:
    """`values` are those of the varied settings, and `runs` has a summary for each repeat."""

    values: dict[str, Any]
    runs: list[Summary]

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(metric for run in self.runs for metric in run["test"]))

    def estimate(self, metric: str, *, alone: bool = False) -> Estimate:
        scores = [run["alone" if alone else "test"] for run in self.runs]
        return Estimate.of([each[metric] for each in scores if metric in each])
