"""Fits a finished model again on changed tables. Nothing leaves the site, so it costs no privacy."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fedsocial_client.contributions.items import ItemContributor
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.graph import Graph
from fedsocial_client.data.outcome import Outcome, RemoteFriends
from fedsocial_client.data.rows import Flags, Rows
from fedsocial_client.inference.classifier import Classifier
from fedsocial_client.inference.personal_stage import SiteFit, fit_alone, fit_site, fit_view
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_client.inference.stored_models import Predictor
from fedsocial_client.inference.task_views import ItemView
from fedsocial_client.scorers.context import Change, Trained
from fedsocial_common.data.ids import Ids, Positions, positions
from fedsocial_common.data.records import Labels, Links
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.items import ItemParameters

_DRIFT = 0.2  # once the rows differ by this share from those that the weights were settled on, all is fitted afresh


def tables_of(model: Predictor) -> ClientData:
    """What the model was fitted on, as far as it keeps that. A classifier keeps only its links."""
    if isinstance(model, Classifier):
        return ClientData(Labels(Ids.of([]), Ids.of([])), model.links or Links.none(), residents=model.users.tolist())
    valid = model.table_of(valid=True) if model.history.valid.any() else None
    return ClientData(model.table_of(), model.links, valid=valid, residents=model.users.tolist())


def refit_site(
    task: Task,
    earlier: Predictor,
    client_data: ClientData,
    elsewhere: Collection[str],
    outcome: Outcome,
    *,
    afresh: bool,
) -> SiteModel | SiteFit:
    """A fit `afresh` keeps nothing that was learnt from the earlier rows, and so measures the model anew."""
    if isinstance(earlier, Classifier):
        return fit_site(task, client_data, elsewhere, outcome)
    contributor = contributor_for(task.settings.task)(task, client_data, elsewhere)
    assert isinstance(contributor, ItemContributor)
    graph = contributor.graph
    users, items = positions(graph.users, earlier.users), positions(graph.items, earlier.items)
    before = _same_rows(graph, users, items, earlier)
    view = ItemView(
        contributor, client_data, outcome, released=(before >= 0) & np.append(earlier.history.released, False)[before]
    )
    if afresh or abs(len(graph.given) - earlier.weighed_on) >= _DRIFT * earlier.weighed_on:
        return fit_view(view, contributor)

    # The networks have their own weights with them, and only the federation's sums are read again.
    context = view.context(None, Trained(contributor, outcome.shared, np.zeros(0, np.float32)), final=True)
    change = Change(users, items, _touched(view, earlier, users, before))
    refitted = {name: scorer.refit(context, change) for name, scorer in earlier.scorers.items()}
    scorers = {name: scorer for name, scorer in refitted.items() if scorer is not None and scorer.is_sane()}
    return replace(
        view.model(scorers, {name: earlier.weights[name] for name in scorers}), weighed_on=earlier.weighed_on
    )


def alone_of(task: Task, client_data: ClientData, elsewhere: Collection[str], outcome: Outcome) -> Predictor:
    """What the site would have without the federation. A run folder doesn't keep that model."""
    contributor = contributor_for(task.settings.task)(task, client_data, elsewhere)
    if isinstance(contributor, ItemContributor):
        return fit_alone(ItemView(contributor, client_data, outcome), contributor).model
    return fit_site(task, client_data, elsewhere, outcome).alone.model


def upgraded(task: Task, model: SiteModel, client: str, outcome: Outcome) -> SiteModel:
    fit = refit_site(task, model, tables_of(model), set(model.links.clients.names) - {client, ""}, outcome, afresh=True)
    assert isinstance(fit, SiteFit) and isinstance(fit.joined.model, SiteModel)
    return fit.joined.model


def migrated(task: Task, outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
    """Outcomes of format 1 in today's form. Under ranking, friends' vectors follow the items' into the new basis."""
    stored = next(iter(outcomes.values())).shared
    shared = task.migrate(stored)
    if task.settings.task != "ranking" or shared is stored:
        return {name: replace(outcome, shared=shared) for name, outcome in outcomes.items()}
    turn = np.linalg.lstsq(ItemParameters(stored).vectors, ItemParameters(shared).vectors)[0]

    def turned(remote: RemoteFriends) -> RemoteFriends:
        """A vector began with √n / 4."""
        old = remote.vectors.reshape(len(remote.vectors), 1 + len(turn))
        own = old[:, 1:] @ turn
        own /= np.linalg.norm(own, axis=1, keepdims=True) + 1e-9
        return replace(remote, vectors=np.hstack([own, 4 * old[:, :1]], dtype=np.float32))

    return {
        name: replace(each, shared=shared, remote_friends=turned(each.remote_friends))
        for name, each in outcomes.items()
    }


def _touched(view: ItemView, earlier: SiteModel, users: Positions, before: Positions) -> Positions:
    """The users whose rows or links differ, and those who name someone whose rows do."""
    rows, links, old = view.graph.given, view.friendships, earlier.friendships
    learnt_from = earlier.history.rows.total(1.0 - earlier.history.valid)
    changed = (users < 0) | (rows.total(1.0 * (before < 0)) > 0) | (rows.counts != np.append(learnt_from, 0)[users])
    degrees = (
        np.bincount(links.user, minlength=len(users)),
        np.bincount(old.user, minlength=len(earlier.users) + 1)[users],
    )
    touched, here = changed | (degrees[0] != degrees[1]), links.friend < len(users)
    user, friend, stride = links.user[here], links.friend[here], len(earlier.users) + len(earlier.remote.names) + 1
    relinked = ~np.isin(users[user] * stride + users[friend], old.user * stride + old.friend)
    touched[user[relinked | changed[friend]]] = True
    return np.flatnonzero(touched)


def _same_rows(graph: Graph, users: Positions, items: Positions, earlier: SiteModel) -> Positions:
    """For each row, its position in the earlier history if it is there unchanged, or -1."""
    now, old, stride = graph.given, earlier.history.rows, len(earlier.items) + 1
    if not len(old):
        return np.full(len(now), -1)
    wanted = users[now.user] * stride + items[now.item]
    place = np.minimum(np.searchsorted(old.user * stride + old.item, wanted), len(old) - 1)
    same = (old.user[place] * stride + old.item[place] == wanted) & ~earlier.history.valid[place]
    return np.where(same & _unchanged(now, old, place), place, -1)


def _unchanged(now: Rows, old: Rows, place: Positions) -> Flags:
    same: Flags = now.value == old.value[place]
    if now.time is None or old.time is None:
        return same
    same &= now.time == old.time[place]
    return same
