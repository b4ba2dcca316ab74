"""A whole run of FeSoG's protocol, with its result in the form that the other modes give theirs."""

import logging
from collections.abc import Mapping

import numpy as np

from fedsocial.experiments.paper.protocol import Protocol
from fedsocial.experiments.paper.server import Vectors
from fedsocial_client.contributions.rating import RatingContributor
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.inference.metrics import rating_tally
from fedsocial_client.inference.personal_stage import Measured, SiteFit, fit_alone
from fedsocial_client.inference.task_views import ItemView
from fedsocial_client.scorers.fixed import FixedFactors
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_common.data.ids import Positions, positions
from fedsocial_common.summary import Summary, summarise
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.rating import Rating

log = logging.getLogger("fedsocial")


def train_as_published(
    task: Task, whole: ClientData, parts: Mapping[str, ClientData]
) -> tuple[Summary, dict[str, SiteFit]]:
    """The summary, and each client's model, joined and alone. The protocol itself knows only single users."""
    assert isinstance(task, Rating)
    log.info("Following FeSoG's published protocol, which gives no guarantee of privacy.")
    protocol = Protocol(task.spec, whole)
    trained = protocol.train()
    rated = np.unique(protocol.devices.ratings.indices).astype(np.int64)
    table = _with_stranger(trained.parameters.items, rated)
    embeddings = _with_stranger(protocol.devices.embeddings(trained.parameters), protocol.raters)
    fits = {}
    for name, part in parts.items():
        contributor = RatingContributor(task, part, elsewhere=parts.keys() - {name})
        own = embeddings[np.r_[positions(contributor.users, protocol.users), -1]]
        view = ItemView(contributor, part, Outcome({}))
        scorer = FixedFactors(own, ItemTable(None, table, view.graph.catalogued))
        fits[name] = SiteFit(_measured(view, scorer), fit_alone(view, contributor), "joined")
    summary = summarise(task.settings, rounds=trained.rounds, plan={}, spent=0, delta=task.settings.delta)
    return summary | {"history": trained.history}, fits


def _with_stranger(vectors: Vectors, trained: Positions) -> Vectors:
    """One more row, for a user or an item unheard of. With no biases, zeros would predict the lowest rating."""
    return np.vstack([vectors, vectors[trained].mean(axis=0)])


def _measured(view: ItemView, scorer: FixedFactors) -> Measured:
    model, held = view.model({scorer.name: scorer}, {scorer.name: 1.0}), view.graph.checks
    return Measured(model, rating_tally(held.user, model.limited(model.score(held.user, held.item)), held.value))
