"""From the attacks' guesses to the rows of `audit.json`."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedsocial.audit.membership import auc
from fedsocial.audit.targets import RatingPrior
from fedsocial.sweep.results import Estimate
from fedsocial_client.graph import Floats

_ATTACKS = ("items", "ratings", "friends", "membership")
Row = dict[str, Any]
Variant = tuple[str, str]  # an attack, and the name of its variant


@dataclass
class Findings:
    """From one record. `marks` has, for each target, a score's numerator and denominator."""

    marks: dict[Variant, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    membership: dict[Variant, Floats] = field(default_factory=dict)

    def mark_set(self, attack: str, variant: str, guessed: Collection[Hashable], true: Collection[Hashable]) -> None:
        """F1 = 2 · right / (guessed + true)."""
        self.marks[attack, variant].append((2 * len(set(guessed) & set(true)), len(guessed) + len(true)))

    def mark_ratings(self, variant: str, guessed: Floats, true: Floats, prior: RatingPrior) -> None:
        right = prior.nearest_step(guessed) == prior.nearest_step(true)
        self.marks["ratings", variant].append((int(right.sum()), len(right)))


@dataclass(frozen=True)
class Trial:
    mode: str
    seed: int
    taking_part: Findings
    left_out: Findings


def score(trials: Sequence[Trial]) -> list[Row]:
    """One mode's trials, pooled. An attack's strongest variant is the one furthest above its chance."""
    pooled, rows = _pooled(trials), []
    for attack in _ATTACKS:
        if own := {key: found for key, found in pooled.items() if key[0] == attack}:
            variants = {key: {"variant": key[1], "score": s, "chance": c} for key, (s, c) in own.items()}
            best = max(own, key=lambda key: own[key][0] - own[key][1])
            more = {"margin": _margin(trials, best), "variants": list(variants.values())}
            rows.append({"attack": attack, "mode": trials[0].mode} | variants[best] | more)
    return rows


def _pooled(trials: Sequence[Trial]) -> dict[Variant, tuple[float, float]]:
    """Each variant's score, and its score with the run that lacks the targets in place of the one that has them."""
    real, control = [trial.taking_part for trial in trials], [trial.left_out for trial in trials]
    marked = dict.fromkeys(key for findings in real for key in findings.marks)
    found = {key: (_ratio(real, key), _ratio(control, key)) for key in marked}
    for key in real[0].membership:
        members, outsiders = (np.concatenate([each.membership[key] for each in side]) for side in (real, control))
        found[key] = auc(members, outsiders), auc(outsiders, outsiders)
    return found


def _ratio(findings: Sequence[Findings], key: Variant) -> float:
    right, whole = np.sum([mark for each in findings for mark in each.marks.get(key, [])], axis=0)
    return float(right / whole)


def _margin(trials: Sequence[Trial], key: Variant) -> float | None:
    """Half the 95% interval of the score less its chance, by the jackknife over the trials."""
    trials = [trial for trial in trials if key in trial.taking_part.marks or key in trial.taking_part.membership]
    if len(trials) < 2:
        return None
    pairs = [_pooled([*trials[:number], *trials[number + 1 :]])[key] for number in range(len(trials))]
    return (len(trials) - 1) * Estimate.of([real - chance for real, chance in pairs]).margin
