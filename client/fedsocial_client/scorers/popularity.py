"""How many users have an item, on this site or in the federation."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedsocial_client.data.ranked_items import START_SLOPE, log_count
from fedsocial_client.data.rows import Singles
from fedsocial_client.scorers.base import HEAD_SCALE, POPULAR, Prior, Scorer, constant_users
from fedsocial_client.scorers.context import ItemContext
from fedsocial_client.scorers.item_table import ItemTable


@dataclass(frozen=True, eq=False)
class OwnPopularity(Scorer):
    name, base_name = "own popularity", POPULAR

    @classmethod
    def fit(cls, context: ItemContext) -> Self:
        count = own_count(context)
        return cls(constant_users(context.people), ItemTable(log_count(np.append(count, 0), count, 0)[:, None]))

    def prior(self, context: ItemContext, trust: float) -> Prior:
        return Prior(HEAD_SCALE * START_SLOPE * (1 - trust), 0.15, signed=True)


@dataclass(frozen=True, eq=False)
class FederatedPopularity(Scorer):
    name, base_name, federated = "federated popularity", POPULAR, True

    @classmethod
    def fit(cls, context: ItemContext) -> Self | None:
        from fedsocial_common.tasks.ranking import RankingParameters

        if context.federated is None:
            return None
        now = RankingParameters(context.federated.shared)
        count, noise = now.count if context.final else now.fit_count, float(now.count_noise[0])
        table, centre = context.task.derived(
            f"popularity {context.final}",
            [count, now.count_noise],
            lambda: (log_count(np.append(count, 0), count, noise)[:, None], log_count(np.zeros(1), count, noise)),
        )
        # The site's own count is the least that an item can have, also outside the catalogue.
        least = log_count(own_count(context), np.zeros(1), noise)[:, None] + centre
        own = np.vstack([np.maximum(table[context.catalogued], least), table[-1:]], dtype=np.float32)
        return cls(constant_users(context.people), ItemTable(own, table, context.catalogued))

    def prior(self, context: ItemContext, trust: float) -> Prior:
        return Prior(HEAD_SCALE * START_SLOPE * trust, 0.15)


def own_count(context: ItemContext) -> Singles:
    """As the federation counts: each user adds 1/√n for each of their n items."""
    rows = context.people.rows
    return np.bincount(rows.item, 1 / np.sqrt(rows.counts[rows.user]), len(context.items)).astype(np.float32)
