"""Explanations from a finished run, also for a user who is new to it."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedsocial.serving.finished_run import FinishedRun
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.explanation import Explainer, Explanation
from fedsocial_client.inference.population import Table
from fedsocial_client.recommender import Recommender
from fedsocial_client.refitting import one_user, rows_of, with_more
from fedsocial_common.data.ids import Ids
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError
from fedsocial_common.tasks.items import ItemTask

_COMPANY = 300  # a newcomer is fitted among this many of a client's users, which takes a moment however large it is
_NEWCOMER = "\0newcomer"  # no table can hold this id


class Explanations:
    def __init__(self, run: FinishedRun) -> None:
        self._run, self._models = run, run.population.models
        task, outcomes = run.trained()
        assert isinstance(task, ItemTask)
        self._task, self._shared = task, next(iter(outcomes.values())).shared
        self._explainer = Explainer(task, self._shared)

    def of(self, user: str, item: str | None = None) -> Explanation:
        """Without an item, of the user's first recommendation."""
        self._run.note_strangers(Ids.of([user]))
        number, position = self._run.population.homes.get(user, (0, -1))
        if item is None:
            items, scores = self._models[number].top(np.array([position]), 1)
            if np.isnan(scores).all():
                raise InputError(f"{user!r} already has every item. Name the item to explain.")
            item = items[0, 0]
        return self._explainer.explain(self._models[number], user, position, item)

    def for_newcomer(self, items: Mapping[str, float | None], friends: Sequence[str], k: int) -> list[Explanation]:
        """The best k items for someone with these items and friends. An item without a rating is one they loved."""
        homes, scale = self._run.population.homes, self._task.settings.scale
        rated, (low, high) = self._models[0].limits is not None, scale or (0, 1)
        if unknown := [friend for friend in friends if friend not in homes]:
            raise InputError(f"{unknown[0]!r} is not a user of this run. Name friends who are.")
        ratings = {item: high if rating is None else rating for item, rating in items.items()}
        if rated and (off := [item for item, rating in ratings.items() if not low <= rating <= high]):
            raise InputError(f"The rating of {off[0]!r} is off the scale of {low:g} to {high:g}.")
        company = {homes[friend] for friend in friends}
        host = min(company, default=(0, 0))[0]
        company |= {(host, position) for position in range(min(len(self._models[host].users), _COMPANY))}
        tables = [
            rows_of(self._models[number], np.array(sorted(place for home, place in company if home == number)))
            for number in {home for home, _ in company}
        ]
        known = ClientData(Interactions.joined(tables), residents=[_NEWCOMER, *friends])
        client_data = with_more(known, one_user(_NEWCOMER, ratings, friends, rated=rated))
        contributor = contributor_for(self._task.settings.task)(self._task, client_data, ())
        purposes = [stage.purpose for stage in self._task.plan(self._shared)]
        model = contributor.personalise(Outcome(self._shared, dict.fromkeys(purposes, 1.0))).model
        assert isinstance(model, Recommender)
        position = model.users.tolist().index(_NEWCOMER)
        best, scores = model.top(np.array([position]), k)
        return [self._explainer.explain(model, "", position, item) for item in best[~np.isnan(scores)]]


def as_table(explanation: Explanation) -> Table:
    parts = explanation.parts
    return {
        "user": np.full(len(parts), explanation.user, object),
        "item": np.full(len(parts), explanation.item, object),
        "kind": np.array([part.kind for part in parts], object),
        "name": np.array([part.name for part in parts], object),
        "attention": np.array([part.attention for part in parts], np.float64),
        "share": np.array([part.share for part in parts]),
    }
