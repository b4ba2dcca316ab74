"""The attack `membership`: whether a user took part. The attacker has that user's data, and everyone else's."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from fedsocial.audit.recording import Sum
from fedsocial.audit.sums import Subtraction
from fedsocial.audit.uploads import Upload
from fedsocial_client.graph import Floats
from fedsocial_common.plan import GRADIENTS


def from_uploads(uploads: Sequence[Sequence[Upload]]) -> Floats:
    """An upload comes under its user's id."""
    return np.array([len(own) for own in uploads], np.float64)


def from_sums(sums: Sequence[Sum], others: Subtraction) -> Floats:
    """Each target's log-likelihood ratio over all releases, which no test can beat (Neyman and Pearson).

    An exact gradient isn't a sum of single users' terms, and the exact statistics already leave no doubt.
    """
    usable = [each for each in sums if each.request.noise is not None or each.request.purpose != GRADIENTS]
    ratios = [[own @ (rest.values - own / 2) / rest.noise**2 for own, rest in others.each(each)] for each in usable]
    return np.asarray(np.sum(ratios, axis=0))


def auc(members: Floats, outsiders: Floats) -> float:
    """The chance that a member scores above an outsider, with a tie as a half."""
    ranks = rankdata(np.r_[members, outsiders])[: len(members)]
    return float((ranks.mean() - (len(members) + 1) / 2) / len(outsiders))


def most_auc(*, rho: float) -> float:
    """Of any attack on Gaussian releases that cost ρ together: Φ(μ/√2), with μ = √(2ρ)."""
    return float(ndtr(rho**0.5))
