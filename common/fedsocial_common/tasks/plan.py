"""The budget plan: which releases a run makes, in order, and each purpose's share of ρ."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedsocial_common.privacy.accounting import rho_of
from fedsocial_common.settings.training import Training

RESERVE = 0.02  # of ρ, for rounds that have to be tried again
GRADIENTS = "gradients"


@dataclass(frozen=True)
class Stage:
    """`releases` of one purpose, which divide its `share` evenly. The shares of a plan sum to 1."""

    purpose: str
    share: float
    releases: int = 1


@dataclass(frozen=True)
class Step:
    """The `index`-th of a stage's releases, and its cost, which is None when sums are exact."""

    stage: Stage
    index: int
    rho: float | None


def budget_of(settings: Training) -> float:
    """One run's ρ. Costs add up in ρ, so N runs each get more than ε/N."""
    return rho_of(epsilon=settings.epsilon, delta=settings.delta) / settings.runs


def next_step(plan: list[Stage], done: Mapping[str, int], *, budget: float | None, spent: float) -> Step | None:
    """The release to ask for now, or None if the plan is done or the budget is gone.

    When retries have used more than the reserve, what is left of the statistics gets noisier, since the rest
    depends on them, and the gradient rounds end early.
    """
    waiting = [stage for stage in plan if done.get(stage.purpose, 0) < stage.releases]
    if not waiting:
        return None
    stage, index = waiting[0], done.get(waiting[0].purpose, 0)
    if budget is None:
        return Step(stage, index, None)
    usable, left = budget * (1 - RESERVE), budget * (1 - 1e-9) - spent
    rho = usable * stage.share / stage.releases
    if stage.purpose == GRADIENTS and index > 0:
        return Step(stage, index, rho) if rho <= left else None
    planned = usable * sum(later.share * (1 - done.get(later.purpose, 0) / later.releases) for later in waiting)
    return Step(stage, index, rho * min(1, left / planned)) if left > budget * 1e-3 else None


def shares(plan: list[Stage]) -> dict[str, float]:
    return {stage.purpose: stage.share * (1 - RESERVE) for stage in plan} | {"reserve": RESERVE}
