"""The ServerApp: follow the plan release by release, then hand every client the final model."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedsocial_common.errors import FedsocialError
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Finish
from fedsocial_common.settings.deployment import Pacing, Waiting
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.store.storage import Arrays
from fedsocial_common.summary import Summary, summarise
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.plan import GRADIENTS, Step, budget_of, shares
from fedsocial_server.attendance import Attendance
from fedsocial_server.checkpoints import Checkpoints, Progress
from fedsocial_server.relay import relay_between_friends
from fedsocial_server.strategy import SecureSum

log = logging.getLogger("fedsocial")

_PROGRESS_LINES = 10


@dataclass
class Federation:
    """One run, as the server sees it. Without a `folder` nothing is stored, as in a simulation."""

    task: Task
    clients: Collection[str]
    roster: str
    start: Arrays = field(default_factory=dict)  # shared parameters that an earlier run left
    folder: RunFolder | None = None
    pacing: Pacing = field(default_factory=Pacing)
    waiting: Waiting = field(default_factory=Waiting)
    smallest_group: int = 1

    def __post_init__(self) -> None:
        settings = self.task.settings
        self.budget = budget_of(settings) if settings.private else None
        self.quorum = max(self.pacing.quorum or len(self.clients) // 2 + 1, self.smallest_group)
        self._checkpoints = self.folder and Checkpoints(self.folder.path)
        resumed = self._checkpoints and self._checkpoints.latest()
        self.progress = resumed or Progress(self.task.initial() | self.start)

    def run(self, grid: Grid) -> None:
        attendance = Attendance(grid, self.task.spec, self.clients, self.roster, self.pacing.round_timeout)
        self._train(grid, attendance)
        self._deliver(attendance)
        if self.folder:
            storage.write_json(self.folder.summary, self.summary())

    def summary(self) -> Summary:
        settings, finish, plan = self.task.settings, self._finish(), self.task.plan(self.progress.shared)
        summary = summarise(
            settings, rounds=finish.rounds, plan=finish.plan, spent=self.progress.spent, delta=settings.delta
        )
        shortened = any(self.progress.done.get(stage.purpose, 0) < stage.releases for stage in plan)
        return summary | {"shortened": shortened, "history": self.progress.history}

    def _train(self, grid: Grid, attendance: Attendance) -> None:
        progress, patience = self.progress, self.waiting.patience
        if progress.done:
            log.info("Resuming after %d finished releases.", sum(progress.done.values()))
        if self._next_step() is None:
            return
        # Since this checkpoint, one attempt may have gone into a damaged one, and another may have been under way.
        progress.attempt += 2 * bool(progress.saves)
        self._save(both=True)
        first_wait = min(patience, self.pacing.round_timeout) if progress.done else patience
        began = time.monotonic()
        if len(attendance.wait_for(len(self.clients), first_wait)) < self.quorum:
            self._gather(attendance, patience - (time.monotonic() - began))
        strategy = SecureSum(self.task, attendance, progress, self.pacing.round_timeout)
        while self._next_step():
            group = self._gather(attendance, patience)
            if step := self._next_step():
                succeeded = strategy.attempt(grid, step, group)
                self._save()
                if succeeded:
                    self._report(step, group)
        if not progress.done.get(GRADIENTS):
            raise FedsocialError(
                "Rounds that had to be tried again used up the run's budget before its first gradient round. "
                "Mend the clients' faults, and start a new run within what their limits have left."
            )

    def _gather(self, attendance: Attendance, seconds: float) -> list[str]:
        group = attendance.wait_for(self.quorum, seconds)
        if len(group) < self.quorum:
            raise FedsocialError(
                f"Only {len(group)} of the {self.quorum} clients needed are here after {self.waiting.patience:.0f} s. "
                "The run is not finished. Its checkpoint is kept: start the other clients and give the same command."
            )
        # The clients' ledgers know of attempts that a checkpoint may have missed.
        answers = attendance.joined.values()
        self.progress.attempt = max(self.progress.attempt, *(answer.attempt for answer in answers))
        self.progress.spent = max(self.progress.spent, *(answer.spent for answer in answers))
        return group

    def _deliver(self, attendance: Attendance) -> None:
        progress, finish, final = self.progress, self._finish(), self.task.final(self.progress.shared)
        self._save(both=True)  # clients that have the final model don't come back to repeat a round
        if self.folder:
            storage.write_arrays(self.folder.shared, final, finish.model_dump())
        content, deadline = finish.pack(final), time.monotonic() + self.pacing.linger
        attendance.readmit_all()  # there is no round left to spoil
        relay_between_friends(
            attendance, [name for name in attendance.present() if name not in progress.delivered], content
        )
        told = False
        while absent := [name for name in self.clients if name not in progress.delivered]:
            if ready := [name for name in attendance.present() if name in absent]:
                progress.delivered += [
                    name for name, _ in attendance.ask(messages.FINISH, dict.fromkeys(ready, content))
                ]
                self._save()
                for name in set(ready) - set(progress.delivered):
                    attendance.fault(name)
            elif time.monotonic() > deadline:
                log.warning("%s didn't fetch the final model. Give this command again to offer it.", ", ".join(absent))
                return
            else:
                if not told:
                    log.info("Waiting up to %.0f s for %s to fetch the model.", self.pacing.linger, ", ".join(absent))
                told = True
                time.sleep(0.1)

    def _finish(self) -> Finish:
        return Finish(
            spec=self.task.spec.digest,
            groups={purpose: tuple(group) for purpose, group in self.progress.groups.items()},
            rounds=self.progress.done.get(GRADIENTS, 0),
            plan=shares(self.task.plan(self.progress.shared)),
        )

    def _next_step(self) -> Step | None:
        progress = self.progress
        return progress.next_step(self.task, budget=self.budget, spent=progress.spent)

    def _save(self, *, both: bool = False) -> None:
        if self._checkpoints:
            (self._checkpoints.save_both if both else self._checkpoints.save)(self.progress)

    def _report(self, step: Step, group: list[str]) -> None:
        stage, done = step.stage, step.index + 1
        if stage.purpose == GRADIENTS and done == 1:
            plan = ", ".join(f"{purpose} {share:.0%}" for purpose, share in self._finish().plan.items())
            parts = [self.task.describe(self.progress.shared), f"the budget goes to {plan}" if self.budget else ""]
            log.info("Plan: %s.", "; ".join(filter(None, [f"{stage.releases} gradient rounds", *parts])))
        if stage.purpose != GRADIENTS:
            if done == stage.releases:
                log.info("Summed the %s of %d clients.", stage.purpose, len(group))
        else:
            shown = done == stage.releases or done % max(stage.releases // _PROGRESS_LINES, 1) == 0
            log.log(
                logging.INFO if shown else logging.DEBUG,
                "Round %d of %d, with %d clients.",
                done,
                stage.releases,
                len(group),
            )


def server_app(run: Callable[[Grid, Context], None]) -> ServerApp:
    """`run` finds the federation, in this process or from Flower's run configuration, and runs it on the grid."""
    app = ServerApp()
    app.main()(run)
    return app
