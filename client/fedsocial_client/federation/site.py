"""One client's side of a run: what it answers to each message, and what it keeps."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flwr.app import RecordDict

from fedsocial_client.contributions.base import Contributor
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import Outcome, read_outcomes, write_outcomes
from fedsocial_client.federation.parcels import Parcels, slots_for
from fedsocial_client.privacy.guard import Guard, RefusedError, reading
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Done, Finish, Joined, Refusal, Request, Upload
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.registry import task_for

log = logging.getLogger("fedsocial")


def read_spec(text: str | bytes) -> RunSpec:
    with reading("description of the run"):
        return RunSpec.of(json.loads(text))


def read_task(text: str | bytes, admit: Callable[[RunSpec], None]) -> Task:
    """A spec is admitted before its model is built, since that may import code."""
    spec = read_spec(text)
    admit(spec)
    return task_for(spec)


@dataclass
class Site:
    """Without a `folder` nothing is stored, as in a simulation, whose clients also share one `task`."""

    guard: Guard
    roster: str
    client_data: ClientData
    shares_with_friends: bool = False
    folder: RunFolder | None = None
    task: Task | None = None

    def __post_init__(self) -> None:
        self.name = self.guard.keyring.name
        self.others = {name for name in self.guard.clients if name != self.name}
        self.contributor: Contributor[Any] | None = None
        self.finish: Finish | None = None
        self.outcome: Outcome | None = None
        self.delivered = False
        self.failure: Exception | None = None
        if self.folder is not None:
            self._inputs = {"role": "client", "--kit": self.name, **self.client_data.fingerprints()}
            self.folder.check(self._inputs)
            self._recall(self.folder)

    def join(self, content: RecordDict) -> RecordDict:
        with reading("invitation"):
            text = messages.spec_text(content)
        if self.contributor is None or text != self.contributor.task.spec.text:
            self._take_up(text)
        spec = self._joined().task.spec
        entry = self.guard.ledger.entry(spec.run)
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
            contributor = self._joined(request.spec)
            task = contributor.task
            task.check(shared, request.purpose)
        release = self.guard.release(
            task.spec,
            request,
            lambda: messages.digest(request, shared),
            task.layout(request.purpose, shared),
            contributor.contributions(request.purpose, shared, request.round),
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
        (parcels, outcome), contributor = self._parcels(), self._joined()
        inbox, vectors = _inbox(content), contributor.friend_vectors(outcome.shared)
        return messages.Parcels().pack(parcels.offer_vectors(inbox, contributor.users, vectors))

    def take_vectors(self, content: RecordDict) -> RecordDict:
        parcels, outcome = self._parcels()
        width = self._joined().friend_vectors(outcome.shared).shape[1]
        self.outcome = replace(outcome, remote_friends=parcels.take_vectors(_inbox(content), width))
        self._keep(delivered=False)
        return messages.Parcels().pack()

    def consider(self, spec: RunSpec) -> None:
        """Raise what joining this run would raise, and write nothing."""
        self.guard.admit(spec)
        self._contributor_for(task_for(spec))
        self._require_own_folder(spec)

    def _take_up(self, text: str) -> None:
        # Once the final model is here, this run spends no more, whatever later runs have left of the budget.
        admit = self.guard.permit if self.delivered else self.guard.admit
        if self.task is not None and text == self.task.spec.text:
            admit(self.task.spec)
            task = self.task
        else:
            task = read_task(text, admit)
        self._require_own_folder(task.spec)
        contributor = self._contributor_for(task)
        if self.folder is not None:
            self.folder.claim(task.spec, self._inputs)
        self.contributor = contributor

    def _require_own_folder(self, spec: RunSpec) -> None:
        if self.folder is None or not self.folder.description.exists():
            return
        earlier = self.folder.spec()
        if spec.text != earlier.text:
            differences = "; ".join(spec.differences(earlier)) or "the server has begun a new one"
            raise RefusedError(
                Refusal.OTHER_RUN,
                f"{self.folder.path} holds another run: {differences}. Nothing was changed. Choose another --out.",
            )

    def _contributor_for(self, task: Task) -> Contributor[Any]:
        kind = contributor_for(task.settings.task)
        if not kind.suits(self.client_data):
            raise RefusedError(
                Refusal.TASK,
                f"The server's task is {task.settings.task}, and this client's files lack its columns. Ratings need "
                "a rating column, which --columns can name; classification needs --features.",
            )
        return kind(task, self.client_data, self.others)

    def _recall(self, folder: RunFolder) -> None:
        if folder.shared.exists():
            outcomes, fields = read_outcomes(folder.shared)
            self.outcome, self.delivered = outcomes[self.name], fields.pop("delivered")
            fields["spec"] = fields.pop("charter", None) or fields["spec"]  # its name in format 1
            self.finish = Finish.model_validate(fields)
        if folder.description.exists():
            self._take_up(folder.spec().text)

    def _joined(self, spec: str | None = None) -> Contributor[Any]:
        if self.contributor is None or spec not in (None, self.contributor.task.spec.digest):
            raise RefusedError(Refusal.NOT_JOINED, "The server asks about a run that this client hasn't joined.")
        return self.contributor

    def _note_final(self, content: RecordDict) -> None:
        with reading("final model"):
            finish, shared = Finish.unpack(content), messages.arrays_of(content)
            contributor = self._joined(finish.spec)
            contributor.task.check(shared, None)
            if not all(np.isfinite(array).all() for array in shared.values()):
                raise ValueError("a parameter isn't finite")
        participation = {purpose: float(self.name in group) for purpose, group in finish.groups.items()}
        self.finish = finish
        self.outcome = replace(self.outcome or Outcome(shared), shared=shared, participation=participation)

    def _keep(self, *, delivered: bool) -> None:
        if self.folder is not None and self.outcome is not None and self.finish is not None:
            fields = self.finish.model_dump() | {"delivered": delivered}
            write_outcomes(self.folder.shared, {self.name: self.outcome}, fields)
        self.delivered = delivered

    def _parcels(self) -> tuple[Parcels, Outcome]:
        if not self.shares_with_friends or self.outcome is None:
            raise RefusedError(Refusal.MODE, "The server asks for friends' vectors without --share-with-friends here.")
        slots, run = slots_for(self.outcome.shared, len(self.guard.clients)), self._joined().task.spec.digest
        return Parcels(self.guard.keyring, sorted(self.others), run, self.client_data.links, slots), self.outcome


def _inbox(content: RecordDict) -> Arrays:
    with reading("bundle of parcels"):
        return messages.arrays_of(content)


def _rounds_a_line(rounds: int) -> int:
    return 10 if rounds < 100 else 100
