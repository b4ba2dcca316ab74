"""One client's side of a run: what it answers to the messages that need its data."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from flwr.app import RecordDict

from fedsocial_client.contributions.base import Contributor
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.contributions.trial import require_exact_sums
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.data.public_lists import Public
from fedsocial_client.federation.admission import Admission, admit, without
from fedsocial_client.federation.keeping import Final, Keeper, is_delivered
from fedsocial_client.federation.others import Others
from fedsocial_client.federation.reader import ParameterReader, read_spec
from fedsocial_client.federation.timing import Timing
from fedsocial_client.privacy.guard import Guard
from fedsocial_client.privacy.refusals import RefusedError, reading
from fedsocial_client.privacy.respelt_users import require_ids_as_before
from fedsocial_client.privacy.statement import upgrade_advice
from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.privacy.clipping import Terms
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Done, Finish, Joined, Refusal, Request, Upload
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.store.run_folder import ANY, RunFolder
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.registry import task_for

log = logging.getLogger("fedsocial")


@dataclass
class Site:
    """A simulation's sites have no `folder` or `timing`, and are given their `task`, which they share."""

    guard: Guard
    client_data: ClientData
    shares_with_friends: bool = False
    folder: RunFolder | None = None
    task: Task | None = None
    timing: Timing | None = None
    expected: Public = field(default_factory=Public)
    as_is: bool = False
    reader: ParameterReader = field(default_factory=ParameterReader)

    def __post_init__(self) -> None:
        self.name = self.guard.keyring.name
        self.others = Others(self.guard.members.clients, self.name)
        self.keeper = Keeper(self.folder, self.name) if self.folder else None
        self.contributor: Contributor[Any] | None = None  # of the admitted users alone
        self.left_out: Names = as_names([])
        self.final: Final | None = None
        self.failure: Exception | None = None
        self._tried: set[tuple[str, int | None]] = set()
        if self.folder and self.keeper:
            self.folder.check(self._inputs)
            if self.folder.description.exists():
                # With the final model here, the run's model is code that the operator has allowed before.
                spec = self.folder.spec()
                self.task = task_for(spec) if is_delivered(self.folder) else self._permitted(spec)
                self.final = self.keeper.final(self.task)
        if self.task is None and not self.as_is:
            require_ids_as_before(self.client_data, self.guard.ledger)

    @property
    def outcome(self) -> Outcome | None:
        return self.final.outcome if self.final else None

    @property
    def delivered(self) -> bool:
        return self.final is not None and self.final.delivered

    def join(self, content: RecordDict) -> RecordDict:
        with reading("invitation"):
            text = messages.spec_text(content)
        if self.task is None or text != self.task.spec.text:
            spec = read_spec(text)
            if self.task is None or spec.text != self.task.spec.text:  # other spacing buys no new pass over the data
                self.task, self.contributor = self._permitted(spec), None
        if not self.delivered:
            self.enrol()
        ledger, run = self.guard.ledger, self.task.spec.run
        return Joined(
            name=self.name,
            roster=self.guard.members.fingerprint,
            colluders=self.guard.limits.colluders,
            attempt=ledger.runs[run].attempt if run in ledger.runs else 0,
            spent=sum(ledger.charged(run).values()),
            shares_with_friends=self.shares_with_friends and not self.delivered,
        ).pack()

    def train(self, content: RecordDict) -> RecordDict:
        with reading("request"):
            request = Request.unpack(content)
        task = self.task_of(request.spec)
        if self.delivered:
            raise RefusedError(Refusal.BUDGET, "The server asks for a release after the run's end.")
        if request.purpose == messages.PROBE:
            return Upload(attempt=request.attempt).carrying(self.guard.probe(task.spec, request))
        with reading("request"):
            shared = self.reader.read(task, content, request.purpose, request.parameters)
        contributor, timing = self.enrol(), self.timing_of(task)
        if self.folder:
            self._try_model(task, task.width_in(shared))

        def contributions() -> Iterator[Terms]:  # not begun unless the guard has charged for them
            yield from contributor.contributions(request.purpose, shared, request.round)

        hold = partial(timing.for_release, task, request.purpose, shared) if timing else nullcontext
        if self.keeper:
            self.keeper.keep_request(request, shared)
        release = self.guard.release(task.spec, request, task.layout(request.purpose, shared), contributions(), hold)
        if self.folder and (request.round < 1 or (request.round + 1) % (10 if request.round < 100 else 100) == 0):
            log.info("Sent the %s (round %d).", request.purpose, request.round + 1)
        return Upload(attempt=request.attempt).carrying(release)

    def take_interim(self, content: RecordDict) -> RecordDict:
        finish, shared = self.read_model(content)
        if self.keeper and not self.delivered:
            self.keeper.keep_stage(finish, shared)
        return Done().pack()

    def take_final(self, content: RecordDict) -> RecordDict:
        self.keep_final(*self.read_model(content), delivered=True)
        return Done().pack()

    def read_model(self, content: RecordDict) -> tuple[Finish, Arrays]:
        with reading("model"):
            finish = Finish.unpack(content)
            return finish, self.reader.read(self.task_of(finish.spec), content, None)

    def keep_final(self, finish: Finish, shared: Arrays, *, delivered: bool) -> None:
        """The run is over for this client, so its account is closed."""
        if self.delivered:
            return
        task = self.enrol().task
        self.guard.ledger.close(task.spec.run)
        outcome = replace(
            self.outcome or Outcome(shared), shared=shared, participation=finish.participation, left_out=self.left_out
        )
        with self._hold_as_for_joining(task):
            self.keep(Final(finish, outcome, delivered))

    def keep(self, final: Final) -> None:
        if self.keeper:
            self.keeper.keep_final(final)
        self.final = final

    def consider(self, spec: RunSpec) -> Admission:
        """Raise what joining this run would raise, say whom it would admit, and write nothing."""
        task = self._permitted(spec)
        self._try_model(task)
        return admit(spec, self.client_data, self.guard.ledger, limit=self.guard.limit, as_is=self.as_is, trial=True)

    def task_of(self, digest: str) -> Task:
        if self.task is None or digest != self.task.spec.digest:
            raise RefusedError(Refusal.NOT_JOINED, "The server asks about a run that this client hasn't joined.")
        return self.task

    def timing_of(self, task: Task) -> Timing | None:
        """Exact sums have no guarantee that the time of an answer could break."""
        return self.timing if task.settings.private else None

    def enrol(self) -> Contributor[Any]:
        """The first call for a run fixes its users in the ledger. In a later process, the first call recalls them."""
        if self.contributor is None:
            assert self.task is not None
            task, ledger = self.task, self.guard.ledger
            if self.folder and task.spec.run not in ledger.runs:
                self._try_model(task)
            with self._hold_as_for_joining(task):
                admission = admit(task.spec, self.client_data, ledger, limit=self.guard.limit, as_is=self.as_is)
                self.left_out, data = admission.left_out, without(self.client_data, admission.left_out)
                contributor = contributor_for(task.settings.task)(task, data, self.others)
                if self.folder and not self.folder.description.exists():
                    self._claim(self.folder, task.spec, admission)
            self.contributor = contributor
        return self.contributor

    def _try_model(self, task: Task, width: int | None = None) -> None:
        """Before joining, at each `width` that the server chooses later, and again in a later process, whose hardware
        may be another."""
        if task.settings.private and (task.spec.digest, width) not in self._tried:
            require_exact_sums(task, width)
            self._tried.add((task.spec.digest, width))

    def _permitted(self, spec: RunSpec) -> Task:
        """Nothing here depends on the users' rows. The model is built last, since that may import code."""
        self.guard.permit(spec)
        if difference := self.expected.difference_from(spec):
            raise RefusedError(Refusal.TASK, difference)
        if not contributor_for(spec.settings.task).suits(self.client_data):
            raise RefusedError(
                Refusal.TASK,
                f"The server's task is {spec.settings.task}, and this client's files lack its columns. Ratings need "
                "a rating column, which --columns can name; classification needs --features.",
            )
        if self.folder and self.folder.description.exists() and spec.text != (earlier := self.folder.spec()).text:
            differences = "; ".join(spec.differences(earlier)) or "the server has begun a new one"
            raise RefusedError(
                Refusal.OTHER_RUN,
                f"{self.folder.path} holds another run: {differences}. Nothing was changed. Choose another --out."
                + " To finish that run without its server, give --finish-now." * (not self.delivered),
            )
        account = self.guard.ledger.runs.get(spec.run)
        if account and not account.closed and account.spec != spec.digest:
            raise RefusedError(Refusal.OTHER_RUN, "The server has changed the settings of a run that this kit joined.")
        return task_for(spec)

    def _claim(self, folder: RunFolder, spec: RunSpec, admission: Admission) -> None:
        problem = None if self.as_is else admission.match.problem
        # Tables that have to be mended mustn't bind the folder.
        folder.claim(spec, self._inputs | (dict.fromkeys(self.client_data.fingerprints(), ANY) if problem else {}))
        log.info(" ".join(["Joined.", admission.describe(), *upgrade_advice(self.guard.ledger)]))
        if problem:
            log.warning(
                "%s This client goes on to the run's end, or the server would learn of it, and then stops.", problem
            )

    def _hold_as_for_joining(self, task: Task) -> AbstractContextManager[None]:
        timing = self.timing_of(task)
        return timing.for_joining(task) if timing else nullcontext()

    @cached_property
    def _inputs(self) -> dict[str, str]:
        return {"role": "client", "--kit": self.name, **self.client_data.fingerprints()}
