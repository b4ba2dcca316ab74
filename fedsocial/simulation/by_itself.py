"""`--without personal`: the federated model as it was trained, with no scorer of the site's own and no blender."""

from collections.abc import Collection

import numpy as np

from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.inference.personal_stage import Measured, SiteFit, federated_training, fit_alone, view_of
from fedsocial_client.scorers.base import Scorer
from fedsocial_client.scorers.biases import FederatedBiases
from fedsocial_client.scorers.context import Context
from fedsocial_client.scorers.label_networks import FederatedLabelNetwork
from fedsocial_client.scorers.popularity import FederatedPopularity
from fedsocial_client.scorers.ranking_network import FederatedRankingNetwork
from fedsocial_client.scorers.rating_network import FederatedRatingNetwork
from fedsocial_common.tasks.base import Task

_PARTS: dict[str, list[type[Scorer]]] = {
    "ranking": [FederatedPopularity, FederatedRankingNetwork],
    "rating": [FederatedBiases, FederatedRatingNetwork],
    "classification": [FederatedLabelNetwork],
}


def fit_by_itself(task: Task, client_data: ClientData, elsewhere: Collection[str], outcome: Outcome) -> SiteFit:
    """Going alone keeps its personal stage: it is the best that the site can do, whatever it is compared with."""
    contributor = contributor_for(task.settings.task)(task, client_data, elsewhere)
    view = view_of(contributor, client_data, outcome)
    federated, held = federated_training(view, contributor), view.held_out()
    scorers, weights = _fitted(view.context(None, federated, final=not view.held_apart))
    tally = held.tally(held.cases(list(scorers.values()), expected := np.array([*weights.values()])).scores @ expected)
    if view.held_apart:
        scorers, weights = _fitted(view.context(None, federated, final=True))
    return SiteFit(Measured(view.model(scorers, weights), tally), fit_alone(view, contributor), "joined")


def _fitted(context: Context) -> tuple[dict[str, Scorer], dict[str, float]]:
    """With the weights of a site that trusts the federation fully and has no held-out row."""
    scorers = {kind.name: scorer for kind in _PARTS[context.task.settings.task] if (scorer := kind.fit(context))}
    return scorers, {name: scorer.prior(context, 1).mean for name, scorer in scorers.items()}
