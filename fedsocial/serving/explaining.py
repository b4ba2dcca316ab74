"""Explanations from a finished run, also for a user who is new to it."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedsocial.serving.finished_run import FinishedRun
from fedsocial_client.inference.explanation import Explanation, explain
from fedsocial_client.inference.population import Table
from fedsocial_common.data.ids import Ids
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError

_NEWCOMER = "\0newcomer"  # no table can hold this id


class Explanations:
    def __init__(self, run: FinishedRun) -> None:
        self._run, self._models = run, run.population.models
        run.require_personal_stage()

    def of(self, user: str, item: str | None = None) -> Explanation:
        """Without an item, of the user's first recommendation."""
        self._run.note_strangers(Ids.of([user]))
        number, position = self._run.population.homes.get(user, (0, -1))
        if item is None:
            items, scores = self._models[number].top(np.array([position]), 1)
            if np.isnan(scores).all():
                raise InputError(f"{user!r} already has every item. Name the item to explain.")
            item = items[0, 0]
        return explain(self._models[number], user, position, item)

    def for_newcomer(self, items: Mapping[str, float | None], friends: Sequence[str], k: int) -> list[Explanation]:
        """The best k items for someone with these items and friends. An item without a rating is one they loved."""
        homes, limits = self._run.population.homes, self._models[0].limits
        if unknown := [friend for friend in friends if friend not in homes]:
            raise InputError(f"{unknown[0]!r} is not a user of this run. Name friends who are.")
        low, high = limits or (0, 1)
        ratings = {item: high if rating is None else rating for item, rating in items.items()}
        if limits and (off := [item for item, rating in ratings.items() if not low <= rating <= high]):
            raise InputError(f"The rating of {off[0]!r} is off the scale of {low:g} to {high:g}.")
        values = np.array(list(ratings.values()), np.float64)
        own = Interactions(Ids.of([_NEWCOMER] * len(ratings)), Ids.of(ratings), values if limits else None)
        theirs = [
            self._models[number].table_of(np.array([position])) for number, position in map(homes.__getitem__, friends)
        ]
        host = self._run.in_todays_form(min((homes[friend][0] for friend in friends), default=0))
        model = host.folded_in(_NEWCOMER, -1, Interactions.joined([own, *theirs]), friends)
        best, scores = model.top(np.array([0]), k)
        return [explain(model, "", 0, item) for item in best[~np.isnan(scores)]]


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
