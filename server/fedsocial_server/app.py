"""The ServerApp: follow the plan step by step, then hand every client the final model."""

import logging
import statistics
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, field

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedsocial_common.errors import FedsocialError
from fedsocial_common.kits.roster import some_names
from fedsocial_common.privacy.members import Members
from fedsocial_common.settings.deployment import Pacing, Turnout, Waiting
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.store.storage import Arrays
from fedsocial_common.summary import Summary, summarise
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.plan import GRADIENTS, Allowance, shares_spent
from fedsocial_common.tasks.state import NotFiniteError
from fedsocial_server.attendance import Attendance
from fedsocial_server.checkpoints import Checkpoints, Progress
from fedsocial_server.delivery import Delivery
from fedsocial_server.groups import Groups
from fedsocial_server.migration import take_over
from fedsocial_server.releases import Releases
from fedsocial_server.status import Status
from fedsocial_server.steps import Steps
from fedsocial_server.strategy import SecureSum, TooFewClientsError

log = logging.getLogger("fedsocial")

_GRACE_SECONDS = 5.0  # for a keyholder whose connection was cut. A client dials again within two


@dataclass
class Federation:
    """One run, as the server sees it. A simulation has no `folder`, and has its `members` made up."""

    task: Task
    clients: Collection[str]
    roster: str
    start: Arrays = field(default_factory=dict)  # shared parameters that an earlier run left
    _: KW_ONLY
    turnout: Turnout = field(default_factory=Turnout)
    members: Members | None = None
    folder: RunFolder | None = None
    pacing: Pacing = field(default_factory=Pacing)
    waiting: Waiting = field(default_factory=Waiting)

    def __post_init__(self) -> None:
        self.allowance = Allowance.of(self.task.settings)
        self._checkpoints = self.folder and Checkpoints(self.folder.path)
        resumed = self._checkpoints and self._checkpoints.latest()
        finished = storage.read_arrays(self.folder.shared)[0] if self.folder and self.folder.shared.exists() else {}
        self.progress = resumed or Progress({} if finished else self.task.initial() | self.start)
        self._trained = bool(resumed or finished) and take_over(self.task, self.progress, finished)
        if not storage.all_finite(self.progress.shared):
            raise NotFiniteError(
                "The parameters to start from hold NaN, from a spoilt run. Start a new run without them."
            )

    def run(self, grid: Grid) -> None:
        strategy, progress = self._strategy(grid), self.progress
        status = Status(self.folder.path if self.folder else None, self.task, progress, strategy)
        strategy.attendance.on_wait = status.write
        status.write()
        try:
            if not self._trained:
                self._train(grid, strategy, status)
        except TooFewClientsError:
            raise self._too_few(strategy) from None
        finally:
            status.write(now=True)
        if not self._trained:
            self._save()
        final, self._trained = self.task.final(progress.shared), True
        if self.folder and not self.folder.shared.exists():
            storage.write_arrays(self.folder.shared, final, {})
        Delivery(strategy, progress, final).final(self.pacing.linger, self._save)
        status.write(now=True)
        if self.folder and not self.folder.summary.exists():
            storage.write_json(self.folder.summary, self.summary())

    def summary(self) -> Summary:
        if self.folder and self.folder.summary.exists():
            return storage.read_json(self.folder.summary)
        settings, progress, journal = self.task.settings, self.progress, self.progress.journal
        bought = {purpose: tally.rho for purpose, tally in progress.tallies.items()}
        plan = shares_spent(bought, spent=journal.spent, budget=self.allowance.budget) if settings.private else {}
        rounds = progress.done.get(GRADIENTS, 0)
        return summarise(settings, rounds=rounds, plan=plan, spent=journal.spent, delta=settings.delta) | {
            "shortened": progress.next_step(self.task) is not None,
            "voids": journal.voids,
            "clients_left_out": journal.left_out,
            "history": progress.history,
        }

    def _strategy(self, grid: Grid) -> SecureSum:
        members, pacing = self.members or Members.for_simulation(self.clients, self.roster), self.pacing
        attendance = Attendance(grid, self.task.spec.text, members, pacing.round_timeout)
        # A simulated client never stays away, so there is nobody to wait for.
        quorum = (pacing.quorum or len(self.clients) // 2 + 1) if self.folder else 1
        grace = min(_GRACE_SECONDS, pacing.round_timeout) if self.folder else 0
        groups = Groups(attendance, quorum, self.turnout.sample, self.task.settings.seed, not self.folder)
        journal, patience = self.progress.journal, self.waiting.patience
        return SecureSum(self.task.spec, attendance, groups, journal, self._save, patience=patience, grace=grace)

    def _train(self, grid: Grid, strategy: SecureSum, status: Status) -> None:
        progress, attendance, patience = self.progress, strategy.attendance, self.waiting.patience
        if progress.done:
            log.info("Resuming after %d finished steps.", sum(progress.done.values()))
        self._save()  # both copies, before anything is done that only the newer one knows of
        first_wait = min(patience, self.pacing.round_timeout) if progress.journal.attempts else patience
        attendance.wait_until(lambda: len(attendance.joined) == len(self.clients), first_wait, self.clients)
        if len(attendance.joined) < strategy.groups.quorum:
            enough = attendance.wait_until(
                lambda: len(attendance.joined) >= strategy.groups.quorum, patience - first_wait, self.clients
            )
            if not enough:
                raise TooFewClientsError
        self._catch_up(attendance)
        steps = Steps(self.task, progress, Releases(strategy, grid, self.allowance), status)
        for stage_is_over in steps.make():
            if stage_is_over and self.folder and steps.next() is not None:
                self._save()
                Delivery(strategy, progress, self.task.final(progress.shared)).interim()
            status.write()
        if progress.next_step(self.task) and not progress.done.get(GRADIENTS):
            self._save()
            raise FedsocialError(
                "Lost releases have used up the run's budget before its first gradient round. Mend the cause, and "
                "start a new run for the users who have budget left."
            )

    def _catch_up(self, attendance: Attendance) -> None:
        """The clients' ledgers know of attempts that lost checkpoints held. No one client is believed."""
        journal, answers = self.progress.journal, attendance.joined.values()
        attempts = statistics.median_low(answer.attempt for answer in answers)
        if attempts > journal.attempts:
            journal.attempts = attempts
            journal.spent = max(journal.spent, statistics.median_low(answer.spent for answer in answers))

    def _too_few(self, strategy: SecureSum) -> FedsocialError:
        journal, members = self.progress.journal, strategy.attendance.members
        here = strategy.attendance.joined.keys() - journal.left_out.keys() - strategy.exhausted
        least = members.least_uploads(exact=not self.task.settings.private, colluders=1)
        if len(here) < (needed := max(strategy.groups.quorum, least)):
            cause = f"Only {len(here)} of the {needed} clients needed can take part"
        elif absent := [name for name in members.keyholders if name not in here]:
            cause = f"Too many keyholders are missing ({some_names(absent)})"
        else:
            cause = "No attempt at a release has had enough uploads"
        pardoned = f" Left out so far, and tried again then: {some_names(list(journal.left_out))}." * bool(
            journal.left_out
        )
        journal.left_out.clear()
        self._save()
        return FedsocialError(
            f"{cause} after {self.waiting.patience:.0f} s. The run is not finished. Its checkpoint is kept: start the "
            f"other clients and give the same command.{pardoned}"
        )

    def _save(self) -> None:
        if self._checkpoints:
            self._checkpoints.save(self.progress)


def server_app(run: Callable[[Grid, Context], None]) -> ServerApp:
    """`run` finds the federation, in this process or from Flower's run configuration, and runs it on the grid."""
    app = ServerApp()
    app.main()(run)
    return app
