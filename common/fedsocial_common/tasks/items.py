"""What rating and ranking have in common: item counts, and a short list of the items that get a vector."""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.privacy.clipping import Layout
from fedsocial_common.privacy.release import Total
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Parameters, Task
from fedsocial_common.tasks.counts import denoise
from fedsocial_common.tasks.pooling import pool

# After the rounds that leave the held-out rows unseen, the FINAL ones fit the vectors on all rows.
COUNTS, FINAL = "counts", "final"
USER_SHARE = 0.1  # of a user's length of 1 in the counts' release goes to counting that user
_CLEAR = 20  # deviations of the noise
_FEWEST_LISTED, MOST_LISTED = 32, 200_000

Singles = NDArray[np.float32]
Floats = NDArray[np.float64]


class ItemParameters(Parameters):
    users: Floats  # [1]
    noisy_count: Singles  # [items]: each user adds 1/√n for each of their n items
    count_noise: Floats  # [1]: the deviation of its noise
    count: Singles  # [items]: its posterior mean
    met_count: Singles  # [items]: the same, given that some user has the item
    listed: NDArray[np.bool_]  # [items]: those that have a vector
    vectors: Singles  # [listed, columns]
    fit_vectors: Singles  # the vectors before the FINAL rounds, on which held-out rows are a fair test
    weights: Singles  # of the network
    # On the server alone: this run's data beside that of the run that it starts from, up to 1. With less it moves less.
    fresh: Floats = np.ones(1)


class ItemTask(Task):
    @abstractmethod
    def least_count(self, noise: float) -> float:
        """The count from which an item gets a vector."""

    def initial_items(self, columns: int) -> Arrays:
        zeros, vectors = np.zeros(len(self.spec.catalogue), np.float32), np.zeros((0, columns), np.float32)
        counts: Arrays = {"count": zeros, "met_count": zeros, "noisy_count": zeros, "count_noise": np.zeros(1)}
        return counts | {"users": np.ones(1), "listed": zeros > 0, "vectors": vectors, "fit_vectors": vectors}

    def largest_list(self, columns: int) -> Arrays:
        listed = np.arange(len(self.spec.catalogue)) < MOST_LISTED
        vectors = np.broadcast_to(np.float32(0), (int(listed.sum()), columns))
        return {"listed": listed, "vectors": vectors, "fit_vectors": vectors}

    def describe(self, shared: Arrays) -> str:
        listed, columns = ItemParameters(shared).vectors.shape
        return f"{listed:,} of {len(self.spec.catalogue):,} items get a vector of {columns} numbers"

    def counts_layout(self) -> Layout:
        """Exact sums have two more columns: each item's number of users, and its count without the held-out rows."""
        return Layout(1, len(self.spec.catalogue), 1 if self.settings.private else 3)

    def read_counts(self, now: ItemParameters, total: Total) -> Arrays:
        """Pooled with those of the run that this one starts from, if any."""
        earlier = np.column_stack([now.noisy_count, now.count]).astype(np.float64)
        users = np.maximum(total.dense / USER_SHARE, 1)
        growth = float(users[0] / now.users[0])
        sums, noise, fresh = pool(total.table[:, [0, 0]], total.noise, earlier, now.count_noise[0], growth=growth)
        count, met = denoise(sums[:, 0], noise)
        return {
            "fresh": np.array([fresh]),
            "users": now.users if fresh < 1 else users,
            "count": count.astype(np.float32),
            "met_count": met.astype(np.float32),
            "noisy_count": sums[:, 0].astype(np.float32),
            "count_noise": np.array([noise]),
            "listed": most_popular(
                count, np.count_nonzero(count >= self.least_count(noise)), _FEWEST_LISTED, MOST_LISTED
            ),
        }


def most_popular(count: NDArray[np.floating], wanted: int | np.integer, fewest: int, most: int) -> NDArray[np.bool_]:
    chosen = np.zeros(len(count), bool)
    chosen[np.argsort(-count, kind="stable")[: np.clip(wanted, fewest, most)]] = True
    return chosen


def clear_share(shared: Arrays) -> float:
    """The share of the rows whose items' counts are far above the noise."""
    now = ItemParameters(shared)
    count = now.count.astype(np.float64)
    return float(count[count > _CLEAR * now.count_noise].sum() / max(count.sum(), 1e-9))


def listed_items(shared: Arrays) -> int:
    return int(np.count_nonzero(ItemParameters(shared).listed))


def positions_on(listed: NDArray[np.bool_]) -> NDArray[np.int32]:
    """[items + 1]: each item's position on a short list, or -1. The last is for an item outside the catalogue."""
    return np.append(np.where(listed, np.cumsum(listed) - 1, -1), -1).astype(np.int32)
