"""Which of a user's items and friends a score rests on."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from fedsocial_client.batches import Circle, batch_of
from fedsocial_client.data.graph import Floats, Friendships
from fedsocial_client.grounds import Grounds
from fedsocial_client.recommender import Recommender
from fedsocial_common.data.ids import Positions, as_names
from fedsocial_common.models.base import Network
from fedsocial_common.models.batch import Segments
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.items import ItemTask

_STEPS = 8  # of the quadrature


@dataclass(frozen=True)
class Part:
    """`attention` is None for what the model doesn't attend to, such as an item that has no vector."""

    kind: Literal["item", "friend", "base"]
    name: str
    attention: float | None
    share: float


@dataclass(frozen=True)
class Explanation:
    """The parts' shares add up to the score. The largest come first."""

    user: str
    item: str
    score: float
    parts: list[Part]


@dataclass(frozen=True)
class _Neighbours:
    """One user's attended items, as messages with their features, and the vectors of their friends."""

    messages: Tensor
    features: Tensor
    friends: Tensor


class Explainer:
    def __init__(self, task: ItemTask, shared: Arrays) -> None:
        self._task, self._vectors = task, shared["vectors"]
        self._network = Network(task.network.model, social=True)
        self._listed = np.r_[np.where(shared["listed"], np.cumsum(shared["listed"]) - 1, -1), -1]

    def explain(self, model: Recommender, user: str, position: int, item: str) -> Explanation:
        """`position` is the user's in the model, or -1 for a user unheard of."""
        grounds, names = model.grounds, as_names([item])
        assert grounds is not None
        located = model.locate(names)
        factors, first = model.factors_of(located)[0].astype(np.float64), grounds.first_column
        parts = self._items_and_friends(model, grounds, position, int(located[0]), factors) if position >= 0 else []
        usual = "what is usual for this user and item" if model.limits else "the item's popularity"
        parts.append(Part("base", usual, None, float(model.user_factors[position, :first] @ factors[:first])))
        score = float(model.predict(np.array([position]), names)[0])
        rest = "corrections fitted on this client" + (", and the end of the scale" * (score in (model.limits or ())))
        parts.append(Part("base", rest, None, score - sum(part.share for part in parts)))
        return Explanation(user, item, score, sorted(parts, key=lambda part: -abs(part.share)))

    def _items_and_friends(
        self, model: Recommender, grounds: Grounds, user: int, item: int, factors: Floats
    ) -> list[Part]:
        had = model.history.indices[model.history.indptr[user] : model.history.indptr[user + 1]]
        friends = grounds.named[slice(*np.searchsorted(grounds.naming, [user, user + 1]))]
        here, attended = friends < len(model.users), self._listed[model.catalogued[had]] >= 0
        vectors = torch.zeros(len(friends), self._task.length)
        vectors[torch.as_tensor(here)] = batch_of(*self._rows(model, grounds, friends[here]), None).own
        if not here.all():
            vectors[torch.as_tensor(~here)] = torch.as_tensor(
                grounds.visitor_vectors[friends[~here] - len(model.users)]
            )
        _, messages, features, _ = self._rows(model, grounds, np.array([user]))
        target = grounds.strength * factors[grounds.first_column :][: self._task.length]
        by_items, by_friends = self._attribute(grounds, _Neighbours(messages, features, vectors), target)

        local = slice(len(factors) - len(grounds.echo), None)
        of_items = np.stack(
            [np.full(len(had), np.nan), model.item_factors[had, local] @ (grounds.echo * factors[local])]
        )
        of_items[0, attended], of_items[1, attended] = by_items[0], of_items[1, attended] + by_items[1]
        if item < len(model.items) and model.trust.nnz and here.any():
            trusted = model.trust[[user]][:, friends[here]].toarray()[0]
            by_friends[1, here] += trusted * model.history[friends[here]][:, [item]].toarray()[:, 0]
        friend_names = [
            model.users[k] if k < len(model.users) else grounds.visitors[k - len(model.users)] for k in friends
        ]
        return [
            Part("item", name, None if np.isnan(attention) else attention, share)
            for name, attention, share in zip(model.items[had], *of_items.tolist(), strict=True)
        ] + [Part("friend", *each) for each in zip(friend_names, *by_friends.tolist(), strict=True)]

    def _rows(
        self, model: Recommender, grounds: Grounds, users: Positions
    ) -> tuple[Segments, Tensor, Tensor, Positions]:
        """What these users' attended items tell them, as it did in the personal stage."""
        starts, counts = model.history.indptr[users], model.history.indptr[users + 1] - model.history.indptr[users]
        owner = np.repeat(np.arange(len(users)), counts)
        rows = (starts - np.cumsum(counts) + counts)[owner] + np.arange(len(owner))
        listed = self._listed[model.catalogued[model.history.indices[rows]]]
        owner, rows, listed = owner[listed >= 0], rows[listed >= 0], listed[listed >= 0]
        traits = model.item_factors[model.history.indices[rows], grounds.first_column :]
        seen = grounds.values[rows], traits[:, : self._task.length - self._task.width], self._vectors[listed]
        segments = Segments(torch.as_tensor(owner), len(users))
        _, messages, features = self._task.edges(*map(torch.as_tensor, seen))
        return segments, messages, features, np.bincount(owner, minlength=len(users))

    def _attribute(self, grounds: Grounds, neighbours: _Neighbours, target: Floats) -> tuple[Floats, Floats]:
        """[attention, share] for the items and for the friends.

        A share is an integrated gradient (Sundararajan, Taly and Yan 2017): what the neighbour adds to the score as
        all neighbours' vectors grow from zero to what they are. Each step of that way is a copy of the user.
        """
        nodes, spans = np.polynomial.legendre.leggauss(_STEPS)
        growth = torch.tensor(np.r_[(nodes + 1) / 2, 1], dtype=torch.float32)[:, None, None]
        widths, copies = torch.tensor(np.r_[spans / 2, 0], dtype=torch.float32), _STEPS + 1
        wholes = neighbours.messages, neighbours.friends
        grown = [(growth * whole).flatten(0, 1).requires_grad_() for whole in wholes]
        items, friends = (np.repeat(np.arange(copies), len(whole)) for whole in wholes)
        circle = Circle(Friendships(friends, copies + np.arange(len(friends))), grown[1])
        features, counts = neighbours.features.repeat(copies, 1), np.full(copies, len(wholes[0]))
        batch = batch_of(Segments(torch.as_tensor(items), copies), grown[0], features, counts, circle)
        batch = replace(batch, items=replace(batch.items, noted=[]), friends=replace(batch.friends, noted=[]))
        embeddings = self._network.embed(torch.as_tensor(grounds.weights), batch)[:copies]
        score = widths @ embeddings @ torch.as_tensor(target, dtype=torch.float32)
        found = []
        gradients = torch.autograd.grad(score, grown, materialize_grads=True)
        for edges, whole, gradient in zip((batch.items, batch.friends), wholes, gradients, strict=True):
            # A model without attention takes the even mean of the items, and passes friends by.
            even = torch.full((len(edges),), (edges is batch.items) / max(len(whole), 1))
            attention = torch.stack(edges.noted or [even]).mean(dim=0)[len(edges) - len(whole) :]
            share = (gradient.view(copies, *whole.shape) * whole).sum(dim=(0, 2))
            found.append(torch.stack([attention, share]).double().numpy(force=True))
        return found[0], found[1]
