"""The network for rating, as the federation trained it or as the site did by itself. It predicts what biases leave."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from fedsocial_client.data.rows import Rows, Singles
from fedsocial_client.scorers.base import Prior
from fedsocial_client.scorers.baseline import BIAS
from fedsocial_client.scorers.biases import Expectation, fit_biases
from fedsocial_client.scorers.context import Change, ItemContext
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_client.scorers.network import NetworkScorer, listed_table, places_table

if TYPE_CHECKING:
    from fedsocial_client.encoders.rating import RatingEncoder


@dataclass(frozen=True)
class Targets:
    items: ItemTable  # what an embedding is multiplied by: the public traits, then the vector
    places: ItemTable
    traits: Singles  # [listed, PUBLIC_TRAITS]
    vectors: Singles  # [listed, columns]


@dataclass(frozen=True, eq=False)
class OwnRatingNetwork(NetworkScorer):
    name = "own rating network"

    traits: Singles
    vectors: Singles
    expectation: Expectation

    @classmethod
    def fit(cls, context: ItemContext) -> Self | None:
        trained, targets = context.trained(federated=cls.federated), context.once(fit_targets, cls.federated)
        if trained is None or targets is None:
            return None
        expectation = context.once(fit_biases, cls.federated).expectation
        mix, users = np.array([0, expectation.deviation], np.float32), np.zeros((0, 0), np.float32)
        network = trained.contributor.task.settings, trained.weights, mix, targets.places
        return cls(users, targets.items, *network, targets.traits, targets.vectors, expectation).embedding_all(
            context.people
        )

    def prior(self, context: ItemContext, trust: float) -> Prior:
        return Prior(0.8 * (trust**0.5 if self.federated else 1 - trust), 0.35)

    def valued(self, rows: Rows) -> Rows:
        return self.expectation.residuals(rows)

    def refit(self, context: ItemContext, change: Change) -> Self:
        items, places, usual = (
            each.renumbered(change.earlier_items, context.catalogued)
            for each in (self.items, self.places, self.expectation.items)
        )
        moved = replace(self, items=items, places=places, expectation=replace(self.expectation, items=usual))
        return moved.folding_in_touched(context, change)

    @cached_property
    def encoder(self) -> "RatingEncoder":
        from fedsocial_client.encoders.rating import RatingEncoder

        return RatingEncoder(self.traits, self.vectors)


@dataclass(frozen=True, eq=False)
class FederatedRatingNetwork(OwnRatingNetwork):
    name, federated = "federated rating network", True


def fit_targets(context: ItemContext, federated: bool) -> Targets | None:
    from fedsocial_client.contributions.rating import RatingContributor
    from fedsocial_common.tasks.rating import BIAS_TRAIT, RatingParameters

    if (trained := context.trained(federated=federated)) is None:
        return None
    assert isinstance(trained.contributor, RatingContributor)
    task, now = trained.contributor.task, RatingParameters(trained.shared)
    public, vectors = trained.contributor.traits(now), now.vectors if context.final else now.fit_vectors
    table = task.derived(
        f"targets {context.final}",
        [public, vectors],
        lambda: np.pad(np.hstack([public, vectors[:, : task.width]]), ((0, 1), (0, 0))),
    )
    items, places = listed_table(context, trained, table), places_table(context, trained, len(vectors))
    # The training's biases hold the held-out rows. The site's own estimate of them doesn't.
    own = np.arange(len(context.items))
    place, bias = places[own][:, 0], context.once(fit_biases, federated).expectation.items[own][:, BIAS]
    traits, rows = public.copy(), np.vstack([items[own], table[-1:]])
    traits[place[place >= 0], 0] = rows[:-1][place >= 0, 0] = BIAS_TRAIT * bias[place >= 0]
    return Targets(replace(items, own=rows), places, traits, vectors)
