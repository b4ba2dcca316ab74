"""A model of format 1 as one scorer. It answers and explains as it did, until `update` fits the site again."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse

from fedsocial_client.data.rows import People, Rows, Singles
from fedsocial_client.scorers.base import POPULAR, USUAL, Shares
from fedsocial_client.scorers.fixed import FixedFactors
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_common.data.ids import Positions
from fedsocial_common.settings.training import Training

if TYPE_CHECKING:
    from fedsocial_client.encoders.base import ItemEdges


@dataclass(frozen=True, eq=False)
class Version1Rating(FixedFactors):
    """The factors are what is usual, then from `first_column` the network's targets, and last local corrections."""

    name, base_name = "format 1 ratings", USUAL

    settings: Training
    weights: Singles
    vectors: Singles  # [listed, columns]
    places: ItemTable
    first_column: int
    strength: float  # of the network's embedding
    values: Singles  # what the network saw of each row
    echo: Singles  # a user's last factors are this times the sum of their items'
    trust: scipy.sparse.csr_array  # [users, users]: a friend's item scores this much more

    def bonus(self, people: People, users: Positions) -> scipy.sparse.coo_array | None:
        if not self.trust.nnz:
            return None
        trusted = self.trust[np.maximum(users, 0)] * (users >= 0)[:, None]
        return scipy.sparse.coo_array(trusted @ people.rows.matrix(people.rows.value, len(self.items.own)))  # type: ignore[arg-type]

    def explain(self, people: People, user: int, item: int) -> Shares:
        import torch

        from fedsocial_client.encoders.attribution import attribute
        from fedsocial_common.models.registry import build_as_in_format_1

        named, rows = (
            people.friendships.of_users(np.array([user])).friend,
            people.rows.valued(self.values.astype(float)),
        )
        here, had, edges = (
            named < rows.users,
            rows.of_users(np.array([user])),
            self._edges(rows.of_users(np.array([user]))),
        )
        length, target = edges.own.shape[1], self.items[np.array([item])][0]
        friends = torch.zeros(len(named), length + 1)
        friends[torch.as_tensor(here), :-1] = self._edges(rows.of_users(named[here])).own
        friends[torch.as_tensor(~here), :-1] = torch.tensor(people.remote[named[~here] - rows.users]).view(-1, length)
        network, mix = build_as_in_format_1(length, self.settings), np.array([0, self.strength], np.float32)
        found = attribute(network, self.weights, mix, edges, friends, target[self.first_column :][:length])

        last, attended = slice(len(target) - len(self.echo), None), self.places[had.item][:, 0] >= 0
        items, attention = (
            (self.items[had.item][:, last] @ (self.echo * target[last])).astype(float),
            np.full(len(had), np.nan),
        )
        items[attended] += found.item_shares
        attention[attended] = found.item_attention
        if self.trust.nnz and here.any():
            theirs = people.rows.of_users(named[here])
            found.friend_shares[here] += self.trust[[user]][:, named[here]].toarray()[0] * theirs.total(
                1.0 * (theirs.item == item)
            )
        usual = float(self.users[user, : self.first_column] @ target[: self.first_column])
        return Shares(usual, items, found.friend_shares, attention, found.friend_attention)

    def _edges(self, rows: Rows) -> "ItemEdges":
        from fedsocial_client.encoders.rating import RatingEncoder

        listed = rows.where(self.places[rows.item][:, 0] >= 0)
        traits, vectors = self.items[listed.item][:, self.first_column :], self.vectors[self.places[listed.item][:, 0]]
        return RatingEncoder(traits[:, :2], vectors).edges(listed.renumbered(np.arange(len(listed))))


@dataclass(frozen=True, eq=False)
class Version1Ranking(Version1Rating):
    name, base_name = "format 1 ranking", POPULAR

    def _edges(self, rows: Rows) -> "ItemEdges":
        """An item's one trait was the score of its popularity, and a user's own vector was √n times a mean."""
        import torch

        from fedsocial_client.encoders.base import ItemEdges
        from fedsocial_common.models.batch import Segments

        listed = rows.where(self.places[rows.item][:, 0] >= 0)
        trait = torch.as_tensor(self.items[listed.item][:, self.first_column, None])
        vectors = torch.as_tensor(self.vectors[self.places[listed.item][:, 0]])
        features = torch.cat([4 * trait, trait.sqrt(), (trait + 1e-4).log() / 4, vectors.norm(dim=1, keepdim=True)], 1)
        told, items = (
            torch.cat([torch.full_like(trait, 0.25), vectors], 1),
            Segments(torch.as_tensor(listed.user), rows.users),
        )
        weight = items.counts.clamp(min=1).rsqrt()
        return ItemEdges(items, told, features, items.spread(weight), items.sum(told) * weight[:, None])
