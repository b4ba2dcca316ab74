"""From the attacks' findings to the rows of `audit.json`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from fedsocial.experiments.audit.attacks import all_attacks
from fedsocial.experiments.audit.evidence import Findings
from fedsocial.experiments.sweep.results import Estimate
from fedsocial_client.data.rows import Floats

Row = dict[str, Any]
Pair = tuple[Findings, Findings]  # of one attack, on the run with the targets and on the run without them


@dataclass(frozen=True)
class Trial:
    """The findings are by attack."""

    mode: str
    seed: int
    taking_part: dict[str, Findings]
    left_out: dict[str, Findings]


def score(trials: Sequence[Trial]) -> list[Row]:
    """One mode's trials, pooled. An attack's strongest variant is the one furthest above its chance."""
    rows = []
    for name, attack in all_attacks().items():
        pairs = [(trial.taking_part[name], trial.left_out[name]) for trial in trials]
        if pooled := _pooled(pairs):
            variants = {key: {"variant": key, "score": s, "chance": c} for key, (s, c) in pooled.items()}
            best = max(pooled, key=lambda key: pooled[key][0] - pooled[key][1])
            more = {"margin": _margin(pairs, best), "variants": list(variants.values())}
            words = {"question": attack.question, "measure": attack.measure}
            rows.append({"attack": name, "mode": trials[0].mode} | variants[best] | more | words)
    return rows


def auc(members: Floats, outsiders: Floats) -> float:
    """The chance that a member scores above an outsider, with a tie as a half."""
    ranks = rankdata(np.r_[members, outsiders])[: len(members)]
    return float((ranks.mean() - (len(members) + 1) / 2) / len(outsiders))


def _pooled(pairs: Sequence[Pair]) -> dict[str, tuple[float, float]]:
    """Each variant's score, and its score with the run that lacks the targets in place of the one that has them."""
    real, control = zip(*pairs, strict=True)
    marked = dict.fromkeys(key for findings in real for key in findings.marks)
    found = {key: (_ratio(real, key), _ratio(control, key)) for key in marked}
    for key in real[0].suspicions:
        members, outsiders = (np.concatenate([each.suspicions[key] for each in side]) for side in (real, control))
        found[key] = auc(members, outsiders), auc(outsiders, outsiders)
    return found


def _ratio(findings: Sequence[Findings], key: str) -> float:
    right, whole = np.sum([mark for each in findings for mark in each.marks.get(key, [])], axis=0)
    return float(right / whole)


def _margin(pairs: Sequence[Pair], key: str) -> float | None:
    """Half the 95% interval of the score less its chance, by the jackknife over the trials."""
    pairs = [pair for pair in pairs if key in pair[0].marks or key in pair[0].suspicions]
    if len(pairs) < 2:
        return None
    scores = [_pooled([*pairs[:number], *pairs[number + 1 :]])[key] for number in range(len(pairs))]
    return (len(pairs) - 1) * Estimate.of([real - chance for real, chance in scores]).margin
