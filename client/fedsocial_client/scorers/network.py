"""What the networks of rating and ranking have in common as scorers: embedding users, and explaining a score."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from fedsocial_client.data.rows import Floats, People, Rows, Singles
from fedsocial_client.scorers.base import Scorer, Shares
from fedsocial_client.scorers.context import ItemContext, Trained
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_common.data.ids import Positions
from fedsocial_common.settings.training import Training

if TYPE_CHECKING:
    from fedsocial_client.encoders.base import Encoder
    from fedsocial_common.models.base import Network


@dataclass(frozen=True, eq=False)
class NetworkScorer(Scorer):
    """A user's factors start with their embedding: `mix[0]` times their own vector, plus `mix[1]` times the network's
    output. `factors_of` may add more."""

    folds_in_exactly = True

    settings: Training
    weights: Singles
    mix: Singles
    places: ItemTable  # each item's position on the network's short list, or -1

    @property
    @abstractmethod
    def encoder(self) -> "Encoder": ...

    def valued(self, rows: Rows) -> Rows:
        """With the values that the encoder expects."""
        return rows

    def factors_of(self, embeddings: Singles) -> Singles:
        return embeddings

    def fold_in(self, people: People, users: Positions) -> Singles:
        people = people if self.federated else people.local
        if len(users) < people.rows.users:
            people, users = people.around(users, self._network.hops)[0], np.arange(len(users))
        embeddings = self.encoder.embed(self._network, self.weights, self.mix, self._listed(people), users)
        return self.factors_of(embeddings)

    def explain(self, people: People, user: int, item: int) -> Shares:
        from fedsocial_client.encoders.attribution import attribute

        named = people.friendships.of_users(np.array([user])).friend
        seen = (named < people.rows.users) | self.federated
        near = (people if self.federated else people.local).around(np.array([user]), 1)[0]
        attended = self.places[near.rows.item[: near.rows.starts[1]]][:, 0] >= 0
        listed, target = self._listed(near), self.items[np.array([item])][0]
        edges, friends = self.encoder.edges(listed.rows.of_users(np.array([0]))), self.encoder.friends_of(listed, 0)
        found = attribute(self._network, self.weights, self.mix, edges, friends, target[: self.encoder.length])
        return Shares(
            float(target[self.encoder.length :] @ self.users[user, self.encoder.length :]),
            *(_spread(found.item_shares, attended, 0), _spread(found.friend_shares, seen, 0)),
            *(_spread(found.item_attention, attended, np.nan), _spread(found.friend_attention, seen, np.nan)),
        )

    def embedding_all(self, people: People) -> Self:
        """With the factors of all these users, and of one who has no rows."""
        stranger = self.factors_of(np.zeros((1, self.encoder.length), np.float32))
        return replace(self, users=np.vstack([self.fold_in(people, np.arange(people.rows.users)), stranger]))

    def _listed(self, people: People) -> People:
        rows = self.valued(people.rows)
        return replace(people, rows=rows.renumbered(self.places[rows.item][:, 0]))

    @cached_property
    def _network(self) -> "Network":
        from fedsocial_common.models.registry import build

        return build(self.encoder.length, self.encoder.length, self.settings).whole


def listed_table(context: ItemContext, trained: Trained, rows: np.ndarray) -> ItemTable:
    """From `rows` [listed + 1, width], whose last is for the items that aren't on the training's short list."""
    from fedsocial_common.tasks.items import ItemParameters, positions_on

    task, listed = trained.contributor.task, ItemParameters(trained.shared).listed
    places = task.derived("places", [listed], lambda: positions_on(listed))
    if task is context.task:
        return ItemTable(None, rows, context.catalogued, places)
    return ItemTable(rows[places])  # the site's own items were that training's catalogue


def places_table(context: ItemContext, trained: Trained, listed: int) -> ItemTable:
    places = trained.contributor.task.derived(
        f"list of {listed}", [], lambda: np.append(np.arange(listed), -1)[:, None]
    )
    return listed_table(context, trained, places)


def _spread(values: Floats, at: np.ndarray, elsewhere: float) -> Floats:
    spread = np.full(len(at), elsewhere, np.float64)
    spread[at] = values
    return spread
