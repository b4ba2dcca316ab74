"""The blender: weighs a site's scorers on held-out cases, for every task.

A blend's score is Σ weight · score. The weights are the most probable ones under a generalised linear model of the
held-out cases and the scorers' Gaussian priors, so with few cases they stay near the priors' means.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit

from fedsocial_client.data.rows import Flags, Floats
from fedsocial_client.scorers.base import Prior

_FOLDS = 3
_RIVALS_DEVIATION = 1e-3  # of the sum of their weights
_STEPS, _CLOSE_ENOUGH = 12, 0.02  # of Newton's method; the latter in nats
_NEGLIGIBLE = 0.01  # a smaller weight isn't worth its scorer's time and room
# In nats of held-out likelihood: how far the federation may trail and still be preferred, as its prior is better.
_BENEFIT_OF_THE_DOUBT = 3.0
_CLEARLY, _FAR = 4.0, 0.03  # standard errors, and share of the loss, by which spoilt parameters lose to going alone
_WORST_CASE = 2.0  # nats that one case counts for in that test, or a few wild ones would swell the standard error


@dataclass(frozen=True, eq=False)
class Cases(ABC):
    """Each case has some options, such as labels or candidate items. Losses are negative log-likelihoods."""

    free_scale: ClassVar[float] = 0.0  # the prior deviation of a factor on all the weights together

    scores: Floats  # [cases, options, scorers]
    truth: Floats  # [cases, options]
    fold: np.ndarray  # [cases]: any whole number that is the same for all the cases of a user

    @abstractmethod
    def losses(self, blended: Floats) -> Floats:
        """[cases], from [cases, options]."""

    @abstractmethod
    def derivatives(self, blended: Floats) -> tuple[Floats, Floats]:
        """The gradient and the Hessian of the total loss, by the weights."""

    def where(self, kept: Flags) -> Self:
        return replace(self, scores=self.scores[kept], truth=self.truth[kept], fold=self.fold[kept])

    def informative(self) -> Self:
        return self

    def _outer(self, slopes: Floats, curvatures: Floats | float) -> tuple[Floats, Floats]:
        flat = self.scores.reshape(-1, self.scores.shape[2])
        return slopes.ravel() @ flat, flat.T @ (flat * np.reshape(curvatures, (-1, 1)))


@dataclass(frozen=True, eq=False)
class Gaussian(Cases):
    """Ratings, with one option each."""

    variance: float

    def losses(self, blended: Floats) -> Floats:
        return np.asarray((blended - self.truth)[:, 0] ** 2 / (2 * self.variance))

    def derivatives(self, blended: Floats) -> tuple[Floats, Floats]:
        return self._outer((blended - self.truth) / self.variance, 1 / self.variance)


@dataclass(frozen=True, eq=False)
class Bernoulli(Cases):
    """Labels that are each true or not."""

    def losses(self, blended: Floats) -> Floats:
        return np.asarray(np.sum(np.logaddexp(0, blended) - self.truth * blended, axis=1))

    def derivatives(self, blended: Floats) -> tuple[Floats, Floats]:
        chances = expit(blended)
        return self._outer(chances - self.truth, chances * (1 - chances))


@dataclass(frozen=True, eq=False)
class Categorical(Cases):
    """A choice among the options by softmax. `truth` has how often each was chosen, and NaN for no option."""

    def losses(self, blended: Floats) -> Floats:
        return np.asarray(-np.nansum(self.truth * self._log_chances(blended), axis=1))

    def derivatives(self, blended: Floats) -> tuple[Floats, Floats]:
        chances, chosen = np.exp(self._log_chances(blended)), np.nan_to_num(self.truth)
        choices = chosen.sum(axis=1, keepdims=True)
        gradient, second = self._outer(choices * chances - chosen, choices * chances)
        means = (chances[:, None, :] @ self.scores)[:, 0]
        return gradient, second - means.T @ (choices * means)

    def informative(self) -> Self:
        return self.where(np.nansum(self.truth, axis=1) > 0)

    def _log_chances(self, blended: Floats) -> Floats:
        offered = np.where(np.isnan(self.truth), -1e30, blended)
        offered -= offered.max(axis=1, keepdims=True, initial=-1e30)
        return np.asarray(offered - np.log(np.exp(offered).sum(axis=1, keepdims=True) + 1e-300))


@dataclass(frozen=True, eq=False)
class Ranked(Categorical):
    """Which of their likeliest items a user really has. A ranking ignores the scale, so its prior says little of it."""

    free_scale = 0.5


@dataclass(frozen=True)
class Blend:
    weights: Floats  # [scorers]
    by_fold: Floats  # [folds, scorers]: for each fold, the weights that the other folds give

    def fair_scores(self, cases: Cases) -> Floats:
        """[cases, options], each with weights that haven't seen that user."""
        return np.asarray((cases.scores @ self.by_fold[cases.fold % _FOLDS, :, None])[..., 0])

    def among(self, present: Flags) -> "Blend":
        """As a blend of more scorers, of which these are the ones `present`."""
        spread = np.eye(len(present))[present]
        return Blend(self.weights @ spread, self.by_fold @ spread)


