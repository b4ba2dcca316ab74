"""The loss on which attention is trained for ranking: a smooth stand-in for NDCG on a user's held-out items.

An item's rank is r = Σ σ(2 (s_j − s)) over the items j that the user lacks, and its loss is −(1 + r/5)^(−1/2). The sum
is estimated from a public sample of the list, so a round's cost doesn't grow with the catalogue. The gradient is
written out, since only `exact.matmul` may multiply a batch of users by a matrix.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedsocial_client.data.ranked_items import START_SLOPE, RankedItems, mix_of, mix_pace
from fedsocial_client.data.rows import ListedItems, Rows, Singles
from fedsocial_client.encoders.base import gradients_of, take
from fedsocial_common.data.ids import hash_uniform
from fedsocial_common.models import exact
from fedsocial_common.models.base import Network
from fedsocial_common.models.batch import Batch, Segments
from fedsocial_common.settings.training import Training

_SHARPNESS, _KNEE = 3.0, 5.0
_CALIBRATION = 0.03  # the weight of a softmax loss, without which the scores would only grow
_RIVALS, _WANTED_EACH = 768, 3  # sampled in a round: items to rank against, and each user's held-out items
_HIDDEN = -1e4  # the score of a rival that the user has


def sample_wanted(held: Rows, salt: int) -> Rows:
    """A few of each user's rows, drawn by their ids and the round."""
    assert held.key is not None
    # A stable sort, so that even a tie falls the same way whoever else is there.
    order = np.lexsort((hash_uniform(held.key, salt), held.user))
    kept = np.empty(len(held), bool)
    kept[order] = np.arange(len(held)) - held.starts[held.user] < _WANTED_EACH
    return held.where(kept)


@dataclass(frozen=True)
class _Scored:
    """Some items, as the head sees them."""

    targets: Tensor  # [items, width]
    biases: Tensor  # [items]
    gain_terms: Tensor  # [items, 3]
    bias_terms: Tensor  # [items, 3]

    @classmethod
    def of(cls, items: RankedItems, head: Singles, chosen: ListedItems) -> "_Scored":
        targets = take(items.vectors, chosen) * torch.as_tensor(items.gains(head, chosen))[:, None]
        biases = torch.as_tensor(START_SLOPE * items.log_count[chosen] + items.biases(head, chosen))
        return cls(targets, biases, take(items.gain_terms, chosen), take(items.bias_terms, chosen))


class RankLoss:
    """For one round. It follows from public values alone."""

    def __init__(self, items: RankedItems, head: Singles, settings: Training, salt: int) -> None:
        self._items, self.head, self._private = items, head, settings.private
        self._mix, self._mix_pace = mix_of(head, settings).tolist(), torch.as_tensor(mix_pace(settings))
        # Systematic sampling, with popular items likelier since they are the likelier rivals.
        weight = np.exp(0.75 * np.nan_to_num(items.log_count).clip(-20, 20).astype(np.float64))
        chance = np.minimum(_RIVALS * weight / max(weight.sum(), 1e-9) + (len(weight) <= _RIVALS), 1)
        passed = np.floor(np.cumsum(chance) + np.random.default_rng(salt).random())
        rivals = np.flatnonzero(np.diff(passed, prepend=0) > 0)
        self._rivals, self._stand_for = _Scored.of(items, head, rivals), torch.as_tensor(1 / chance[rivals]).float()
        self._column = np.full(len(weight), -1)
        self._column[rivals] = np.arange(len(rivals))

    def gradients(
        self, network: Network, weights: Tensor, batch: Batch, had: Rows, wanted: Rows
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradient by the `weights`, each user's by the head [users, HEAD], and the sum of the users' losses.

        The batch begins with the users of `had`, each of whom has some `wanted` rows.
        """
        own, output = batch.own[: had.users], network.embed(weights, batch)[: had.users]
        by_embeddings, by_scores, loss = self._by_embeddings(
            self._mix[0] * own + self._mix[1] * output.detach(), had, wanted
        )
        by_mix = torch.stack([(by_embeddings * each).sum(-1) for each in (own, output.detach())], dim=1)
        [by_weights] = gradients_of((output * (self._mix[1] * by_embeddings)).sum(), weights)
        return by_weights, torch.cat([by_mix * self._mix_pace, by_scores], dim=1), loss

    def _by_embeddings(self, embeddings: Tensor, had: Rows, wanted: Rows) -> tuple[Tensor, Tensor, Tensor]:
        times = exact.matmul if self._private else torch.matmul
        rivals, chosen = self._rivals, _Scored.of(self._items, self.head, wanted.item)
        pairs = Segments(torch.as_tensor(wanted.user), wanted.users)
        taste, own_taste = times(embeddings, rivals.targets.T), pairs.dot(embeddings, chosen.targets)
        scores = taste + rivals.biases
        for rows in (had, wanted):
            column = self._column[rows.item]
            scores[torch.as_tensor(rows.user[column >= 0]), torch.as_tensor(column[column >= 0])] = _HIDDEN

        gaps = pairs.spread(scores).sub_((own_taste + chosen.biases)[:, None]).mul_(_SHARPNESS)
        above = exact.sigmoid(gaps.clamp_(-30, 30))
        counted = above * self._stand_for
        knee = 1 + counted.sum(-1) / _KNEE
        gain = 1 / (knee.sqrt() * pairs.spread(pairs.counts))
        by_gaps = counted.mul_(above.neg_().add_(1)).mul_((_SHARPNESS / (2 * _KNEE) * gain / knee)[:, None])
        by_rivals, by_wanted = pairs.sum(by_gaps), -by_gaps.sum(-1, keepdim=True)
        if scores.numel():
            odds = scores.sub_(scores.amax(1, keepdim=True)).clamp_(min=-60).exp_().mul_(self._stand_for)
            by_rivals += odds.mul_(_CALIBRATION / odds.sum(-1, keepdim=True))
            by_wanted -= _CALIBRATION / pairs.spread(pairs.counts)[:, None]

        by_embeddings = times(by_rivals, rivals.targets) + pairs.sum(by_wanted * chosen.targets)
        by_gain = times(by_rivals * taste, rivals.gain_terms) + pairs.sum(
            by_wanted * own_taste[:, None] * chosen.gain_terms
        )
        by_bias = times(by_rivals, rivals.bias_terms) + pairs.sum(by_wanted * chosen.bias_terms)
        return by_embeddings, torch.cat([by_gain, by_bias], dim=1), -gain.sum()
