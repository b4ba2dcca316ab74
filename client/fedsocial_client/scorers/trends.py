"""How much more an item was in demand around the time of a user's latest row than it is over all."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedsocial_client.data.rows import Floats, People, Singles
from fedsocial_client.scorers.base import HEAD_SCALE, Prior, Scorer
from fedsocial_client.scorers.context import ItemContext
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_common.data.ids import Positions
from fedsocial_common.data.records import NO_TIME

_USERS_A_PERIOD, _MOST_PERIODS = 60, 16  # with fewer users, a period would show their tastes and no trend
_NEIGHBOURS = 0.4  # how much a period counts toward the next, and the one before
_PSEUDO_ROWS = 1.0  # so that an item with few rows has no strong trend


@dataclass(frozen=True, eq=False)
class Trends(Scorer):
    """log(rows in the period / rows that chance would give it). Periods have equally many rows."""

    name, base_name, folds_in_exactly = "trends", "what was in demand at the time", True

    ends: Floats  # of each period but the last

    @classmethod
    def fit(cls, context: ItemContext) -> Self | None:
        rows = context.people.rows
        periods = min(int(np.count_nonzero(rows.counts)) // _USERS_A_PERIOD, _MOST_PERIODS)
        if rows.time is None or periods < 2:
            return None
        ends = np.quantile(rows.time, np.arange(1, periods) / periods)
        cell = rows.item * periods + np.searchsorted(ends, rows.time)
        plain = np.bincount(cell, minlength=len(context.items) * periods).reshape(-1, periods)
        counts = plain @ _NEIGHBOURS ** np.abs(np.subtract.outer(*[np.arange(periods)] * 2))
        by_chance = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
        items = ItemTable.of_own(np.log((counts + _PSEUDO_ROWS) / (by_chance + _PSEUDO_ROWS)))
        fitted = cls(np.zeros((0, periods), np.float32), items, ends)
        return replace(fitted, users=fitted.fold_in(context.people, np.append(np.arange(rows.users), -1)))

    def prior(self, context: ItemContext, trust: float) -> Prior:
        return Prior(HEAD_SCALE, 0.4)

    def fold_in(self, people: People, users: Positions) -> Singles:
        """Someone without a dated row is here now."""
        rows, latest = people.rows.of_users(users), np.full(len(users), np.nan)
        if rows.time is not None:
            np.fmax.at(latest, rows.user, np.where(rows.time == NO_TIME, np.nan, rows.time))
        return np.eye(len(self.ends) + 1, dtype=np.float32)[np.searchsorted(self.ends, latest)]
