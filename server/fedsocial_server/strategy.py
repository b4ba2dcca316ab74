"""A Flower strategy that adds the clients' masked uploads, and learns nothing but their sum.

It is the server's side of the secure sum in docs/privacy.md, and knows nothing of what is summed.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedsocial_common.errors import FedsocialError
from fedsocial_common.kits.roster import some_names
from fedsocial_common.privacy.accounting import noise_for
from fedsocial_common.privacy.clipping import UNIT
from fedsocial_common.privacy.masks import Words
from fedsocial_common.privacy.noise import share_of
from fedsocial_common.privacy.release import is_possible
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Open, Opened, Refusal, Request, Upload
from fedsocial_common.run_spec import RunSpec
from fedsocial_server.attendance import Attendance
from fedsocial_server.groups import Group, Groups
from fedsocial_server.journal import Attempt, Journal, Voiding
from fedsocial_server.voids import Voids

log = logging.getLogger("fedsocial")

Aggregate = tuple[ArrayRecord | None, MetricRecord | None]


class TooFewClientsError(FedsocialError):
    pass


@dataclass
class SecureSum(Strategy):
    """A round's `config` has its `purpose`, its `size` in words, and its cost `rho` unless the sum is exact. It may
    have the `round` to tell the clients, and for a trial the `uploaders` and `keyholders` to choose among.

    Clients' sizes are private, so no upload is weighted. The aggregate is the record {"sum": [size]}, or whatever
    `update` makes of that and the round's arrays, with the metrics `clients` and `noise`. An attempt that was voided or
    lost gives (None, None), and an impossible sum gives no arrays and the metric `impossible`.
    """

    spec: RunSpec
    attendance: Attendance
    groups: Groups
    journal: Journal = field(default_factory=Journal)
    save: Callable[[], None] = lambda: None  # puts the journal on disk
    update: Callable[[ArrayRecord, ArrayRecord], ArrayRecord] = lambda arrays, total: total
    patience: float = 0  # seconds to wait for clients without whom the run can't go on, or would lose a release
    grace: float = 0  # seconds for a keyholder to dial again before an attempt is voided

    def __post_init__(self) -> None:
        self.voids = Voids(self.attendance, self.journal)
        self.last: Attempt | None = None  # the attempt that ended last
        self.seconds: dict[str, float] = {}  # that each client's last upload took
        self.exhausted: set[str] = set()  # clients that have refused for their budget
        self._arrays, self._asked_at = ArrayRecord(), 0.0

    def summary(self) -> None:
        log.info("A secure sum with the keyholders %s.", ", ".join(self.attendance.members.keyholders))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Step 1. The request is on disk before it is sent, so that a restart can have it voided."""
        group, record, journal = self._group(config), messages.record_of(arrays), self.journal
        journal.attempts += 1
        request = Request(
            run=self.spec.run,
            spec=self.spec.digest,
            attempt=journal.attempts,
            purpose=cast(str, config["purpose"]),
            round=cast(int, config.get("round", server_round)),
            parameters=messages.fingerprint(record),
            size=cast(int, config["size"]),
            noise=noise_for(rho=cast(float, config["rho"])) if "rho" in config else None,
            colluders=group.colluders,
            keyholders=tuple(group.keyholders),
            fewest=group.fewest,
        )
        digest = request.digest(self.attendance.members.fingerprint)
        journal.current = Attempt(request=request, digest=digest, asked=group.uploaders, trial="uploaders" in config)
        self.save()
        content, self._arrays, self._asked_at = request.pack(record), arrays, time.monotonic()
        return [self.attendance.address(name, content, messages.TRAIN) for name in group.uploaders]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        """Step 3: save the sum and S, check that all of K still answer, and have them open it."""
        attempt = self.journal.current
        assert attempt is not None
        words, summed = self._add(attempt, replies)
        missed, keyholders = set(attempt.asked) - summed, attempt.request.keyholders
        self.exhausted |= {name for name in missed if self.attendance.refusals.get(name) is Refusal.BUDGET}
        self.attendance.dismiss(missed - self.attendance.refusals.keys())
        absent: set[str] = set()
        if enough := len(summed) >= attempt.request.fewest:
            attempt.words, attempt.summed = words, sorted(summed)
            self.save()
            absent = self.attendance.roll_call(keyholders, self.grace)
        if not attempt.trial:
            self.groups.note(attempt.asked, keyholders, missed | absent)
        if missed | absent:
            level = logging.WARNING if self.grace else logging.DEBUG  # a simulation's drop-outs were asked for
            retry = "" if enough and not absent else "; trying again, at no cost"
            log.log(level, "No answer from %s%s.", some_names(sorted(missed | absent)), retry)
        return self._open(attempt) if enough and not absent else self._void(attempt)

    def resume(self) -> Aggregate:
        """End the attempt that a restart cut short. Keyholders may have opened it, so a void is the last resort."""
        attempt = self.journal.current
        assert attempt is not None
        if attempt.words is None or attempt.digest != attempt.request.digest(self.attendance.members.fingerprint):
            return self._void(attempt)
        if self.attendance.roll_call(attempt.request.keyholders, self._patience_for(attempt)):
            return self._void(attempt)
        return self._open(attempt)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """A score would be a release too. Each client measures its own accuracy, and keeps it."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def available(self) -> set[str]:
        """Those present who may be sent a request. Any void that they are owed is delivered first."""
        owed = self.voids.deliver()
        return self.attendance.joined.keys() - owed - self.journal.left_out.keys()

    def _group(self, config: ConfigRecord) -> Group:
        found: list[Group] = []
        trial, members = "uploaders" in config, self.attendance.members
        wanted = {name: set(cast(list[str], config[name])) for name in ("uploaders", "keyholders") if trial}

        def choose() -> list[Group]:
            here = self.available()
            if trial:
                group = self.groups.for_trial(here & wanted["uploaders"], here & wanted["keyholders"])
            else:
                group = self.groups.for_release(here - self.exhausted, here, exact="rho" not in config)
            found.extend([group] if group else [])
            return found

        if not self.attendance.wait_until(choose, self.grace if trial else self.patience, members.clients):
            raise TooFewClientsError
        return found[0]

    def _add(self, attempt: Attempt, replies: Iterable[Message]) -> tuple[Words, set[str]]:
        """Each upload is added as it comes."""
        request, awaited = attempt.request, set(attempt.asked)
        total = np.zeros(request.size, np.uint64)
        for name, content in self.attendance.answers(replies):
            words = _words_in(content, Upload, request)
            if words is None or len(words) != request.size or name not in awaited:
                log.warning("Rejected an upload from %s: it has the wrong shape or round, or came twice.", name)
            else:
                total += words
                awaited.remove(name)
                self.seconds[name] = time.monotonic() - self._asked_at
        return total, set(attempt.asked) - awaited

    def _open(self, attempt: Attempt) -> Aggregate:
        request = attempt.request
        assert attempt.words is not None
        total = attempt.words.copy()

        def subtract(name: str, content: RecordDict) -> bool:
            pads = _words_in(content, Opened, request)
            if pads is None or len(pads) not in (0, request.size):  # a simulation may skip the pads
                log.warning("Rejected an opening from %s: it has the wrong shape or round.", name)
                return False
            total[: len(pads)] -= pads
            return True

        asked = Open(request=request, summed=tuple(attempt.summed)).pack()
        if absent := self.attendance.insist(
            request.keyholders, messages.OPEN, asked, subtract, self._patience_for(attempt)
        ):
            if attempt.rho and not attempt.trial:
                self.journal.left_out |= dict.fromkeys(sorted(absent), "it didn't open a sum")
            return self._void(attempt)
        self._end(attempt, spent=attempt.rho)
        # More than was asked for, since each share allows for colluders and drop-outs, who add none.
        share = share_of(request.noise or 0, fewest=request.fewest, colluders=request.colluders)
        noise = share * math.sqrt(len(attempt.summed))
        if not is_possible(total, noise):
            return None, MetricRecord({"clients": len(attempt.summed), "impossible": 1})
        aggregate = self.update(self._arrays, ArrayRecord({"sum": Array(total.view(np.int64) / UNIT)}))
        return aggregate, MetricRecord({"clients": len(attempt.summed), "noise": noise})

    def _void(self, attempt: Attempt) -> Aggregate:
        """Step 4. If some keyholders have opened the attempt, the others' signatures may be too few, and it is lost."""
        request, lost = attempt.request, 0.0
        if request.purpose != messages.PROBE:
            attempt.words = None
            self.save()  # once one keyholder has voided, no restart may ask the others to open
            voiding = Voiding(request=request, digest=attempt.digest, owed=attempt.asked)
            if not self.voids.collect(voiding, self._patience_for(attempt)) and attempt.rho:
                log.warning("Attempt %d can be neither opened nor voided, so its cost is lost.", request.attempt)
                lost = attempt.rho
            self.journal.voiding.append(voiding)
            self.journal.voids += 1
        self._end(attempt, spent=lost)
        return None, None

    def _end(self, attempt: Attempt, *, spent: float) -> None:
        attempt.words, self.last, self.journal.current = None, attempt, None
        self.journal.spent += spent

    def _patience_for(self, attempt: Attempt) -> float:
        return self.patience if attempt.rho and not attempt.trial else self.grace


def _words_in(content: RecordDict, header: type[Upload | Opened], request: Request) -> Words | None:
    try:
        return messages.words_of(content) if header.unpack(content).attempt == request.attempt else None
    except (KeyError, ValueError):
        return None
