"""The personal stage for labels: weigh the models, and what is known of each user's friends, on held-out users."""

from dataclasses import dataclass

import numpy as np
import scipy.optimize
import scipy.sparse
import torch
from torch import Tensor

from fedsocial_client.classifier import Classifier, choose
from fedsocial_client.contributions.base import Personal
from fedsocial_client.data.graph import Friendships
from fedsocial_client.data.labelled import LabelledUsers
from fedsocial_client.data.outcome import RemoteFriends
from fedsocial_client.lesson import chances_of, label_loss
from fedsocial_client.metrics import label_tally
from fedsocial_common.data.ids import Names, Positions, positions
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.tasks.features import Floats, Values

_HOPS, _ONWARD = 10, 0.8
_FOLDS, _PLENTY, _FIRMEST = 4, 500, 50.0


@dataclass(frozen=True)
class Opinion:
    """`logits` [users, labels], and their weight until held-out users say otherwise."""

    logits: Tensor
    start: float


def personal_labels(
    users: Names,
    data: LabelledUsers,
    links: Friendships,
    spec: RunSpec,
    opinions: list[Opinion],
    remote_friends: RemoteFriends | None,
) -> Personal:
    multi, truth = spec.settings.multi_label, torch.as_tensor(data.labels[data.held])
    # With few labels, what friends seem to be is mostly the model's own guess, and has little to add.
    pull = min(1 + (_PLENTY / max(len(data.fit), 1)) ** 2, _FIRMEST)
    circle = _Hearsay.among(users, links, remote_friends, len(spec.catalogue))
    start = np.array([*(opinion.start for opinion in opinions), 0.0, 0.0])

    def chances(evidence: Tensor, lesson: Tensor, answers: Tensor) -> Values:
        """From `evidence` [users, labels, sources], with the sources weighed on a `lesson` and its `answers`."""
        weights = _weigh(lesson, answers, start[: evidence.shape[2]], pull, multi)
        return chances_of(evidence @ weights, multi_label=multi).numpy(force=True)

    models = torch.stack([opinion.logits for opinion in opinions], dim=2)
    guessed = chances(models, models[data.held], truth)

    def with_hearsay(known: Positions) -> Tensor:
        beliefs = guessed.copy()
        beliefs[known] = data.labels[known]
        return torch.cat([models, torch.as_tensor(circle.heard(beliefs), dtype=models.dtype)], dim=2)

    # Each held-out user is scored with weights that were fitted on the others.
    seen, tried = with_hearsay(data.fit)[data.held], np.zeros(truth.shape, np.float32)
    for number in range(min(_FOLDS, len(seen))):
        fold = np.arange(len(seen)) % _FOLDS == number
        tried[fold] = chances(seen[fold], seen[~fold], truth[~fold])
    tally = label_tally(*map(scipy.sparse.csr_array, (choose(tried, multi_label=multi), data.labels[data.held])))

    final = chances(with_hearsay(data.known), seen, truth)
    usual = final.sum(axis=0, keepdims=True) / max(len(final), 1)
    return Personal(Classifier(users, spec.catalogue, choose(np.vstack([final, usual]), multi_label=multi)), tally)


@dataclass(frozen=True)
class _Hearsay:
    """A mean over each user's friends is `mean @ beliefs + abroad`; the last is from friends on other clients."""

    mean: scipy.sparse.csr_array
    abroad: Floats
    lonely: Positions

    @classmethod
    def among(cls, users: Names, links: Friendships, remote_friends: RemoteFriends | None, labels: int) -> "_Hearsay":
        abroad, friends = np.zeros((len(users), labels)), np.bincount(links.user, minlength=len(users))
        if remote_friends is not None and len(remote_friends.users):
            host = positions(remote_friends.users, users)
            np.add.at(abroad, host[host >= 0], np.clip(remote_friends.vectors[host >= 0], 0, 1))
            friends += np.bincount(host[host >= 0], minlength=len(users))
        share = 1 / np.maximum(friends, 1)
        mean = scipy.sparse.csr_array((share[links.user], (links.user, links.friend)), (len(users), len(users)))
        return cls(mean, share[:, None] * abroad, np.flatnonzero(friends == 0))

    def heard(self, beliefs: Values) -> Floats:
        """[users, labels, 2]: the labels of a user's friends, and those of their wider circle, as leanings."""
        near = wide = self._of_friends(beliefs, beliefs)
        for _ in range(_HOPS):
            wide = self._of_friends(_ONWARD * wide + (1 - _ONWARD) * beliefs, beliefs)
        return 4 * (np.stack([near, wide], axis=2) - 0.5)

    def _of_friends(self, values: Values | Floats, beliefs: Values) -> Floats:
        heard = np.asarray(self.mean @ values + self.abroad)
        heard[self.lonely] = beliefs[self.lonely]
        return heard


def _weigh(evidence: Tensor, truth: Tensor, start: Floats, pull: float, multi_label: bool) -> Tensor:
    """The most likely weights of the sources, held toward `start`."""

    def objective(weights: Floats) -> tuple[float, Floats]:
        given = torch.tensor(weights, requires_grad=True)
        loss = label_loss(evidence.double() @ given, truth, multi_label=multi_label)
        loss = loss + pull * (given - torch.as_tensor(start)).square().sum()
        return loss.item(), torch.autograd.grad(loss, given)[0].numpy(force=True)

    best = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-6).x
    return torch.as_tensor(best, dtype=evidence.dtype)
