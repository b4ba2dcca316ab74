"""A finished run with its waiting events: what the commands, the Python API and the server answer from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedsocial.serving.event_log import EventLog, last_taken
from fedsocial.serving.events import NewEvent, News
from fedsocial.serving.filters import ANY_ITEM, ItemFilter, Masks
from fedsocial.serving.lists import Page, Recommender, Wish
from fedsocial.serving.marks import known_items, marked
from fedsocial.serving.waiting import Waiting
from fedsocial_client.inference.fresh_users import FreshUser, with_fresh_users
from fedsocial_client.inference.population import Population, Table
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_client.inference.stored_models import read_models
from fedsocial_common.data import tables
from fedsocial_common.data.ids import Ids, as_names, keys
from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder

if TYPE_CHECKING:
    from fedsocial_client.data.outcome import Outcome
    from fedsocial_common.tasks.base import Task


class FinishedRun:
    def __init__(self, path: Path, events: EventLog | None = None) -> None:
        self.require_finished(path)
        self.folder = RunFolder(path.resolve())  # a link may be swapped at any moment
        events = events or EventLog.of(path)
        taken = last_taken(self.folder.path)  # before the models, which an update writes first
        self.summary = storage.read_json(self.folder.summary) if self.folder.summary.exists() else {}
        self.models = read_models(self.folder.models)
        self.population = Population(self.models)
        limits = None if self.population.classifiers else self.population.models[0].limits
        self.waiting = Waiting(events, taken, limits)
        self.masks = Masks(lambda: self.spec.item_features)
        self._upgraded: dict[int, SiteModel] = {}

    @staticmethod
    def require_finished(path: Path) -> RunFolder:
        folder = RunFolder(path)
        if not folder.models.exists():
            folder.spec()
            if folder.inputs()["role"] == "server":
                raise InputError(f"{path} is a server's run folder, which knows no users. Give a client's.")
            raise InputError(f"The run in {path} isn't finished. Give the command that started it again.")
        return folder

    @cached_property
    def spec(self) -> RunSpec:
        return self.folder.spec()

    @cached_property
    def is_simulation(self) -> bool:
        return bool(self.folder.inputs()["role"] != "client")

    @property
    def has_personal_stage(self) -> bool:
        return self.folder.shared.exists() or self.spec.settings.privacy != "paper"

    def require_personal_stage(self) -> None:
        if not self.has_personal_stage:
            raise InputError("A run of --privacy paper has no personal stage to explain or update. Use another mode.")

    @cached_property
    def task(self) -> "Task":
        """Unlike predicting, this needs PyTorch."""
        from fedsocial_common.tasks.registry import task_for

        self.require_personal_stage()
        return task_for(self.spec)

    @cached_property
    def outcomes(self) -> dict[str, "Outcome"]:
        """What the federation left each client with."""
        from fedsocial_client.data.outcome import read_outcomes
        from fedsocial_client.inference.refitting import migrated

        return migrated(self.task, read_outcomes(self.folder.shared)[0])

    @cached_property
    def recommender(self) -> Recommender:
        return Recommender(self)

    def knows(self, user: str) -> bool:
        return user in self.population.homes or user in self.waiting.news

    def home_of(self, user: str) -> int:
        """The number of the user's client. In a simulation, new users are dealt out by their ids."""
        if user in self.population.homes:
            return self.population.homes[user][0]
        return int(keys(as_names([user]))[0]) % len(self.models)

    def in_todays_form(self, number: int) -> SiteModel:
        """That client's model. One of format 1 can't fold a user in, so it is fitted afresh, in memory."""
        model = self.population.models[number]
        if not model.is_of_format_1:
            return model
        if number not in self._upgraded:
            from fedsocial_client.inference.refitting import upgraded

            name = list(self.models)[number]
            self._upgraded[number] = upgraded(self.task, model, name, self.outcomes[name])
        return self._upgraded[number]

    def with_news(self, news: Mapping[str, News]) -> SiteModel:
        """A small model whose first users are these, who all live on one client."""
        number, homes = self.home_of(next(iter(news))), self.population.homes
        model, fresh = self.in_todays_form(number), []
        for user, own in news.items():
            position, links = homes.get(user, (number, -1))[1], {}
            for friend, stands in own.links.items():
                if homes.get(friend, (-1,))[0] == number:
                    links[homes[friend][1]] = stands
                elif not stands:  # a friend elsewhere may be dropped, but only training can bring one
                    links |= dict.fromkeys(
                        (len(model.users) + np.flatnonzero(model.remote.names == friend)).tolist(), False
                    )
            fresh.append(FreshUser(user, position, own.rows, links))
        return with_fresh_users(model, fresh)

    def model_of(self, user: str) -> tuple[SiteModel, int]:
        """A model that counts the user's waiting events, and their position in it, which is -1 for a stranger."""
        if news := self.waiting.news.get(user):
            return self.with_news({user: news}), 0
        number, position = self.population.homes.get(user, (0, -1))
        return self.population.models[number], position

    def store_events(self, events: Sequence[NewEvent]) -> None:
        """They count once `waiting` has caught up."""
        if self.population.classifiers:
            raise InputError("A classifier takes no events. Give its whole data to `update --replace`.")
        self.require_personal_stage()
        self.waiting.store(events)

    def predict(self, questions: tables.Source, *, marks: bool | None = None) -> Table:
        users, items = tables.read_questions(questions, with_items=not self.population.classifiers)
        return marked(self.predictions(users, items), marks)

    def predictions(self, users: Ids, items: Ids | None) -> Table:
        """With the columns that mark a guess."""
        if items is None:
            labels = self.population.label(users)
            return labels | {"known_user": np.array(list(map(self.knows, labels["user"].tolist())), bool)}
        scores, waiting = self.population.predict(users, items), self.waiting.news
        by_home: dict[int, dict[str, News]] = defaultdict(dict)
        for user in filter(waiting.__contains__, users.names.tolist()):
            by_home[self.home_of(user)][user] = waiting[user]
        for news in by_home.values():
            position = users.within(as_names(news))
            scores[position >= 0] = self.with_news(news).predict(position[position >= 0], items.texts()[position >= 0])
        known_user = np.array(list(map(self.knows, users.names.tolist())), bool)[users.codes]
        home = np.array([self.home_of(user) if self.knows(user) else 0 for user in users.names.tolist()], np.int64)
        marks = {"known_user": known_user, "known_item": known_items(self.population.models, home[users.codes], items)}
        return {"user": users.texts(), "item": items.texts(), "prediction": scores, **marks}

    def recommend(
        self,
        users: Iterable[str] | None,
        k: int,
        *,
        offset: int = 0,
        items: ItemFilter = ANY_ITEM,
        diversity: float = 0,
        marks: bool | None = None,
    ) -> Table:
        """By default, for all users."""
        wish = Wish(Page(k, offset), items, diversity)
        asked = sorted({*self.population.homes, *self.waiting.news}) if users is None else list(users)
        return marked(self.recommender.lists(asked, [wish]).table(wish.page), marks)
