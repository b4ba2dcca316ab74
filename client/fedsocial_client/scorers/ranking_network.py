"""The network for ranking, as the federation trained it or as the site did by itself."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from fedsocial_client.data.ranked_items import START_SLOPE, RankedItems, mix_of
from fedsocial_client.data.rows import Singles
from fedsocial_client.scorers.base import HEAD_SCALE, POPULAR, Prior
from fedsocial_client.scorers.context import Change, ItemContext
from fedsocial_client.scorers.network import NetworkScorer, listed_table, places_table

if TYPE_CHECKING:
    from fedsocial_client.encoders.ranking import RankingEncoder

_DEVIATION = 0.15
_FULL_TASTE = 0.5  # the length of an embedding. A shorter one is made up with popularity
_NEW_ITEM_RIDGE = 2.0  # in users: a new item's vector is their mean, shrunk as if this many more had added nothing


@dataclass(frozen=True, eq=False)
class OwnRankingNetwork(NetworkScorer):
    name, base_name = "own ranking network", POPULAR

    ranked: RankedItems

    @classmethod
    def fit(cls, context: ItemContext) -> Self | None:
        from fedsocial_client.contributions.ranking import RankingContributor
        from fedsocial_common.tasks.ranking import RankingParameters

        if (trained := context.trained(federated=cls.federated)) is None:
            return None
        assert isinstance(trained.contributor, RankingContributor)
        task, now = trained.contributor.task, RankingParameters(trained.shared)
        ranked = trained.contributor.encoder(now, final=context.final).items
        _, targets = task.derived(
            f"targets {context.final}", [now.head, np.array([id(ranked)])], lambda: (ranked, _targets(ranked, now.head))
        )
        items, places = listed_table(context, trained, targets), places_table(context, trained, len(ranked.vectors))
        mix, users = mix_of(now.head, task.settings), np.zeros((0, 0), np.float32)
        return cls(users, items, task.settings, trained.weights, mix, places, ranked).embedding_all(context.people)

    def prior(self, context: ItemContext, trust: float) -> Prior:
        return Prior(HEAD_SCALE * (trust if self.federated else 1 - trust), _DEVIATION)

    def factors_of(self, embeddings: Singles) -> Singles:
        """The learned biases offset a taste of the usual length. Without one they'd favour obscure items."""
        taste = np.minimum(np.linalg.norm(embeddings, axis=1, keepdims=True) / _FULL_TASTE, 1)
        return np.hstack([embeddings, taste, 1 - taste], dtype=np.float32)

    def refit(self, context: ItemContext, change: Change) -> Self:
        items, places = (
            each.renumbered(change.earlier_items, context.catalogued) for each in (self.items, self.places)
        )
        moved = replace(self, items=items, places=places).folding_in_touched(context, change)
        if not self.federated and items.own is not None:
            # An item that is new to the site points the way that its users do.
            rows = context.people.rows.where(change.earlier_items[context.people.rows.item] < 0)
            tastes = moved.users[:-1, :-2] / (np.linalg.norm(moved.users[:-1, :-2], axis=1, keepdims=True) + 1e-9)
            weight = np.linalg.norm(self.items.own[:, :-2], axis=1).mean() / (np.bincount(rows.item) + _NEW_ITEM_RIDGE)  # type: ignore[index]
            items.own[:, :-2] += rows.matrix(weight[rows.item], len(items.own)).T @ tastes
        return moved

    @cached_property
    def encoder(self) -> "RankingEncoder":
        from fedsocial_client.encoders.ranking import RankingEncoder

        return RankingEncoder(self.ranked)


@dataclass(frozen=True, eq=False)
class FederatedRankingNetwork(OwnRankingNetwork):
    name, federated = "federated ranking network", True


def _targets(ranked: RankedItems, head: Singles) -> Singles:
    """[listed + 1, width + 2]. The last two columns are the bias and the popularity, moved so that they are 0 for the
    rarest items, as they are for those that have no vector."""
    targets = np.zeros((len(ranked.vectors) + 1, ranked.vectors.shape[1] + 2), np.float32)
    targets[:-1, :-2] = ranked.vectors * ranked.gains(head)[:, None]
    if len(ranked.vectors):
        both = np.column_stack([ranked.biases(head), START_SLOPE * ranked.log_count])
        targets[:-1, -2:] = both - both[ranked.log_count <= np.quantile(ranked.log_count, 0.1)].mean(axis=0)
    return targets
