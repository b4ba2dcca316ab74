"""FedAvg over masked integers: the server adds the uploads, and sees nothing but their sum."""

import logging
import math
from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fedsocial_common.privacy.accounting import noise_for
from fedsocial_common.privacy.clipping import Layout
from fedsocial_common.privacy.masks import Words
from fedsocial_common.privacy.noise import share_of
from fedsocial_common.privacy.release import Total
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Request, Upload
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.plan import GRADIENTS, Step
from fedsocial_server.attendance import Attendance
from fedsocial_server.checkpoints import Progress

log = logging.getLogger("fedsocial")

_HISTORY_POINTS = 200


class SecureSum(FedAvg):
    """Clients' sizes are private, so no upload is weighted: the sum is over users, and the task scales it."""

    def __init__(self, task: Task, attendance: Attendance, progress: Progress, timeout: float) -> None:
        super().__init__()
        self._task, self._attendance, self._progress, self._timeout = task, attendance, progress, timeout

    def attempt(self, grid: Grid, step: Step, group: list[str]) -> bool:
        """Try for one release of the group. It is charged whether or not it succeeds."""
        progress, purpose = self._progress, step.stage.purpose
        progress.attempt += 1
        progress.spent += step.rho or 0
        self._step = step
        self._request = Request(
            spec=self._task.spec.digest,
            attempt=progress.attempt,
            purpose=purpose,
            round=step.index,
            group=tuple(group),
            colluders=max(self._attendance.joined[name].colluders for name in group),
            noise=None if step.rho is None else noise_for(rho=step.rho),
        )
        content = self._request.pack(progress.inputs(self._task, step))
        sent = self.configure_train(step.index, content.array_records["arrays"], content.config_records["config"], grid)
        _, metrics = self.aggregate_train(step.index, grid.send_and_receive(sent, timeout=self._timeout))
        return metrics is not None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        return [self._attendance.address(name, content, messages.TRAIN) for name in self._request.group]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Without one client's upload the masks don't cancel, so the sum is dropped and the model is untouched."""
        group = self._request.group
        layout = self._task.layout(self._request.purpose, self._progress.shared)
        words, missing = np.zeros(layout.size, np.uint64), set(group)
        for name, content in self._attendance.answers(replies):
            upload = self._words(content, layout)
            if upload is None or name not in missing:
                log.warning("Rejected an upload from %s: it has the wrong shape or round, or came twice.", name)
            else:
                words += upload
                missing.remove(name)
        if missing:
            log.warning("No upload from %s; trying the round again.", ", ".join(sorted(missing)))
            for name in missing:
                self._attendance.fault(name)
            return None, None
        self._attendance.forgive(group)
        self._absorb(Total.of(words, layout, self._noise()))
        return None, MetricRecord({"clients": len(group)})

    def _words(self, content: RecordDict, layout: Layout) -> Words | None:
        try:
            attempt, words = Upload.unpack(content).attempt, messages.arrays_of(content)["words"]
        except (KeyError, ValueError):
            return None
        expected = (self._request.attempt, np.dtype(np.uint64), (layout.size,))
        return words if (attempt, words.dtype, words.shape) == expected else None

    def _noise(self) -> float:
        """More than was asked for, since each client allows for colluders who add none."""
        request, size = self._request, len(self._request.group)
        return math.hypot(*[share_of(request.noise or 0, group=size, colluders=request.colluders)] * size)

    def _absorb(self, total: Total) -> None:
        progress, step = self._progress, self._step
        loss = progress.apply(self._task, step, total)
        progress.groups[step.stage.purpose] = list(self._request.group)
        if step.stage.purpose == GRADIENTS and step.index % math.ceil(step.stage.releases / _HISTORY_POINTS) == 0:
            point = {"round": step.index + 1, "clients": len(self._request.group), "rho": progress.spent}
            progress.history.append(point | {"loss": loss})
