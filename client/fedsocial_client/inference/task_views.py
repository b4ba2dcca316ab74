"""A site's tables as each task's personal stage needs them: the scorers' contexts, the held-out rows, and the model."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fedsocial_client.contributions.base import Contributor
from fedsocial_client.contributions.classification import ClassificationContributor
from fedsocial_client.contributions.items import ItemContributor
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import Outcome, RemoteFriends
from fedsocial_client.data.rows import Flags, Friendships, People, Rows
from fedsocial_client.inference.classifier import Classifier, choose
from fedsocial_client.inference.held_out import HeldOut, HeldOutLabels, HeldOutRanking, HeldOutRatings
from fedsocial_client.inference.search import Catalogue
from fedsocial_client.inference.site_model import History, SiteModel
from fedsocial_client.inference.stored_models import Predictor
from fedsocial_client.scorers.base import Scorer
from fedsocial_client.scorers.context import Context, ItemContext, LabelContext, Trained
from fedsocial_common.data.ids import Names, positions
from fedsocial_common.data.records import NO_TIME
from fedsocial_common.tasks.items import ItemParameters, clear_share, listed_items

# With less, a site's own network can't beat its simpler scorers, and a simulation of many such sites would be slow.
_FEWEST_USERS, _FEWEST_RATINGS = 8, 1500
_ALIKE = 0.05  # of the difference that chance makes between a site's counts and the federation's
_USERS_AN_ITEM = 0.4  # a site with this many users for each item of the short list knows as much as noisy sums do


class TaskView(ABC):
    """`held_apart` says that the held-out rows are among those to learn from, so that scorers are fitted twice."""

    held_apart: bool

    def __init__(self, contributor: Contributor[Any], client_data: ClientData, outcome: Outcome) -> None:
        self.links = replace(client_data.links, withdrawn=None)
        self.task, self.users, self.outcome = contributor.task, contributor.users, outcome
        self.remote, self.friendships = _with_remote(self.users, contributor.friendships, outcome.remote_friends)

    @property
    @abstractmethod
    def trust(self) -> float:
        """How far the federation is expected to know better than this site, from 0 to 1."""

    @property
    def trains_a_network(self) -> bool:
        return True

    @property
    def is_magnified(self) -> bool:
        """Whether the sums are this site's own, many times over. Its held-out rows would then be no fair test."""
        return False

    @abstractmethod
    def people(self, *, final: bool) -> People: ...

    @abstractmethod
    def context(self, own: Trained | None, federated: Trained | None, *, final: bool) -> Context: ...

    @abstractmethod
    def held_out(self) -> HeldOut: ...

    @abstractmethod
    def model(self, scorers: dict[str, Scorer], weights: dict[str, float]) -> Predictor: ...


