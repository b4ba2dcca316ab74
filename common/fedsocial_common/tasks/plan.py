"""The budget plan: which steps a run makes, in order, and each purpose's share of ρ."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fedsocial_common.errors import InputError
from fedsocial_common.privacy.accounting import rho_of
from fedsocial_common.settings.training import Training

GRADIENTS = "gradients"
RESERVE = 0.02  # of a run's ρ, for the releases that find a site which spoils the sum
LARGEST_RELEASE = 0.25  # of a run's ρ: the most that is lost when a keyholder vanishes while it opens a sum
# A user's budget is spent once, so later runs wait until a newcomer has a few rows to spend it on.
LATER_MIN_ROWS = 5
_OPENING = ("moments", "counts", "sizes")
_LEAST_REST = 0.02  # of ρ, for the purposes that --shares would leave with nothing
_USUAL_ROUNDS, _MOST_ROUNDS = 100, 10_000
_RELEASES_A_ROUND, _VOIDS_A_ROUND = 100, 20


@dataclass(frozen=True)
class Stage:
    """`releases` steps of one purpose, which divide its `share` evenly. The shares of a plan sum to 1."""

    purpose: str
    share: float
    releases: int = 1


@dataclass(frozen=True)
class Step:
    """The `index`-th of a stage's steps, and its cost, which is None when sums are exact."""

    stage: Stage
    index: int
    rho: float | None


@dataclass(frozen=True)
class Allowance:
    """What a run may ask of a client. The last two bound its number of passes over the data. Exact sums cost no ρ."""

    budget: float
    smallest_release: float
    most_voids: int

    @classmethod
    def of(cls, settings: Training) -> "Allowance":
        budget, rounds = budget_of(settings) if settings.private else 0, max(settings.rounds or 0, _USUAL_ROUNDS)
        if settings.private and rounds > _MOST_ROUNDS:
            raise InputError(f"--rounds {rounds}: a private run has at most {_MOST_ROUNDS:,}. Choose fewer.")
        return cls(budget, budget / (_RELEASES_A_ROUND * rounds), _VOIDS_A_ROUND * rounds)

    def next_release(self, owed: float) -> float | None:
        """The cost of the next release of a step that has `owed` left to spend, or None if that is too little."""
        if owed < self.smallest_release * (1 - 1e-9):
            return None
        return owed / math.ceil(owed / (LARGEST_RELEASE * self.budget))


def budget_of(settings: Training) -> float:
    """One run's ρ. Costs add up in ρ, so N runs each get more than ε/N."""
    return rho_of(epsilon=settings.epsilon, delta=settings.delta) / settings.runs


def with_min_rows(settings: Training, *, later_run: bool) -> Training:
    """With `min_rows` at its default, if it wasn't given. A user of classification has only one row to wait for."""
    waits = later_run and settings.private and settings.task != "classification"
    return settings.model_copy(update={"min_rows": settings.min_rows or (LATER_MIN_ROWS if waits else 1)})


def with_shares(plan: list[Stage], shares: Mapping[str, float]) -> list[Stage]:
    """The purposes that are named get their `shares`, and the others divide the rest in their usual proportions.

    The opening statistics keep their own unless they are named, since the other proportions follow from them.
    """
    if not shares:
        return plan
    fixed = {each.purpose: each.share for each in plan if each.purpose in _OPENING}
    fixed |= {each.purpose: shares[each.purpose] for each in plan if each.purpose in shares}
    flexible = sum(each.share for each in plan if each.purpose not in fixed)
    rest = max(1 - sum(fixed.values()), _LEAST_REST) if flexible else 0
    wanted = [fixed[each.purpose] if each.purpose in fixed else each.share * rest / flexible for each in plan]
    return [replace(each, share=share / sum(wanted)) for each, share in zip(plan, wanted, strict=True)]


def next_step(plan: list[Stage], done: Mapping[str, int], *, budget: float | None, spent: float) -> Step | None:
    """The step to make now, or None if the plan is done.

    When lost releases have used more than the reserve, all the steps that are left share the loss, and get noisier.
    """
    waiting = [stage for stage in plan if done.get(stage.purpose, 0) < stage.releases]
    if not waiting:
        return None
    stage, index = waiting[0], done.get(waiting[0].purpose, 0)
    if budget is None:
        return Step(stage, index, None)
    usable, left = budget * (1 - RESERVE), budget * (1 - 1e-9) - spent
    planned = sum(later.share * (1 - done.get(later.purpose, 0) / later.releases) for later in waiting)
    return Step(stage, index, min(usable, left / planned) * stage.share / stage.releases)


def shares_spent(bought: Mapping[str, float], *, spent: float, budget: float) -> dict[str, float]:
    """Of the budget: the ρ that `bought` sums for each purpose, what was `lost` besides, and the unspent `reserve`."""
    lost = (spent - sum(bought.values())) / budget
    shares = {purpose: rho / budget for purpose, rho in bought.items()}
    return shares | ({"lost": lost} if lost > 1e-9 else {}) | {"reserve": max(1 - spent / budget, 0)}
