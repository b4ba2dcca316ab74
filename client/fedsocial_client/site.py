"""One client's side of a run: what it answers to each message, and what it keeps."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flwr.app import RecordDict

from fedsocial_client.guard import Guard, RefusedError, reading
from fedsocial_client.holdings import Holdings
from fedsocial_client.learners.base import Learner, Outcome
from fedsocial_client.learners.registry import learner_for
from fedsocial_client.outcomes import read_outcomes, write_outcomes
from fedsocial_client.parcels import Parcels, slots_for
from fedsocial_common import messages
from fedsocial_common.charter import Charter
from fedsocial_common.messages import Done, Finish, Joined, Refusal, Request, Upload
from fedsocial_common.run_folder import RunFolder
from fedsocial_common.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.registry import task_for

log = logging.getLogger("fedsocial")


def read_charter(text: str | bytes) -> Charter:
    with reading("charter"):
        return Charter.of(json.loads(text))


def read_task(text: str | bytes, admit: Callable[[Charter], None]) -> Task:
    """A charter is admitted before its model is built, since that may import code."""
    charter = read_charter(text)
    admit(charter)
    return task_for(charter)


@dataclass
class Site:
    """Without a `folder` nothing is stored, as in a simulation, whose clients also share one `task`."""

    guard: Guard
    roster: str
    holdings: Holdings
    shares_with_friends: bool = False
    folder: RunFolder | None = None
    task: Task | None = None

    def __post_init__(self) -> None:
        self.name = self.guard.keyring.name
        self.others = {name for name in self.guard.clients if name != self.name}
        self.learner: Learner[Any] | None = None
        self.finish: Finish | None = None
        self.outcome: Outcome | None = None
        self.delivered = False
        self.failure: Exception | None = None
        if self.folder is not None:
            self._inputs = {"role": "client", "--kit": self.name, **self.holdings.fingerprints()}
            self.folder.check(self._inputs)
            self._recall(self.folder)

    def join(self, content: RecordDict) -> RecordDict:
        with reading("invitation"):
            text = messages.charter_text(content)
        if self.learner is None or text != self.learner.task.charter.text:
            self._take_up(text)
        charter = self._joined().task.charter
        entry = self.guard.ledger.entry(charter.run)
        return Joined(
            name=self.name,
            roster=self.roster,
            colluders=self.guard.limits.colluders,
            attempt=entry.attempt,
            spent=entry.spent,
            shares_with_friends=self.shares_with_friends,
        ).pack()

    def train(self, content: RecordDict) -> RecordDict:
        with reading("request"):
            request, shared = Request.unpack(content), messages.arrays_of(content)
            learner = self._joined(request.charter)
            task = learner.task
            task.check(shared, request.purpose)
        release = self.guard.release(
            task.charter,
            request,
            lambda: messages.digest(request, shared),
            task.layout(request.purpose, shared),
            learner.contributions(request.purpose, shared, request.round),
        )
        if self.folder is not None and (request.round < 1 or (request.round + 1) % _rounds_a_line(request.round) == 0):
            log.info("Sent the %s (round %d).", request.purpose, request.round + 1)
        return Upload(attempt=request.attempt).carrying(release)

    def take_final(self, content: RecordDict) -> RecordDict:
        self._note_final(content)
        self._keep(delivered=True)
        return Done().pack()

    def offer_links(self, content: RecordDict) -> RecordDict:
        self._note_final(content)
        self._keep(delivered=False)
        return messages.Parcels().pack(self._parcels()[0].offer_links())

    def offer_vectors(self, content: RecordDict) -> RecordDict:
        (parcels, outcome), learner = self._parcels(), self._joined()
        inbox, vectors = _inbox(content), learner.own_vectors(outcome.shared)
        return messages.Parcels().pack(parcels.offer_vectors(inbox, learner.users, vectors))

    def take_vectors(self, content: RecordDict) -> RecordDict:
        parcels, outcome = self._parcels()
        width = self._joined().own_vectors(outcome.shared).shape[1]
        self.outcome = replace(outcome, visitors=parcels.take_vectors(_inbox(content), width))
        self._keep(delivered=False)
        return messages.Parcels().pack()

    def consider(self, charter: Charter) -> None:
        """Raise what joining this run would raise, and write nothing."""
        self.guard.admit(charter)
        self._learner_for(task_for(charter))
        self._require_own_folder(charter)

    def _take_up(self, text: str) -> None:
        # Once the final model is here, this run spends no more, whatever later runs have left of the budget.
        admit = self.guard.permit if self.delivered else self.guard.admit
        if self.task is not None and text == self.task.charter.text:
            admit(self.task.charter)
            task = self.task
        else:
            task = read_task(text, admit)
        self._require_own_folder(task.charter)
        learner = self._learner_for(task)
        if self.folder is not None:
            self.folder.claim(task.charter, self._inputs)
        self.learner = learner

    def _require_own_folder(self, charter: Charter) -> None:
        if self.folder is None or not self.folder.description.exists():
            return
        earlier = self.folder.charter()
        if charter.text != earlier.text:
            differences = "; ".join(charter.differences(earlier)) or "the server has begun a new one"
            raise RefusedError(
                Refusal.OTHER_RUN,
                f"{self.folder.path} holds another run: {differences}. Nothing was changed. Choose another --out.",
            )

    def _learner_for(self, task: Task) -> Learner[Any]:
        kind = learner_for(task.settings.task)
        if not kind.suits(self.holdings):
            raise RefusedError(
                Refusal.TASK,
                f"The server's task is {task.settings.task}, and this client's files lack its columns. Ratings need "
                "a rating column, which --columns can name; classification needs --features.",
            )
        return kind(task, self.holdings, self.others)

    def _recall(self, folder: RunFolder) -> None:
        if folder.shared.exists():
            outcomes, fields = read_outcomes(folder.shared)
            self.outcome, self.delivered = outcomes[self.name], fields.pop("delivered")
            self.finish = Finish.model_validate(fields)
        if folder.description.exists():
            self._take_up(folder.charter().text)

    def _joined(self, charter: str | None = None) -> Learner[Any]:
        if self.learner is None or charter not in (None, self.learner.task.charter.digest):
            raise RefusedError(Refusal.NOT_JOINED, "The server asks about a run that this client hasn't joined.")
        return self.learner

    def _note_final(self, content: RecordDict) -> None:
        with reading("final model"):
            finish, shared = Finish.unpack(content), messages.arrays_of(content)
            learner = self._joined(finish.charter)
            learner.task.check(shared, None)
            if not all(np.isfinite(array).all() for array in shared.values()):
                raise ValueError("a parameter isn't finite")
        own = learner.own_part(shared, [purpose for purpose, group in finish.groups.items() if self.name in group])
        self.finish = finish
        self.outcome = replace(self.outcome, shared=shared, own=own) if self.outcome else Outcome(shared, own)

    def _keep(self, *, delivered: bool) -> None:
        if self.folder is not None and self.outcome is not None and self.finish is not None:
            fields = self.finish.model_dump() | {"delivered": delivered}
            write_outcomes(self.folder.shared, {self.name: self.outcome}, fields)
        self.delivered = delivered

    def _parcels(self) -> tuple[Parcels, Outcome]:
        if not self.shares_with_friends or self.outcome is None:
            raise RefusedError(Refusal.MODE, "The server asks for friends' vectors without --share-with-friends here.")
        slots, run = slots_for(self.outcome.shared, len(self.guard.clients)), self._joined().task.charter.digest
        return Parcels(self.guard.keyring, sorted(self.others), run, self.holdings.links, slots), self.outcome


def _inbox(content: RecordDict) -> Arrays:
    with reading("bundle of parcels"):
        return messages.arrays_of(content)


def _rounds_a_line(rounds: int) -> int:
    return 10 if rounds < 100 else 100
