"""The tables that a finished model was fitted on, as the model itself keeps them."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedsocial_client.data.client_data import ClientData
from fedsocial_client.recommender import Recommender
from fedsocial_common.data.ids import Ids, Positions, as_names
from fedsocial_common.data.records import Interactions, Links


def rows_of(model: Recommender, users: Positions) -> Interactions:
    """`users` are positions, which rise."""
    history = model.history[users].tocoo()
    ids = Ids(model.users, users[history.row]), Ids(model.items, history.col.astype(np.int64))
    return Interactions(*ids, None if model.limits is None else history.data).take(np.arange(history.nnz))


def holdings_of(model: Recommender) -> ClientData:
    """With the links among the client's own users. Friends elsewhere are in the run's outcome."""
    assert model.grounds is not None
    naming, named = model.grounds.naming, model.grounds.named
    links = _links(Ids(model.users, naming), Ids(model.users, named)).take(named < len(model.users))
    return ClientData(rows_of(model, np.arange(len(model.users))), links, residents=model.users.tolist())


def with_more(earlier: ClientData, more: ClientData) -> ClientData:
    assert isinstance(earlier.rows, Interactions)
    assert isinstance(more.rows, Interactions)
    rows, links = Interactions.joined([earlier.rows, more.rows]), Links.joined([earlier.links, more.links])
    return ClientData(rows, links, valid=more.valid, residents=earlier.residents)


def one_user(user: str, ratings: Mapping[str, float], friends: Sequence[str], *, rated: bool) -> ClientData:
    values = np.array(list(ratings.values()), np.float64) if rated else None
    rows = Interactions.joined([Interactions(Ids.of([user] * len(ratings)), Ids.of(ratings), values)])
    return ClientData(rows, Links.joined([_links(Ids.of([user] * len(friends)), Ids.of(friends))]))


def _links(users: Ids, friends: Ids) -> Links:
    return Links(users, friends, Ids(as_names([""]), np.zeros(len(users), np.int64)))
