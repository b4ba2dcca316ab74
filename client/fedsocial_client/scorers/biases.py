"""What is usual for a user and an item: the `baseline`, from the site's rows alone or with the federation's sums."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from fedsocial_client.data.residuals import residuals
from fedsocial_client.data.rows import Floats, People, Rows, Singles
from fedsocial_client.scorers.base import USUAL, Prior, Scorer
from fedsocial_client.scorers.baseline import BIAS, fit_baseline
from fedsocial_client.scorers.belief_propagation import BiasPrior, Estimate
from fedsocial_client.scorers.context import ItemContext, Trained
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_client.scorers.popularity import own_count
from fedsocial_common.data.ids import Positions

if TYPE_CHECKING:
    from fedsocial_common.tasks.rating import RatingParameters

_USER_RIDGE = 5.0
_START, _DEVIATION = 1.0, 0.4  # of the federated biases' weight, before any row is seen
_CLEARLY, _FAR = 2.5, 0.03  # standard errors, and share of the squared error, by which misleading sums lose


@dataclass(frozen=True, eq=False)
class Expectation:
    """The rating that an item usually gets, from which other scorers take their residuals."""

    items: ItemTable  # with the columns of `baseline.ITEM_TRAITS`
    mean: float
    deviation: float

    def residuals(self, rows: Rows) -> Rows:
        """In standard units."""
        return residuals(rows, (rows.value - self.mean) / self.deviation - self.items[rows.item][:, BIAS])


@dataclass(frozen=True, eq=False)
class FittedBiases:
    users: Floats  # in standard units
    expectation: Expectation
    errors: Floats  # each row's leave-one-out error


@dataclass(frozen=True, eq=False)
class OwnBiases(Scorer):
    name, base_name = "own biases", USUAL

    @classmethod
    def fit(cls, context: ItemContext) -> Self | None:
        if cls.federated and context.federated is None:
            return None
        fitted = context.once(fit_biases, cls.federated)
        users = fitted.expectation.deviation * fitted.users
        users[:, 0] += fitted.expectation.mean
        return cls(users.astype(np.float32), fitted.expectation.items)

    def prior(self, context: ItemContext, trust: float) -> Prior:
        share = context.once(_federated_share) if 0 < trust < 1 else float(trust)
        return Prior(share if self.federated else 1 - share, _DEVIATION, rival=True)

    def fold_in(self, people: People, users: Positions) -> Singles:
        """A stranger's factors, moved by the user's bias."""
        rows, factors = people.rows.of_users(users), super().fold_in(people, users)
        factors[:, 0] += rows.total(rows.value - self.items[rows.item] @ self.users[-1]) / (rows.counts + _USER_RIDGE)
        return factors


@dataclass(frozen=True, eq=False)
class FederatedBiases(OwnBiases):
    name, federated = "federated biases", True


def sums_mislead(context: ItemContext) -> bool:
    """Judged on every row's leave-one-out error, since a small site has too few held-out rows to tell."""
    with np.errstate(all="ignore"):
        joined, alone = np.square(_errors(context))
        lost = np.clip(joined - alone, *np.array([-4, 4]) * alone.sum() / max(len(alone), 1))
    return not lost.sum() <= max(_CLEARLY * np.linalg.norm(lost), _FAR * alone.sum())


def _federated_share(context: ItemContext) -> float:
    """The weight of the federated biases against the site's own that every row's leave-one-out error suggests."""
    joined, alone = _errors(context)
    apart, ridge = alone - joined, (alone @ alone / max(len(alone), 1) + 1e-9) / _DEVIATION**2
    return float(np.clip(np.nan_to_num((apart @ alone + _START * ridge) / (apart @ apart + ridge)), 0, 1))


def _errors(context: ItemContext) -> list[Floats]:
    """With the federation's sums and without, in the units of the ratings."""
    with np.errstate(all="ignore"):
        fits = (context.once(fit_biases, federated) for federated in (True, False))
        return [fit.expectation.deviation * fit.errors for fit in fits]


def own_expectation(context: ItemContext) -> Expectation:
    """From the site's rows alone, for a scorer of what the biases leave."""
    return context.once(fit_biases, False).expectation


def fit_biases(context: ItemContext, federated: bool) -> FittedBiases:
    from fedsocial_common.tasks.rating import RatingParameters, popularity

    rows, catalogue = context.people.rows, None
    if federated:
        assert context.federated is not None
        now = RatingParameters(context.federated.shared)
        catalogue = context.task.derived("biases", [now.bias, now.count, now.gain], lambda: _catalogue_traits(now))
        _, mean, deviation = now.moments
        prior = _others_evidence(context, context.federated)
        popular = Estimate.known(catalogue[[*context.catalogued, -1], 2].astype(np.float64), rows.item)
    else:
        # The scale's two ends count as ratings, so that a site with one rating, or none, has a deviation too.
        values, count = np.append(rows.value, context.task.settings.scale or ()), np.append(own_count(context), 0)
        # On a small site a row is much of its item's count, and a row that is predicted is no part of it.
        without_row = count[rows.item] - rows.counts[rows.user] ** -0.5
        popular = Estimate(popularity(count, count), popularity(without_row, count))
        mean, deviation, prior = values.mean(), values.std(), BiasPrior(0 * popular.whole, 0 * popular.whole)
    standard = rows.valued((rows.value - mean) / deviation)
    baseline = fit_baseline(standard, prior, popular, context.people.local.friendships)
    items = ItemTable(baseline.items.astype(np.float32), catalogue, context.catalogued if federated else None)
    return FittedBiases(baseline.users, Expectation(items, float(mean), float(deviation)), baseline.errors)


def _catalogue_traits(now: "RatingParameters") -> Singles:
    from fedsocial_common.tasks.rating import natural, popularity

    precision, _ = natural(now.evidence.astype(float), now.gain.astype(float), now.evidence_noise, now.evidence_spread)
    bias, uncertainty = np.append(now.bias, 0), np.append(1 / (1 + precision * now.bias_variance), 1)
    columns = [np.ones(len(bias)), bias, popularity(np.append(now.count, 0), now.count), uncertainty, bias]
    return np.column_stack(columns).astype(np.float32)


def _others_evidence(context: ItemContext, federated: Trained) -> BiasPrior:
    """The sums less this site's own part, so that its rows count once and its held-out rows not at all.

    That part is worked out afresh from the rows that are still here. Stored, it would keep a trace of removed users.
    """
    from fedsocial_client.contributions.rating import RatingContributor
    from fedsocial_common.tasks.rating import BIASES, RatingParameters, natural

    assert isinstance(federated.contributor, RatingContributor)
    now, catalogued = RatingParameters(federated.shared), np.append(context.catalogued, -1)
    rows = context.released.where(catalogued[context.released.item] >= 0)
    then = RatingParameters(federated.shared | {"bias": now.earlier_bias})
    terms = federated.contributor.bias_terms(rows.renumbered(catalogued[rows.item]), then)
    evidence, gain = (
        np.append(total, 0)[catalogued]
        - context.participation.get(BIASES, 0) * np.bincount(rows.item, own, len(catalogued))
        for total, own in zip((now.evidence, now.gain), terms, strict=True)
    )
    return BiasPrior(*natural(evidence, gain, now.evidence_noise, now.evidence_spread))
