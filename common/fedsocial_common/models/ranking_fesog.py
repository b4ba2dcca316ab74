"""FeSoG for ranking, on top of a solved user vector e and fixed item vectors.

    e* = γ_self e + γ_items √n Σ_i α_i v_i + γ_friends Σ_f α_f e_f

The vectors come from the data, so only a few dozen weights are left to learn, whatever the width: each attention score
is a quadratic in what is known of the edge, and each relation weight γ follows the user's numbers of items and friends.
Those are few enough for noisy gradients to teach.
"""

import torch
from torch import Tensor, nn

from fedsocial_common.models.base import Model
from fedsocial_common.models.batch import Batch, Segments, squares
from fedsocial_common.settings.training import Training

_TERMS = 14  # of the quadratic
_SHARPNESS = 1.5  # a score has to move further than a relation weight does, at the same learning rate
_START = (0.0, -0.5, -0.5)  # log γ of the user, the items and the friends
_START_GROWTH, _START_FADING = 0.15, -0.3  # its slope in log n: a newcomer's items say less, and their friends more
_USUAL_LOG_ITEMS, _USUAL_LOG_FRIENDS = 3.0, 1.5  # centre the inputs


class RankingFeSoG(Model):
    broadcasts = True
    linear = True

    def __init__(self, inputs: int, outputs: int, settings: Training) -> None:
        super().__init__(inputs, outputs, settings)
        self.even, self.related = "attention" in settings.without, "relations" not in settings.without
        self.one_layer = "second-layer" in settings.without
        self.items = nn.ParameterDict({"score": torch.zeros(_TERMS), "gates": torch.zeros(2, 2)})
        # Named unlike the items' weights, which are no good start for them.
        self.friends = nn.ParameterDict({"attention": torch.zeros(_TERMS), "relations": torch.zeros(3, 3)})

    def forward(self, batch: Batch) -> Tensor:
        activity = (batch.scale * batch.scale + 1).log() - _USUAL_LOG_ITEMS
        scores = self._scores(self.items["score"], batch.items, batch.item_features, activity)
        from_items = batch.items.attend(scores, batch.item_vectors)
        gates: Tensor = self.items["gates"] * self.related
        own, items = (_START[k] + gates[..., k, 0] + (_START_GROWTH + gates[..., k, 1]) * activity for k in range(2))
        if not len(batch.friends):
            return own.exp()[:, None] * batch.own + (items.exp() * batch.scale)[:, None] * from_items

        degree = (batch.friends.counts + 1).log() - _USUAL_LOG_FRIENDS
        relations: Tensor = self.friends["relations"] * self.related
        shifts = relations[:, :1] * (batch.friends.counts > 0) + relations[:, 1:2] * degree * (batch.friends.counts > 0)
        friends = _START[2] + shifts[2] + (_START_FADING + relations[2, 2]) * activity
        return (
            (own + shifts[0]).exp()[:, None] * batch.own
            + ((items + shifts[1]).exp() * batch.scale)[:, None] * from_items
            + friends.exp()[:, None] * self._from_friends(batch, activity)
        )

    def _from_friends(self, batch: Batch, activity: Tensor) -> Tensor:
        """A friend's edge has the friend's activity in place of an item's popularity, and the cosine with the user."""
        friends, theirs = batch.friends, batch.own.index_select(0, batch.friend)
        length = squares(batch.own.detach()).sqrt() + 1e-9
        cosine = friends.dot(batch.own.detach() / length[:, None], theirs.detach()) / length[batch.friend]
        features = torch.stack([activity[batch.friend] / 2, 2 * cosine, 0 * cosine, 0 * cosine], dim=1)
        weights = self.items["score"] if self.one_layer else self.friends["attention"]
        return friends.attend(self._scores(weights, friends, features, activity), theirs)

    def _scores(self, weights: Tensor, edges: Segments, features: Tensor, activity: Tensor) -> Tensor:
        if self.even:
            return features.new_zeros(len(edges))
        count, cosine, age, strength = features.unbind(1)
        active = edges.spread(activity) / 2
        terms = [
            *(count, cosine, age, strength),
            *(count * count / 2, cosine * cosine / 2, age * age / 8, strength * strength / 4),
            *(count * active, cosine * active, age * active / 2),
            *(count * cosine / 2, age * cosine / 4, age * count / 4),
        ]
        return edges.dot(_SHARPNESS * weights, torch.stack(terms, dim=1))
