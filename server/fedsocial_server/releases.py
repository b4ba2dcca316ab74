"""Gets a sound sum out of the strategy: it probes new clients, tries again after a void, and finds who spoils a sum."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import Grid
from numpy.typing import NDArray

from fedsocial_common.errors import FedsocialError
from fedsocial_common.kits.roster import some_names
from fedsocial_common.protocol import messages
from fedsocial_common.tasks.plan import Allowance
from fedsocial_server.blame import Trial, culprits
from fedsocial_server.strategy import Aggregate, SecureSum, TooFewClientsError

log = logging.getLogger("fedsocial")

_TRIES = 3  # of a trial that drop-outs cut short, and of probes for the clients that missed one
_SEARCHES = 6  # for who spoilt one sum
_MOST_UNEXPLAINED = 3  # spoilt sums in a row for which nobody is found
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 10.0
_PROBE = ConfigRecord({"purpose": messages.PROBE, "size": messages.PROBE_WORDS})


@dataclass(frozen=True)
class Sum:
    values: NDArray[np.float64]
    noise: float
    rho: float
    summed: list[str]


@dataclass
class Releases:
    strategy: SecureSum
    grid: Grid
    allowance: Allowance

    def __post_init__(self) -> None:
        self._probes = Counter[str]()  # that each client was sent. One that it passes counts for all its tries
        self._unexplained = self._failures = 0
        self._failing_since = 0.0

    def resume(self) -> Sum | None:
        """The sum of an attempt that a restart cut short, if it can still be had."""
        return self._sound(self.strategy.resume()) if self.strategy.journal.current else None

    def attempt(self, arrays: ArrayRecord, config: ConfigRecord) -> Sum | None:
        """None if it has to be tried again, perhaps at another cost."""
        self._probe_newcomers()
        aggregate = self._round(arrays, config)
        if (found := self._sound(aggregate)) is not None:
            self._failures = 0
        elif aggregate[1] is None:
            self._back_off()
        else:
            self.blame(arrays, config)
        return found

    def applied(self) -> None:
        self._unexplained = 0

    def blame(self, arrays: ArrayRecord, config: ConfigRecord) -> None:
        """For the last sum: first with probes, then with releases of the smallest ρ. Exact sums are never halved."""
        spoilt, journal = self.strategy.last, self.strategy.journal
        assert spoilt is not None
        log.warning("The sum of the %s is spoilt, and isn't used. Looking for the cause.", spoilt.request.purpose)
        trials = [partial(self._trial, ArrayRecord(), _PROBE)]
        if "rho" in config:
            trials.append(
                partial(self._trial, arrays, ConfigRecord({**config, "rho": self.allowance.smallest_release}))
            )
        everyone, keyholders = spoilt.summed, spoilt.request.keyholders
        deadline = time.monotonic() + self.strategy.patience
        # A drop-out can hide the culprit, and a search costs far less than the next spoilt release would.
        for search in range(_SEARCHES):
            for sound in trials:
                if sound(everyone, keyholders) is False and self._leave_out(everyone, keyholders, sound):
                    return
            if time.monotonic() > deadline:
                break
            time.sleep(search * self.strategy.grace)
        self._unexplained += 1
        if self._unexplained >= _MOST_UNEXPLAINED:
            self.strategy.save()
            raise FedsocialError(
                f"{self._unexplained} sums in a row were spoilt, and no trial shows by whom. None was used, and the "
                f"checkpoint is kept, with ρ = {journal.spent:.4f} spent. Check that all sites run the same fedsocial."
            )

    def _probe_newcomers(self) -> None:
        """A probe costs nothing, so a client whose pads don't cancel is found before it can spoil a release."""
        strategy, sound = self.strategy, partial(self._trial, ArrayRecord(), _PROBE)
        while True:
            strategy.attendance.present()
            here = strategy.available()
            keyholders = sorted(here & strategy.attendance.members.keyholders.keys())
            newcomers = {name for name in here if self._probes[name] < _TRIES}
            group = strategy.groups.for_trial(newcomers.union(keyholders), keyholders)
            if group is None or newcomers.isdisjoint(group.uploaders):
                return
            self._probes.update(group.uploaders)
            verdict, probe = sound(group.uploaders, keyholders), strategy.last
            if verdict is None or probe is None:
                continue
            if verdict or self._leave_out(probe.summed, probe.request.keyholders, sound):
                self._probes.update(dict.fromkeys(probe.summed, _TRIES))
            elif sound(group.uploaders, keyholders) is False:
                raise FedsocialError(
                    f"The pads of {some_names(probe.summed)} don't cancel, and no trial shows whose fault that is. "
                    "Nothing was spent on it. Check that all sites run the same fedsocial."
                )

    def _trial(
        self, arrays: ArrayRecord, config: ConfigRecord, uploaders: Sequence[str], keyholders: Sequence[str]
    ) -> bool | None:
        among = ConfigRecord({**config, "uploaders": list(uploaders), "keyholders": list(keyholders)})
        for _ in range(_TRIES):
            try:
                total, metrics = self._round(arrays, among)
            except TooFewClientsError:
                return None
            if metrics is not None:
                return total is not None and (config is not _PROBE or not total["sum"].numpy().any())
        return None

    def _round(self, arrays: ArrayRecord, config: ConfigRecord) -> Aggregate:
        strategy = self.strategy
        if strategy.journal.voids >= self.allowance.most_voids:
            raise FedsocialError(
                f"{strategy.journal.voids:,} attempts had to be voided, which is as many as a run's clients refund. "
                "They drop out too often. Each can still finish, with `fedsocial client --finish-now`."
            )
        sent = strategy.configure_train(0, arrays, config, self.grid)
        return strategy.aggregate_train(0, self.grid.send_and_receive(sent, timeout=strategy.attendance.timeout))

    def _sound(self, aggregate: Aggregate) -> Sum | None:
        (total, metrics), attempt = aggregate, self.strategy.last
        if total is None or metrics is None or attempt is None or attempt.trial:
            return None
        return Sum(total["sum"].numpy(), float(np.asarray(metrics["noise"])), attempt.rho, attempt.summed)

    def _leave_out(self, uploaders: Sequence[str], keyholders: Sequence[str], sound: Trial) -> bool:
        """Those who spoil this sum, if any are found. Of two neither can be, so a third keyholder is waited for."""
        strategy, attendance = self.strategy, self.strategy.attendance
        others = attendance.members.keyholders.keys() - set(keyholders) - strategy.journal.left_out.keys()
        if len(keyholders) < 3 and others:
            attendance.wait_until(lambda: others & strategy.available(), strategy.patience, others)
            keyholders = sorted({*keyholders, *others & strategy.available()})
        for name in (names := culprits(uploaders, keyholders, sound)):
            log.warning("%s spoils the sum, and is left out of this run. It will still get the model.", name)
            strategy.journal.left_out[name] = "it spoils the sum"
        return bool(names)

    def _back_off(self) -> None:
        """So that a fault which fails every attempt at once doesn't use up the run's voids."""
        patience, now = self.strategy.patience, time.monotonic()
        self._failing_since, self._failures = self._failing_since if self._failures else now, self._failures + 1
        if self.strategy.grace and self._failures > _TRIES:
            self.strategy.save()
            if now > self._failing_since + patience:
                raise TooFewClientsError
            time.sleep(min(_FIRST_PAUSE * 2 ** min(self._failures - _TRIES, 16), _LONGEST_PAUSE))
