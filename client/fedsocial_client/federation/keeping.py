"""What a client keeps in its run folder: the final shared parameters and, until they come, the last that it saw."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedsocial_client.data.outcome import Outcome, read_outcomes, write_outcomes
from fedsocial_client.inference.refitting import migrated
from fedsocial_common.errors import FedsocialError
from fedsocial_common.protocol.messages import Finish, Request
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.items import FINAL
from fedsocial_common.tasks.plan import GRADIENTS


@dataclass(frozen=True)
class Final:
    """Until it is `delivered`, the vectors of friends elsewhere may still come."""

    finish: Finish
    outcome: Outcome
    delivered: bool


def is_delivered(folder: RunFolder) -> bool:
    return folder.shared.exists() and bool(storage.read_arrays(folder.shared)[1].get("delivered"))


@dataclass(frozen=True)
class Keeper:
    folder: RunFolder
    client: str

    @property
    def _stage_file(self) -> Path:
        return self.folder.path / "last-stage.safetensors"

    @property
    def _request_file(self) -> Path:
        return self.folder.path / "last-request.safetensors"

    def keep_final(self, final: Final) -> None:
        fields = final.finish.model_dump() | {"delivered": final.delivered}
        write_outcomes(self.folder.shared, {self.client: final.outcome}, fields)
        for file in self._request_file, self._stage_file:
            file.unlink(missing_ok=True)

    def final(self, task: Task) -> Final | None:
        if not self.folder.shared.exists():
            return None
        outcomes, fields = read_outcomes(self.folder.shared)
        if not storage.all_finite(outcomes[self.client].shared):
            raise FedsocialError(f"{self.folder.shared} holds NaN, from a spoilt run. Choose another --out.")
        outcome = migrated(task, outcomes)[self.client]
        # Format 1 names neither this client's participation nor what its charges bought.
        known = {"spec": "", "participation": dict(outcome.participation), "bought": {}}
        finish = Finish(**known | {name: fields[name] for name in Finish.model_fields if name in fields})
        return Final(finish, outcome, fields["delivered"])

    def keep_stage(self, finish: Finish, shared: Arrays) -> None:
        self._request_file.unlink(missing_ok=True)
        storage.write_arrays(self._stage_file, shared, finish.model_dump())

    def keep_request(self, request: Request, shared: Arrays) -> None:
        storage.write_arrays(self._request_file, shared, {"purpose": request.purpose, "round": request.round})

    def last_seen(self, task: Task) -> tuple[Finish, Arrays]:
        """Those of the last stage's end, with the ones that a later request has brought."""
        finish, shared = Finish(spec=task.spec.digest, rounds=0, participation={}, bought={}), task.initial()
        if self._stage_file.exists():
            shared, fields = storage.read_arrays(self._stage_file)
            finish = Finish(**fields)
        if self._request_file.exists():
            later, asked = storage.read_arrays(self._request_file)
            with suppress(ValueError):
                shared = _overlaid(task, shared, later, asked["purpose"])
                rounds = asked["round"] if asked["purpose"] == GRADIENTS else finish.rounds
                participation = ({asked["purpose"]: 1.0} if asked["round"] else {}) | finish.participation
                finish = finish.model_copy(update={"rounds": rounds, "participation": participation})
        return finish, shared


def _overlaid(task: Task, stage: Arrays, request: Arrays, purpose: str) -> Arrays:
    """A client that has missed a stage's end has tables for another list or width. Raises ValueError if none fit."""
    shared = stage | request
    if "vectors" in request and purpose != FINAL:  # until then, they are the ones that have seen no held-out row
        shared["fit_vectors"] = shared["vectors"]
    for name in stage.keys() - request.keys():
        if shared[name].shape != (shape := task.shape(name, shared)):
            shared[name] = np.zeros(shape, shared[name].dtype)
    task.check(shared, None)
    return shared