class ItemView(TaskView):
    def __init__(
        self,
        contributor: ItemContributor[Any],
        client_data: ClientData,
        outcome: Outcome,
        released: Flags | None = None,
    ) -> None:
        """`released` marks the rows of DATA that were there when the federation trained; by default, all."""
        super().__init__(contributor, client_data, outcome)
        self.graph, self.held_apart = contributor.graph, contributor.graph.valid is None
        taking_part = (positions(self.users, outcome.left_out) < 0)[self.graph.given.user]
        self._released = taking_part if released is None else taking_part & released

    @property
    def trust(self) -> float:
        users, shared = np.count_nonzero(self.graph.rows.counts), self.outcome.shared
        others = max(1 - users / float(ItemParameters(shared).users[0]), 0.05)
        if not self.task.settings.private:
            return float(others**0.25)
        # The second counts where the catalogue is so small that the list can't grow with what the sums know.
        by_list = 1 / (1 + (users / (_USERS_AN_ITEM * listed_items(shared) + 1)) ** 1.5)
        return float(np.clip(max(by_list, others * clear_share(shared)), 0.05, 0.95))

    @property
    def trains_a_network(self) -> bool:
        rows = self.graph.fit
        return len(rows) >= _FEWEST_RATINGS if self.graph.rated else int(np.count_nonzero(rows.counts)) >= _FEWEST_USERS

    @property
    def is_magnified(self) -> bool:
        """Honest counts differ from any multiple of a site's own by as much as its users differ from each other."""
        rows = self.graph.in_catalogue(self.graph.rows)
        items, place = np.unique(rows.item, return_inverse=True)
        own, users = np.bincount(place, rows.counts[rows.user] ** -0.5), max(int(np.count_nonzero(rows.counts)), 1)
        count = ItemParameters(self.outcome.shared).noisy_count
        whole = self.task.derived("counts squared", [count], lambda: float(np.square(count, dtype=np.float64).sum()))
        overlap, variance = float(count[items] @ own), users - own @ own / users
        unexplained = own @ own - overlap**2 / (whole + 1e-9)
        return bool(variance > _FEWEST_USERS and overlap > 2 * own @ own and unexplained < _ALIKE * variance)

    def people(self, *, final: bool) -> People:
        return People(self.graph.rows if final else self.graph.fit, self.friendships, self.remote.vectors)

    def context(self, own: Trained | None, federated: Trained | None, *, final: bool) -> ItemContext:
        graph, participation = self.graph, dict(self.outcome.participation)
        known = graph.items, graph.catalogued, graph.given.where(self._released), participation
        return ItemContext(self.task, self.people(final=final), final, own, federated, *known)

    def held_out(self) -> HeldOut:
        graph, blank = self.graph, self.model({}, {})
        rows = graph.fit if self.held_apart else graph.given
        blank = replace(blank, history=History(rows, np.zeros(len(rows), bool), np.zeros(len(rows), bool)))
        return (HeldOutRatings if graph.rated else HeldOutRanking)(blank, graph.checks)

    def model(self, scorers: dict[str, Scorer], weights: dict[str, float]) -> SiteModel:
        graph, task = self.graph, self.task
        return SiteModel(
            users=self.users,
            items=graph.items,
            catalogued=graph.catalogued,
            catalogue=task.derived("catalogue", [], lambda: Catalogue(task.spec.catalogue)),
            history=self._history,
            links=self.links,
            friendships=self.friendships,
            remote=self.remote,
            limits=task.settings.scale if graph.rated else None,
            scorers=scorers,
            weights=weights,
            weighed_on=len(graph.given),
        )

    @cached_property
    def _history(self) -> History:
        given, valid = self.graph.given, self.graph.valid
        if valid is None:
            return History(replace(given, key=None), np.zeros(len(given), bool), self._released)
        user, item, value = (
            np.concatenate([getattr(each, name) for each in (given, valid)]) for name in ("user", "item", "value")
        )
        order = np.lexsort((item, user))
        time = (
            None
            if given.time is None
            else np.append(given.time, np.full(len(valid), NO_TIME) if valid.time is None else valid.time)[order]
        )
        rows = Rows(given.users, user[order], item[order], value[order], time)
        return History(rows, order >= len(given), np.append(self._released, np.zeros(len(valid), bool))[order])


class LabelView(TaskView):
    held_apart = True  # the friends' labels differ, even where the held-out users come from --valid

    def __init__(self, contributor: ClassificationContributor, client_data: ClientData, outcome: Outcome) -> None:
        super().__init__(contributor, client_data, outcome)
        self._data = contributor.data

    @property
    def trust(self) -> float:
        return float(self.task.trust(self.outcome.shared))

    def people(self, *, final: bool) -> People:
        nothing = np.zeros(0, np.int64)
        return People(Rows(len(self.users), nothing, nothing, np.zeros(0)), self.friendships, self.remote.vectors)

    def context(self, own: Trained | None, federated: Trained | None, *, final: bool) -> LabelContext:
        known = self._data.known if final else self._data.fit
        return LabelContext(self.task, self.people(final=final), final, own, federated, self._data, known, self.trust)

    def held_out(self) -> HeldOutLabels:
        return HeldOutLabels(self._data, multi_label=self.task.settings.multi_label)

    def model(self, scorers: dict[str, Scorer], weights: dict[str, float]) -> Classifier:
        logits = sum(
            (weights[name] * each.users[:-1] for name, each in scorers.items()), np.zeros(self._data.labels.shape)
        )
        chances = self.held_out().chances(np.asarray(logits, np.float64))
        usual = chances.sum(axis=0, keepdims=True) / max(len(chances), 1)
        chosen = choose(np.vstack([chances, usual]), multi_label=self.task.settings.multi_label)
        return Classifier(self.users, self.task.spec.catalogue, chosen, self.links, scorers, weights)


def _with_remote(users: Names, local: Friendships, remote: RemoteFriends) -> tuple[RemoteFriends, Friendships]:
    """The friends elsewhere of users who still live here, and all the links, in which those follow the users."""
    if not len(remote.friend):
        return RemoteFriends(), local
    remote = remote.where(remote.users.within(users) >= 0)
    user = np.concatenate([local.user, remote.users.within(users)])
    friend, order = np.concatenate([local.friend, len(users) + remote.friend]), np.argsort(user, kind="stable")
    return remote, Friendships(user[order], friend[order])
