"""A whole run of FeSoG's protocol, with its result in the form that the other modes give theirs."""

import logging
from collections.abc import Mapping

import numpy as np
import scipy.sparse

from fedsocial.experiments.paper.protocol import Protocol
from fedsocial.experiments.paper.server import Vectors
from fedsocial_client.contributions.base import Personal
from fedsocial_client.contributions.rating import RatingContributor
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.graph import Graph
from fedsocial_client.metrics import rating_tally
from fedsocial_client.personal.factors import matrix
from fedsocial_client.recommender import ItemTable, Recommender
from fedsocial_common.data.ids import Positions, positions
from fedsocial_common.summary import Summary, summarise
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.rating import Rating

log = logging.getLogger("fedsocial")


def train_as_published(
    task: Task, whole: ClientData, parts: Mapping[str, ClientData]
) -> tuple[Summary, dict[str, Personal], dict[str, Personal]]:
    """The summary, and each client's model, joined and alone. The protocol itself knows only single users."""
    assert isinstance(task, Rating)
    log.info("Following FeSoG's published protocol, which gives no guarantee of privacy.")
    protocol = Protocol(task.spec, whole)
    trained = protocol.train()
    rated = np.unique(protocol.devices.ratings.indices).astype(np.int64)
    table = ItemTable(task.spec.catalogue, _with_stranger(trained.parameters.items, rated))
    embeddings = _with_stranger(protocol.devices.embeddings(trained.parameters), protocol.raters)
    joined, alone = {}, {}
    for name, part in parts.items():
        contributor = RatingContributor(task, part, elsewhere=parts.keys() - {name})
        own = embeddings[np.r_[positions(contributor.users, protocol.users), -1]]
        joined[name], alone[name] = _model(contributor.graph, own, table, (task.low, task.high)), contributor.alone()
    summary = summarise(task.settings, rounds=trained.rounds, plan={}, spent=0, delta=task.settings.delta)
    return summary | {"history": trained.history}, joined, alone


def _with_stranger(vectors: Vectors, trained: Positions) -> Vectors:
    """One more row, for a user or an item unheard of. With no biases, zeros would predict the lowest rating."""
    return np.vstack([vectors, vectors[trained].mean(axis=0)])


def _model(graph: Graph, embeddings: Vectors, table: ItemTable, scale: tuple[float, float]) -> Personal:
    model = Recommender(
        table=table,
        users=graph.users,
        user_factors=embeddings,
        items=graph.items,
        item_factors=table.factors[graph.catalogued],
        catalogued=graph.catalogued,
        history=matrix(graph.rows, graph.rows.value, len(graph.items)),
        trust=scipy.sparse.csr_array((len(graph.users), len(graph.users))),
        limits=scale,
    )
    held = graph.held
    return Personal(model, rating_tally(model.predict(held.user, graph.items[held.item]), held.value))
