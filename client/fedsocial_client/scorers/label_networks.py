"""The networks for classification. The labels stand in for items, so a user's factors are the labels' logits."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from fedsocial_client.data.rows import Singles
from fedsocial_client.scorers.base import Prior, Scorer, with_stranger
from fedsocial_client.scorers.context import LabelContext
from fedsocial_client.scorers.item_table import ItemTable

_PLENTY, _FIRMEST = 500, 50.0  # with fewer labelled users than this, held-out ones get less say, down to a limit


@dataclass(frozen=True, eq=False)
class LabelScorer(Scorer):
    @classmethod
    def of(cls, logits: np.ndarray) -> Self:
        return cls(with_stranger(logits), ItemTable.of_own(np.eye(logits.shape[1])))

    def prior(self, context: LabelContext, trust: float) -> Prior:
        pull = min(1 + (_PLENTY / max(len(context.data.fit), 1)) ** 2, _FIRMEST)
        return Prior(self.start(trust), (2 * pull) ** -0.5, signed=True)

    def start(self, trust: float) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class OwnLabelNetwork(LabelScorer):
    name = "own label network"
    linked: ClassVar[bool] = True

    @classmethod
    def fit(cls, context: LabelContext) -> Self | None:
        found = context.once(logits, cls.federated, cls.linked)
        return None if found is None else cls.of(found)

    def start(self, trust: float) -> float:
        return (trust if self.federated else 1 - trust) * self.linked


@dataclass(frozen=True, eq=False)
class FederatedLabelNetwork(OwnLabelNetwork):
    name, federated = "federated label network", True


@dataclass(frozen=True, eq=False)
class OwnFeatureNetwork(OwnLabelNetwork):
    """The same network on each user's features alone, for graphs whose links mislead."""

    name, linked = "own network without links", False


@dataclass(frozen=True, eq=False)
class FederatedFeatureNetwork(OwnFeatureNetwork):
    name, federated = "federated network without links", True


def logits(context: LabelContext, federated: bool, linked: bool) -> Singles | None:
    from fedsocial_client.contributions.classification import ClassificationContributor
    from fedsocial_common.tasks.classification import LabelParameters

    if (trained := context.trained(federated=federated)) is None:
        return None
    contributor, now = trained.contributor, LabelParameters(trained.shared)
    assert isinstance(contributor, ClassificationContributor)
    weights = trained.weights if linked else contributor.task.network.with_friends(now.weights)
    return contributor.logits(weights, now, contributor.friendships if linked else None)
