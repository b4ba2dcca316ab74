"""How the server combines the sums of groups of clients. It never sees one client's, which the secure sum hides."""

import numpy as np

from fedsocial_client.data.rows import Floats


class Aggregation:
    """The plain sum. Subclass it, and name the class as `--aggregation module:Class`. It is made without arguments."""

    def combine(self, sums: Floats) -> Floats:
        """From [groups, size] to an estimate [size] of what all the groups would add up to if they were honest."""
        return np.asarray(sums.sum(axis=0))


class Median(Aggregation):
    """Of each entry (Yin, Chen, Ramchandran and Bartlett 2018). It bears dishonest clients in under half the groups."""

    def combine(self, sums: Floats) -> Floats:
        return np.asarray(len(sums) * np.median(sums, axis=0))


class TrimmedMean(Aggregation):
    """Of each entry, without the highest and the lowest fifth of the groups, and at least one of each."""

    def combine(self, sums: Floats) -> Floats:
        cut = max(len(sums) // 5, 1)
        return np.asarray(len(sums) * np.sort(sums, axis=0)[cut:-cut].mean(axis=0))


AGGREGATIONS: dict[str, type[Aggregation]] = {"sum": Aggregation, "median": Median, "trimmed-mean": TrimmedMean}
