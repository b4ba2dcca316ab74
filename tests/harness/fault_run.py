"""One run under faults, tended as an operator would: a process that stops is given the same command again."""

import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedsocial_common.store import storage
from tests.harness.lab import until
from tests.harness.wiretap import MALFORMED, twice
from tests.harness.witness import Witness

ROUNDS, ROUND_TIMEOUT = 8, 1.5
# After this the same command can't help, and the message says what can.
_DEAD_ENDS = ("Both checkpoints",)


class FaultRun:
    """Each fault is a method that says whether it struck."""

    def __init__(self, lab, tap, random):
        self.lab, self.tap, self.random, self.witness = lab, tap, random, Witness(lab, tap)
        self.server = lab.server("--rounds", ROUNDS, "--round-timeout", ROUND_TIMEOUT, "--linger", 1)
        self.clients = lab.clients()
        self.parties, self.violations, self.dead_end = [self.server, *self.clients], self.witness.violations, None
        self.least_bought = 1.0  # of what a client was charged, the share that went into sums with its upload
        self._causes = {party: set() for party in self.parties}

    def await_moment(self):
        """A random number of frames or a random time, whichever is first. False if the run is over by then."""
        frames = self.witness.frames + self.random.randrange(25 * len(self.clients))
        deadline = time.monotonic() + self.random.uniform(0, 3)
        until(lambda: self.tend() or self.witness.frames >= frames or time.monotonic() > deadline, pause=0.001)
        return not self.tend()

    def tend(self):
        """Whether the run is over."""
        for party in self.parties:
            if party.status and not self.dead_end:
                self._judge_exit(party)
        absent = [name for name in self.lab.names if not (self.lab.sites / name / "run/shared.safetensors").exists()]
        if self.server.status == 0 and absent:
            self._expect(self.server, "didn't fetch the final model" in self.server.said, "didn't name who is absent")
            self.server.start()
        return bool(self.dead_end) or all(party.status == 0 for party in self.parties)

    def finalise(self):
        try:
            until(self.tend, 300)
        except TimeoutError:
            self.violations.append("the run is stuck:\n" + "\n".join(party.said[-600:] for party in self.parties))
            return
        if self.dead_end:
            return
        summary, final, witness = self.lab.summary("server"), self.lab.shared("server"), self.witness
        self._expect(self.server, summary["rounds"] == ROUNDS and not summary["shortened"], "left out rounds")
        self._expect(self.server, all(np.abs(array).max(initial=0) < 1e5 for array in final.values()), "used garbage")
        self._expect(self.server, summary["clients_left_out"].keys() <= witness.garbling.keys(), "blamed a sound site")
        used = sum(share for purpose, share in summary["privacy"]["plan"].items() if purpose not in ("lost", "reserve"))
        self._expect(self.server, witness.garbled or used >= 0.98 - 1e-9, f"bought sums with only {used:.1%}")
        for client in self.clients:
            shared, privacy = self.lab.shared(client.name), self.lab.summary(client.name)["privacy"]
            self._expect(client, all(np.array_equal(shared[key], final[key]) for key in final), "has another model")
            self._expect(client, privacy["epsilon"] <= 4, "passed its limit")
            if not witness.garbled and witness.in_every_sum(client.name):
                bought = witness.bought(client.name) / privacy["rho"]
                self.least_bought = min(self.least_bought, bought)
                self._expect(client, bought >= 0.99, f"bought sums with only {bought:.1%} of its charges")
                self._expect(client, "lost" not in privacy["plan"], "reports a loss")

    def kill_server(self):
        return self._signal(self.server, signal.SIGKILL)

    def kill_client(self):
        return self._signal(self.random.choice(self.clients), signal.SIGKILL)

    def interrupt(self):
        party = self.random.choice(self.parties)
        until(lambda: party.status is not None or _has_begun(party))
        return self._signal(party, self.random.choice([signal.SIGINT, signal.SIGTERM]))

    def freeze(self):
        party = self.random.choice(self.parties)
        if struck := party.signal(signal.SIGSTOP):
            time.sleep(self.random.uniform(0.2, 2) * ROUND_TIMEOUT)
            party.signal(signal.SIGCONT)
        return struck

    def cut_connection(self):
        return self.tap.cut(self.random.choice(self.lab.names))

    def fill_disk(self):
        party = self.random.choice(self.parties)
        ballast = self.lab.sites / party.name / "ballast"
        self._causes[party].add("No space left on device")
        with ballast.open("wb", buffering=0) as file, suppress(TimeoutError):
            # The party frees a file each time that it replaces one, so the disk is filled again and again.
            until(lambda: _fill(file) or party.status is not None, 3)
        ballast.unlink()
        return "No space left on device" in party.said

    def truncate_checkpoint(self):
        if not self.kill_server() or not (files := sorted(self.lab.sites.glob("server/run/checkpoint-*"))):
            return False
        file = self.random.choice(files)
        os.truncate(file, self.random.randrange(max(file.stat().st_size, 1)))
        return True

    def duplicate_upload(self):
        return self._spoil(twice)

    def malformed_upload(self):
        return self._spoil(self.random.choice(list(MALFORMED.values())))

    def flap(self):
        """A site whose connection breaks at each of its next few uploads."""
        name = self.random.choice(self.lab.names)

        def cut(frame):
            self.tap.cut(name)
            return []

        return sum(self._spoil(cut, name) for _ in range(4)) > 0

    def slow_down(self):
        name = self.random.choice(self.lab.names)
        seconds = self.random.uniform(0.3, 2) * ROUND_TIMEOUT
        return sum(self._spoil(lambda frame: time.sleep(seconds) or [frame], name) for _ in range(2)) > 0

    def garble(self):
        """One site of the run sends random words from now on, in one of three ways."""
        if self.witness.garbling:
            return False
        self.witness.garbling[self.random.choice(self.lab.names)] = self.random.choice(["uploads", "releases", "all"])
        with suppress(TimeoutError):
            until(lambda: self.tend() or self.witness.garbled, 5)
        return self.witness.garbled

    def _spoil(self, how, name=None):
        name, spoil = name or self.random.choice(self.lab.names), self.witness.spoil
        spoil[name] = how
        with suppress(TimeoutError):
            until(lambda: self.tend() or name not in spoil, 3)
        return spoil.pop(name, None) is None

    def _signal(self, party, number):
        self._causes[party] |= {-number, "Stopped."}
        if party.signal(number):
            self._expect(party, _ends(party), f"ignored {number.name}")
            return party.status != 0
        return False

    def _judge_exit(self, party):
        said, causes = party.said, self._causes[party]
        last = said.strip().rpartition("\n")[2]
        self._expect(party, "Traceback" not in said, "printed a traceback")
        if "Both checkpoints" in last:
            files = self.lab.sites.glob("server/run/checkpoint-*")
            self._expect(party, max(map(_saves, files)) < 0, "refused a checkpoint that is whole")
        self.dead_end = next((end for end in _DEAD_ENDS if end in last), None)
        if self.dead_end:
            return
        named = party.status in causes or any(cause in last for cause in causes if isinstance(cause, str))
        self._expect(party, named, f"stopped with status {party.status}, and named no cause that it had")
        self.dead_end = None if named else f"no cause: {last}"
        causes.clear()
        party.start()

    def _expect(self, party, holds, violation):
        if not holds:
            self.violations.append(f"{party.name} {violation}. It said:\n{party.said[-1500:]}")


def _has_begun(party):
    """The command's first act is to catch SIGTERM. Before that, a signal would hit the code that forks it."""
    with suppress(OSError):
        caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{party.process.pid}/status").read_text())[1]
        return int(caught, 16) >> (signal.SIGTERM - 1) & 1
    return False


def _ends(party):
    party.process.join(30)
    return party.status is not None


def _fill(file):
    with suppress(OSError):
        while True:
            file.write(bytes(4096))


def _saves(file):
    try:
        return storage.read_arrays(file)[1]["saves"]
    except storage.DamagedFileError:
        return -1


FAULTS = {
    "kill -9 of the server": FaultRun.kill_server,
    "kill -9 of a client": FaultRun.kill_client,
    "Ctrl-C or SIGTERM": FaultRun.interrupt,
    "freeze": FaultRun.freeze,
    "cut connection": FaultRun.cut_connection,
    "full disk": FaultRun.fill_disk,
    "truncated checkpoint": FaultRun.truncate_checkpoint,
    "duplicate upload": FaultRun.duplicate_upload,
    "malformed upload": FaultRun.malformed_upload,
    "flapping site": FaultRun.flap,
    "slow site": FaultRun.slow_down,
    "site that sends garbage": FaultRun.garble,
}
