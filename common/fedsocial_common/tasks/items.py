"""What rating and ranking have in common: item counts, a short list of items with vectors, and gradient rounds."""

from abc import abstractmethod

import numpy as np

from fedsocial_common.privacy.release import Total
from fedsocial_common.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.counts import denoise

COUNTS = "counts"
_FEWEST_LISTED, _MOST_LISTED = 32, 200_000


class ItemTask(Task):
    """Shares `count` [items], to which each user adds 1/√n for each of their n items; `listed` [items], which marks
    the items that have a vector; `vectors` [listed, columns]; and the model's `weights`."""

    columns: int
    start_deviation: float

    @abstractmethod
    def least_count(self, noise: float) -> float:
        """The count from which an item gets a vector."""

    def initial(self) -> Arrays:
        items = len(self.charter.catalogue)
        return {
            "count": np.zeros(items, np.float32),
            "met_count": np.zeros(items, np.float32),
            "count_noise": np.zeros(1),
            "listed": np.zeros(items, bool),
            "vectors": np.zeros((0, self.columns), np.float32),
            "weights": self.network.initial(),
        }

    def shape(self, name: str, shared: Arrays) -> tuple[int, ...]:
        return (listed_items(shared), self.columns) if name == "vectors" else super().shape(name, shared)

    def describe(self, shared: Arrays) -> str:
        return f"{listed_items(shared):,} of {len(self.charter.catalogue):,} items get a vector"

    def absorb_counts(self, total: Total) -> Arrays:
        count, met = denoise(total.table[:, 0], total.noise)
        chosen = np.clip(np.sum(count >= self.least_count(total.noise)), _FEWEST_LISTED, _MOST_LISTED)
        listed = np.zeros(len(count), bool)
        listed[np.argsort(-count, kind="stable")[:chosen]] = True
        vectors = np.random.default_rng(self.settings.seed or 0).standard_normal((listed.sum(), self.columns))
        return {
            "count": count.astype(np.float32),
            "met_count": met.astype(np.float32),
            "count_noise": np.array([total.noise]),
            "listed": listed,
            "vectors": (self.start_deviation * vectors).astype(np.float32),
        }


def listed_items(shared: Arrays) -> int:
    return int(np.count_nonzero(shared["listed"]))
