"""The models of one or more clients, as one: each question goes to the client where its user lives."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.inference.classifier import Classifier
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_client.inference.stored_models import Predictor
from fedsocial_common.data.ids import Ids, Names, Positions, as_names
from fedsocial_common.errors import InputError

Table = dict[str, NDArray[Any]]
P = TypeVar("P", SiteModel, Classifier)


class Population:
    def __init__(self, models: Mapping[str, Predictor]) -> None:
        self._recommenders = [model for model in models.values() if isinstance(model, SiteModel)]
        self.classifiers = [model for model in models.values() if isinstance(model, Classifier)]
        self.homes = {
            user: (number, position)
            for number, model in enumerate(models.values())
            for position, user in enumerate(model.users.tolist())
        }

    @property
    def models(self) -> list[SiteModel]:
        if self.classifiers:
            raise InputError("This run labels users, and has no items to recommend or explain. Use `predict`.")
        return self._recommenders

    def label(self, users: Ids) -> Table:
        """A row for each label of each user, in the order asked."""
        labels = self.classifiers[0].labels
        chosen = np.zeros((len(users), len(labels)), bool)
        for model, rows, user in self._routed(users, self.classifiers):
            chosen[rows] = model.chosen[user]
        row, label = np.nonzero(chosen)
        return {"user": users.texts()[row], "label": labels[label]}

    def users(self) -> Names:
        return as_names(sorted(self.homes))

    def items(self) -> Names:
        lists = self.models[0].catalogue.names, *(model.items for model in self.models)
        return as_names(dict.fromkeys(name for names in lists for name in names.tolist()))

    def example_user(self) -> str:
        """One to show first: with items and friends, and strict, so that not every score is the top of the scale."""
        model = next((each for each in self.models if len(each.users)), None)
        if model is None:  # all were forgotten
            return ""
        friends = np.bincount(model.friendships.user, minlength=len(model.users))
        active = np.argsort(np.sqrt(model.history.rows.counts) * (1 + friends))[len(model.users) * 19 // 20 :]
        return str(model.users[active[model.score(active, np.full(len(active), model.unknown_item)).argmin()]])

    def predict(self, users: Ids, items: Ids) -> NDArray[np.float64]:
        scores, names = np.zeros(len(users)), items.texts()
        for model, rows, user in self._routed(users, self.models):
            scores[rows] = model.predict(user, names[rows])
        return scores

    def _routed(self, users: Ids, models: list[P]) -> Iterator[tuple[P, Positions, Positions]]:
        """Each model with the rows that it answers and their users' positions. The first answers for strangers."""
        homes = np.array([self.homes.get(user, (0, -1)) for user in users.names.tolist()], np.int64).reshape(-1, 2)
        number, position = homes[users.codes].T
        order = np.argsort(number, kind="stable")
        groups = np.split(order, np.searchsorted(number[order], np.arange(1, len(models))))
        yield from ((model, rows, position[rows]) for model, rows in zip(models, groups, strict=True) if len(rows))
