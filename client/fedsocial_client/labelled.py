"""A client's users with their features and labels, in the order of the charter, and a model's loss on them."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from fedsocial_client.graph import Friendships, held_out
from fedsocial_client.holdings import Holdings, Observed
from fedsocial_common.charter import Charter
from fedsocial_common.ids import Names, Positions, keys, positions
from fedsocial_common.models.base import Network
from fedsocial_common.models.batch import EDGE_FEATURES, Batch, Segments
from fedsocial_common.records import Features, Labels
from fedsocial_common.tasks.features import Flags, Floats, Values, standardised

log = logging.getLogger("fedsocial")

_MOST_DROPPED = 0.7


@dataclass(frozen=True)
class LabelledUsers:
    """Models are weighed on the users `held`, having seen only the labels of those in `fit`."""

    features: Values  # [users, features]
    labels: Flags  # [users, labels]
    fit: Positions
    held: Positions
    known: Positions  # those whose label is in DATA

    @classmethod
    def of(cls, holdings: Holdings, charter: Charter) -> "LabelledUsers":
        assert holdings.features is not None
        users = holdings.features.users
        labels = _marked(holdings.rows, users, charter)
        known = np.flatnonzero(labels.any(axis=1))
        if holdings.valid is None:
            drawn = held_out(keys(users[known]))
            fit, held = known[~drawn], known[drawn]
        else:
            valid = _marked(holdings.valid, users, charter)
            fit, held = known, np.setdiff1d(np.flatnonzero(valid.any(axis=1)), known)
            labels[held] = valid[held]
        if not charter.settings.multi_label and (several := np.sum(labels.sum(axis=1) > 1)):
            log.warning("%d users have several labels, but this run predicts one. It needs --multi-label.", several)
        return cls(_ordered(holdings.features, charter.feature_names), labels, fit, held, known)


@dataclass(frozen=True, eq=False)
class Lesson:
    """The users whose labels a model learns from, and those near enough to them to matter."""

    batch: Batch
    taught: Tensor  # positions in the batch
    labels: Tensor
    multi_label: bool

    @classmethod
    def of(cls, data: LabelledUsers, links: Friendships, units: Floats, network: Network, multi: bool) -> "Lesson":
        hops = getattr(network.model, "hops", None)
        near = inner = np.full(len(data.features), hops is None)
        near[data.fit] = True
        for _ in range(hops or 0):
            inner, near = near, near | (np.bincount(links.friend[near[links.user]], minlength=len(near)) > 0)
        place, kept = np.cumsum(near) - 1, inner[links.user]
        batch = batch_from(
            standardised(data.features[near], units), Friendships(place[links.user[kept]], place[links.friend[kept]])
        )
        return cls(batch, torch.as_tensor(place[data.fit]), torch.as_tensor(data.labels[data.fit]), multi)

    def loss(self, network: Network, weights: Tensor, *, labelled: float, seed: tuple[int, ...]) -> Tensor:
        """With fewer `labelled` users than features, a model would learn them by heart, so features are dropped."""
        own = self.batch.own
        dropped = _MOST_DROPPED * own.shape[1] / (own.shape[1] + labelled)
        if dropped > 0.05:
            place, values = self._entries
            kept = torch.as_tensor(np.random.default_rng(seed).random(len(place), np.float32) > dropped)
            own = own.new_zeros(own.shape).put_(place, values * kept / (1 - dropped))
        logits = network.embed(weights, replace(self.batch, own=own))
        return label_loss(logits.index_select(0, self.taught), self.labels, multi_label=self.multi_label)

    @cached_property
    def _entries(self) -> tuple[Tensor, Tensor]:
        place = self.batch.own.flatten().nonzero()[:, 0]
        return place, self.batch.own.take(place)


def batch_from(features: Values, links: Friendships | None = None) -> Batch:
    own, nobody = torch.as_tensor(features), Segments.none(len(features))
    friends = nobody if links is None else Segments(torch.as_tensor(links.user), len(own))
    friend = nobody.owner if links is None else torch.as_tensor(links.friend)
    return Batch(own, own.new_zeros(len(own)), nobody, own[:0], own.new_zeros(0, EDGE_FEATURES), friends, friend)


def label_loss(logits: Tensor, labels: Tensor, *, multi_label: bool) -> Tensor:
    """The sum of the users' cross-entropies."""
    targets = labels.to(logits.dtype)
    if multi_label:
        return binary_cross_entropy_with_logits(logits, targets, reduction="sum")
    return cross_entropy(logits, targets / targets.sum(dim=1, keepdim=True), reduction="sum")


def _marked(rows: Observed, users: Names, charter: Charter) -> NDArray[np.bool_]:
    """A deployed client learns the labels on joining. If it left over an odd one, the server would learn of it."""
    assert isinstance(rows, Labels)
    user, label = rows.users.within(users), rows.labels.within(charter.catalogue)
    if (label < 0).any():
        log.warning(
            "%d rows have a label, such as %r, that isn't in the run's list, and are left out. "
            "`fedsocial client --check` names the file and line.",
            *(np.sum(label < 0), rows.labels.texts()[label < 0][0]),
        )
    marked, kept = np.zeros((len(users), len(charter.catalogue)), bool), (user >= 0) & (label >= 0)
    marked[user[kept], label[kept]] = True
    return marked


def _ordered(features: Features, names: Names) -> Values:
    if np.array_equal(features.columns, names):
        return features.values
    column = positions(names, features.columns)
    if (column < 0).any():
        lacking = names[column < 0]
        log.warning("--features lacks %d of the run's features, such as %r. They count as 0.", len(lacking), lacking[0])
    if len(unused := features.columns[positions(features.columns, names) < 0]):
        log.warning("%d columns of --features, such as %r, aren't among the run's features.", len(unused), unused[0])
    return np.where(column >= 0, features.values[:, column], np.float32(0))
