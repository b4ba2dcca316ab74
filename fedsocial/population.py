"""The models of one or more clients, as one: each question goes to the client where its user lives."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.predictors import Predictor
from fedsocial_common.ids import Ids, Names, Positions, as_names

Table = dict[str, NDArray[Any]]


class Population:
    def __init__(self, models: Mapping[str, Predictor]) -> None:
        self.models = list(models.values())
        self.homes = {
            user: (number, position)
            for number, model in enumerate(self.models)
            for position, user in enumerate(model.users.tolist())
        }

    def users(self) -> Names:
        return as_names(sorted(self.homes))

    def predict(self, users: Ids, items: Ids) -> NDArray[np.float64]:
        scores, names = np.zeros(len(users)), items.texts()
        for model, rows, user in self._routed(users):
            scores[rows] = model.predict(user, names[rows])
        return scores

    def top(self, users: Ids, k: int) -> tuple[Names, NDArray[np.float64]]:
        """[users, at most k] items and scores. A score is NaN where a user has too few items left."""
        k = min(k, max(len(model.items) + len(model.table.names) for model in self.models))
        items, scores = np.full((len(users), k), "", object), np.full((len(users), k), np.nan)
        for model, rows, user in self._routed(users):
            best, found = model.top(user, k)
            items[rows, : best.shape[1]], scores[rows, : best.shape[1]] = best, found
        return items, scores

    def recommend(self, users: Ids, k: int) -> Table:
        items, scores = self.top(users, k)
        row, place = np.nonzero(~np.isnan(scores))
        return {"user": users.texts()[row], "item": items[row, place], "rank": place + 1, "score": scores[row, place]}

    def _routed(self, users: Ids) -> Iterator[tuple[Predictor, Positions, Positions]]:
        """Each model with the rows that it answers and their users' positions. The first answers for strangers."""
        homes = np.array([self.homes.get(user, (0, -1)) for user in users.names.tolist()], np.int64).reshape(-1, 2)
        number, position = homes[users.codes].T
        order = np.argsort(number, kind="stable")
        groups = np.split(order, np.searchsorted(number[order], np.arange(1, len(self.models))))
        yield from ((model, rows, position[rows]) for model, rows in zip(self.models, groups, strict=True) if len(rows))
