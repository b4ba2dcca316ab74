"""The attack `membership`: whether a user took part. The attacker has that user's data, and everyone else's."""

import numpy as np
from scipy.special import ndtr

from fedsocial.experiments.audit.evidence import Attack, Findings, Summed, Uploaded
from fedsocial.experiments.audit.sums import KNOWN
from fedsocial_common.tasks.items import FINAL
from fedsocial_common.tasks.plan import GRADIENTS


def on_uploads(record: Uploaded, findings: Findings) -> None:
    """An upload comes under its user's id."""
    findings.suspicions["ids in the upload"] = np.array([len(own) for own in record.uploads], np.float64)


def on_sums(record: Summed, findings: Findings) -> None:
    """Each target's log-likelihood ratio over all releases, which no test can beat (Neyman and Pearson).

    An exact gradient isn't a sum of single users' terms, and the exact statistics already leave no doubt.
    """
    usable = [
        each for each in record.sums if each.request.noise is not None or each.request.purpose not in (GRADIENTS, FINAL)
    ]
    ratios = [
        [own @ (rest.values - own / 2) / rest.noise**2 for own, rest in record.others.each(each)] for each in usable
    ]
    findings.suspicions[KNOWN] = np.sum(ratios, axis=0)


ATTACK = Attack("Whether a user took part", "AUC", on_uploads, on_sums)


def most_auc(*, rho: float) -> float:
    """Of any attack on Gaussian releases that cost ρ together: Φ(μ/√2), with μ = √(2ρ)."""
    return float(ndtr(rho**0.5))
