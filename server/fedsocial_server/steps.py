"""Makes the plan's steps. A costly step takes several releases, whose mean the task is handed as one sum."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

from flwr.app import ConfigRecord

from fedsocial_common.privacy.release import Total
from fedsocial_common.protocol import messages
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.plan import GRADIENTS, RESERVE, Step
from fedsocial_common.tasks.state import NotFiniteError
from fedsocial_server.checkpoints import Progress, Tally
from fedsocial_server.releases import Releases, Sum
from fedsocial_server.status import Status

log = logging.getLogger("fedsocial")

_PROGRESS_LINES, _HISTORY_POINTS = 10, 200


@dataclass
class Steps:
    task: Task
    progress: Progress
    releases: Releases
    status: Status

    def next(self) -> Step | None:
        """None once the plan is done, or lost releases have left too little of the budget for another step."""
        progress, allowance = self.progress, self.releases.allowance
        budget = allowance.budget if self.task.settings.private else None
        step = progress.next_step(self.task, budget=budget, spent=progress.journal.spent - progress.mean_rho)
        affordable = step and (step.rho is None or progress.mean is not None or allowance.next_release(step.rho))
        return step if affordable else None

    def make(self) -> Iterator[bool]:
        """After each step, yields whether it was the last of its stage."""
        step = self.next()
        resumed = self.releases.resume()
        if resumed is not None and step is not None:
            self._take(step, resumed)
        while step := self.next():
            if self._make(step):
                yield step.index + 1 == step.stage.releases

    def _make(self, step: Step) -> bool:
        """Try for one more release if the step needs it. Gives whether the step is then done."""
        progress, releases, purpose = self.progress, self.releases, step.stage.purpose
        layout, arrays = (
            self.task.layout(purpose, progress.shared),
            messages.record_of(progress.inputs(self.task, step)),
        )
        config = ConfigRecord({"purpose": purpose, "round": step.index, "size": layout.size})
        if rho := self._next_release(step):
            config["rho"] = rho
        if rho or progress.mean is None:
            if (found := releases.attempt(arrays, config)) is None:
                return False
            self._take(step, found)
        if self._next_release(step):
            return False
        assert progress.mean is not None
        total = Total.laid_out(progress.mean, layout, progress.mean_noise)
        rho, progress.mean, progress.mean_rho, progress.mean_noise = progress.mean_rho, None, 0.0, 0.0
        try:
            loss = progress.apply(self.task, step, total)
        except NotFiniteError as error:
            log.warning("%s", error)
            progress.tallies[purpose].rho -= rho
            releases.blame(arrays, config)
            return False
        releases.applied()
        self._report(step, loss)
        return True

    def _next_release(self, step: Step) -> float | None:
        return step.rho and self.releases.allowance.next_release(step.rho - self.progress.mean_rho)

    def _take(self, step: Step, found: Sum) -> None:
        """Into the mean, weighted by its ρ, which is in proportion to its precision."""
        progress = self.progress
        progress.tallies.setdefault(step.stage.purpose, Tally()).add(found.summed, found.rho)
        if progress.mean is None:
            progress.mean, progress.mean_noise = found.values, found.noise
        else:
            weight = found.rho / (progress.mean_rho + found.rho)
            progress.mean = (1 - weight) * progress.mean + weight * found.values
            progress.mean_noise = math.hypot((1 - weight) * progress.mean_noise, weight * found.noise)
        progress.mean_rho += found.rho

    def _report(self, step: Step, loss: float | None) -> None:
        progress, stage, done, last = self.progress, step.stage, step.index + 1, self.releases.strategy.last
        summed = last.summed if last else []
        remarks = self.status.remarks(summed)
        if stage.purpose != GRADIENTS:
            if done == stage.releases:
                log.info("Summed the %s of %d clients.%s", stage.purpose, len(summed), remarks)
            return
        if done == 1:
            shares = [f"{each.purpose} {each.share * (1 - RESERVE):.0%}" for each in progress.plan(self.task)]
            budget = f"the budget goes to {', '.join(shares)}, reserve {RESERVE:.0%}" if step.rho else ""
            parts = f"{stage.releases} gradient rounds", self.task.describe(progress.shared), budget
            log.info("Plan: %s.", "; ".join(filter(None, parts)))
        if step.index % math.ceil(stage.releases / _HISTORY_POINTS) == 0:
            progress.history.append(
                {"round": done, "clients": len(summed), "rho": progress.journal.spent, "loss": loss}
            )
        shown = done == stage.releases or done % max(stage.releases // _PROGRESS_LINES, 1) == 0
        level = logging.INFO if shown else logging.DEBUG
        log.log(level, "Round %d of %d, with %d clients.%s", done, stage.releases, len(summed), remarks)
