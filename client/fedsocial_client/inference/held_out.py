"""Each task's held-out rows as the blender's cases, and a blend's metrics on them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from fedsocial_client.data.labelled import LabelledUsers
from fedsocial_client.data.rows import Flags, Floats, Rows
from fedsocial_client.inference.blender import Bernoulli, Cases, Categorical, Gaussian, Ranked
from fedsocial_client.inference.classifier import choose
from fedsocial_client.inference.metrics import K, Tally, label_tally, ranking_tally, rating_tally
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_client.scorers.base import Scorer

_CANDIDATES = 2 * K  # for each user, from each blend that is expected to be good
# A user's weight grows with the rank of their time, to a power that grows with the users, of whom few can be spared.
_USERS_A_POWER, _MOST_POWER = 250, 4
_MOST_USERS, _MOST_RATINGS = 1500, 200_000  # more would not change the weights


class HeldOut(ABC):
    """`cases` is asked first for the scorers of going alone, and then for all. `tally` is about the latest cases."""

    @abstractmethod
    def cases(self, scorers: Sequence[Scorer], expected: Floats) -> Cases:
        """`expected` are the weights that the priors suggest."""

    @abstractmethod
    def tally(self, blended: Floats) -> Tally: ...


class HeldOutRatings(HeldOut):
    def __init__(self, blank: SiteModel, held: Rows) -> None:
        self._blank, self._held = blank, held.where(held.user % (len(held) // _MOST_RATINGS + 1) == 0)
        self._scores: dict[str, Floats] = {}

    def cases(self, scorers: Sequence[Scorer], expected: Floats) -> Cases:
        held, (low, high) = self._held, self._blank.limits or (0, 1)
        for scorer in scorers:
            if scorer.name not in self._scores:
                self._scores[scorer.name] = scorer.score(self._blank.people, held.user, held.item)
        scores = np.stack([self._scores[scorer.name] for scorer in scorers], axis=1)
        if not hasattr(self, "_variance"):  # the same for both blends, so that their losses compare
            errors = scores @ expected - held.value
            self._variance = float(errors @ errors + (high - low) ** 2 / 16) / (len(errors) + 1)
        return Gaussian(scores[:, None], held.value[:, None], held.user, self._variance)

    def tally(self, blended: Floats) -> Tally:
        return rating_tally(self._held.user, self._blank.limited(blended[:, 0]), self._held.value)


class HeldOutRanking(HeldOut):
    """Only the head of a list matters, so a user's options are the items that some plausible blend puts there."""

    def __init__(self, blank: SiteModel, held: Rows) -> None:
        users = np.flatnonzero((held.counts > 0) & (blank.people.rows.counts > 0))
        self._blank, self._users = blank, users[:: len(users) // _MOST_USERS + 1]
        self._held, self._items = held.of_users(self._users), np.zeros((len(self._users), 0), np.int64)

    def cases(self, scorers: Sequence[Scorer], expected: Floats) -> Cases:
        blank, named = self._blank, {scorer.name: scorer for scorer in scorers}
        weights = dict(zip(named, expected.tolist(), strict=True))
        best = replace(blank, scorers=named, weights=weights).best(self._users, _CANDIDATES, self._offered(scorers))
        items = np.sort(np.hstack([self._items, np.where(np.isfinite(best.scores), best.items, -1)]), axis=1)
        self._items = items = np.where(np.diff(items, prepend=-1) > 0, items, -1)
        real, scores = items >= 0, np.zeros((*items.shape, len(scorers)))
        for column, scorer in enumerate(scorers):
            scores[..., column] = scorer.score_lists(blank.people, self._users, np.maximum(items, 0)) * real
        stride, held = blank.unknown_item + 1, self._held
        self._hits = real & np.isin(np.arange(len(items))[:, None] * stride + items, held.user * stride + held.item)
        # NDCG gives a user with many held-out items less credit for each.
        truth = np.where(real, self._hits * (_recency(held) / np.sqrt(held.counts))[:, None], np.nan)
        return Ranked(scores, truth * np.sqrt(len(held) / max(len(items), 1)), np.arange(len(items)))

    def tally(self, blended: Floats) -> Tally:
        order = np.argsort(np.where(self._items >= 0, -blended, np.inf), axis=1)[:, :K]
        hits, items = np.take_along_axis(self._hits, order, axis=1), np.take_along_axis(self._items, order, axis=1)
        shown, blank = np.unique(items[items >= 0]), self._blank
        return ranking_tally(hits, self._held.counts, blank.names_of(shown), len(blank.catalogue.names))

    def _offered(self, scorers: Sequence[Scorer]) -> Flags | None:
        """An item that only held-out rows name is the site's own for that reason, and so would win every tie."""
        if any(scorer.items.catalogue is not None for scorer in scorers):
            return None
        return np.bincount(self._blank.people.rows.item, minlength=self._blank.unknown_item + 1) > 0


def _recency(held: Rows) -> Floats:
    """A weight for each user, with a mean of 1. A model serves the future, which the latest rows are most like."""
    if held.time is None or not len(held):
        return np.ones(held.users)
    times = held.total(held.time) / held.counts
    rank = np.searchsorted(np.sort(times), times, side="right") / len(times)
    weights = rank ** min(len(times) / _USERS_A_POWER, _MOST_POWER)
    return np.asarray(weights / weights.mean())


class HeldOutLabels(HeldOut):
    def __init__(self, data: LabelledUsers, *, multi_label: bool) -> None:
        self._held, self._truth, self._multi = data.held, data.labels[data.held], multi_label

    def cases(self, scorers: Sequence[Scorer], expected: Floats) -> Cases:
        scores = np.stack([scorer.users[self._held] for scorer in scorers], axis=2).astype(np.float64)
        truth, fold = self._truth.astype(np.float64), np.arange(len(scores))
        return (
            Bernoulli(scores, truth, fold) if self._multi else Categorical(scores, truth / truth.sum(1)[:, None], fold)
        )

    def tally(self, blended: Floats) -> Tally:
        return label_tally(choose(self.chances(blended), multi_label=self._multi), self._truth)

    def chances(self, blended: Floats) -> Floats:
        return np.asarray(expit(blended) if self._multi else softmax(blended, axis=1))