def blend(cases: Cases, priors: Sequence[Prior]) -> Blend:
    mean, rivals = np.array([each.mean for each in priors]), np.array([each.rival for each in priors], float)
    covariance = np.diag([each.deviation**2 + 1e-12 for each in priors]) + cases.free_scale**2 * np.outer(mean, mean)
    precision = np.linalg.inv(covariance) + np.outer(rivals, rivals) / _RIVALS_DEVIATION**2
    signed, cases = np.array([each.signed for each in priors]), cases.informative()
    weights = _most_probable(cases, mean, precision, signed, mean)
    others = (cases.where(cases.fold % _FOLDS != fold) for fold in range(_FOLDS))
    by_fold = np.array([_most_probable(each, mean, precision, signed, weights) for each in others])
    return Blend(np.where((np.abs(weights) < _NEGLIGIBLE) & (rivals == 0), 0, weights), by_fold)


@dataclass(frozen=True)
class Verdict:
    joins: bool  # whether the site serves the blend with the federation's scorers
    spoilt: bool


def judge(cases: Cases, priors: Sequence[Prior], joined: Blend, alone: Blend) -> Verdict:
    """Shared parameters that are far worse than the site's own, taken as they come, must then prove their worth."""
    theirs = cases.losses(alone.fair_scores(cases))
    lost = cases.losses(cases.scores @ np.array([each.mean for each in priors])) - theirs
    lost = np.clip(np.nan_to_num(lost, nan=_WORST_CASE), -_WORST_CASE, _WORST_CASE)
    suspect = lost.sum() > max(_CLEARLY * np.linalg.norm(lost), _FAR * theirs.sum())
    gained = float(np.sum(theirs - cases.losses(joined.fair_scores(cases))))
    joins = gained > (_BENEFIT_OF_THE_DOUBT if suspect else -_BENEFIT_OF_THE_DOUBT)
    return Verdict(joins, bool(suspect and not joins))


def _most_probable(cases: Cases, mean: Floats, precision: Floats, signed: Flags, start: Floats) -> Floats:
    """Projected Newton steps, halved until they help."""

    def objective(weights: Floats) -> float:
        return float(cases.losses(cases.scores @ weights).sum() + (weights - mean) @ precision @ (weights - mean) / 2)

    if not len(cases.truth):
        return mean
    weights, value = start, objective(start)
    for _ in range(_STEPS):
        gradient, hessian = cases.derivatives(cases.scores @ weights)
        gradient, hessian = gradient + precision @ (weights - mean), hessian + precision
        step = _bounded_minimum(hessian, gradient - hessian @ weights, signed) - weights
        if not -gradient @ step > _CLOSE_ENOUGH:
            return np.asarray(weights + step) if np.isfinite(step).all() else weights
        while not (tried := objective(weights + step)) <= value and np.abs(step).max() > 1e-9:
            step /= 2
        weights, value = weights + step, tried
    return weights


def _bounded_minimum(hessian: Floats, linear: Floats, signed: Flags) -> Floats:
    """Of wᵀHw/2 + linear·w, where the weights that aren't signed may not be negative: an active-set method."""
    free = np.ones(len(linear), bool)
    for _ in range(3 * len(linear)):
        weights = np.zeros(len(linear))
        weights[free] = np.linalg.solve(hessian[np.ix_(free, free)], -linear[free])
        slope = np.where(free, 0, hessian @ weights + linear)
        if (negative := np.where(signed, 0, weights)).min() < 0:
            free[negative.argmin()] = False
        elif slope.min() < -1e-9:
            free[slope.argmin()] = True
        else:
            break
    return np.where(signed, weights, np.maximum(weights, 0))
