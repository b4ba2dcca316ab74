"""Holds a private run to its invariants, from a wiretap's frames and the ledgers' files. It also spoils frames."""

import json
import math
import threading
from collections import Counter, defaultdict
from contextlib import suppress

from fedsocial_common.protocol import messages
from fedsocial_common.protocol.flower import message_from_bytes
from fedsocial_common.protocol.messages import Open, Opened, Request, Upload, Void, Voided
from tests.harness.wiretap import MALFORMED, garbage, opened

LIMIT = 0.3732  # the ρ of ε = 4 at δ = 1e-5, rounded up
_TRIAL = 1e-4  # a release that costs less is one that looks for a culprit


def _rho(request):
    return 1 / (2 * request.noise**2) if request.noise else 0


class Witness:
    def __init__(self, lab, tap):
        self.violations, self.frames, self.uploads = [], 0, 0
        self.moment = "joining", "query.join"  # the purpose of the last request, and the server's last message
        self.spoil = {}  # what to do to a client's next upload
        self.garbling, self.garbled = {}, False  # who sends random words: in "uploads", only in "releases", or in "all"
        self._lab, self._lock = lab, threading.Lock()
        self._requests, self._steps, self._summed, self._pads = {}, {}, {}, set()
        self._asked, self._answered, self._voiding = Counter(), Counter(), {}
        self._sent, self._openers, self._voiders, self._spoilt = (defaultdict(set) for _ in range(4))
        tap.up, tap.down = self.up, self.down

    def down(self, name, frame):
        with self._lock:
            self.frames += 1
            with suppress(ValueError):
                kind = message_from_bytes(frame).metadata.message_type
                self.moment = "delivery" if kind == messages.FINISH else self.moment[0], kind
            if found := opened(frame, Request):
                request = found[0]
                if request.attempt not in self._requests:
                    self._note_attempt(request)
                self._hold(request.attempt > self._asked[name], f"{name} was asked for attempt {request.attempt} again")
                self._hold(self._requests[request.attempt] == request, f"attempt {request.attempt} has two meanings")
                self._asked[name] = request.attempt
            elif found := opened(frame, Open):
                attempt, summed = found[0].request.attempt, set(found[0].summed)
                self._hold(self._summed.setdefault(attempt, summed) == summed, f"attempt {attempt} has two sums")
                self._hold(not summed & self._spoilt[attempt], f"a malformed upload was counted in attempt {attempt}")
            elif found := opened(frame, Void):
                self._voiding[name] = found[0].attempt
        return [frame]

    def up(self, name, frame):
        with self._lock:
            self.frames += 1
            spoil = None
            if found := opened(frame, Upload):
                spoil = self._note_upload(name, found[0].attempt, found[1]["words"])
            elif found := opened(frame, Opened):
                self._note_decision(self._openers, name, found[0].attempt)
                spoil = garbage if self.garbling.get(name) == "all" else None
            elif opened(frame, Voided):
                self._note_decision(self._voiders, name, self._voiding[name])
            self.garbled |= spoil is garbage
        return spoil(frame) if spoil else [frame]

    def check_ledger(self, name):
        """An upload may be off the ledger only if a keyholder of its attempt has voided that."""
        runs = json.loads((self._lab.sites / name / "kit" / "ledger.json").read_text())["runs"]
        charged = math.fsum(rho for run in runs.values() for rho in run["rho"].values())
        sent = math.fsum(_rho(self._requests[attempt]) for attempt in self._sent[name] if not self._voiders[attempt])
        self._hold(charged >= sent - 1e-12, f"{name}'s ledger is below what it sent")
        self._hold(charged <= LIMIT, f"{name}'s ledger is above its limit")

    def in_every_sum(self, name):
        return all(name in self._summed[attempt] for attempt in self._whole_sums())

    def bought(self, name):
        return math.fsum(
            _rho(self._requests[attempt]) for attempt in self._whole_sums() if name in self._summed[attempt]
        )

    def _whole_sums(self):
        requests = [request for request in self._requests.values() if request.noise]
        return [request.attempt for request in requests if self._openers[request.attempt] >= set(request.keyholders)]

    def _note_upload(self, name, attempt, words):
        self.uploads += 1
        self._hold(attempt > self._answered[name], f"{name} answered attempt {attempt} again")
        self._answered[name] = attempt
        # A sum is far below 2**44, so the top bits of a word are its pads'.
        pads = (words[:3] >> 44).tobytes()
        self._hold(pads not in self._pads, f"{name} used its pads again, or none")
        self._pads.add(pads)
        self._sent[name].add(attempt)
        self.check_ledger(name)
        if name in self.garbling and (self.garbling[name] != "releases" or self._requests[attempt].noise):
            return garbage
        spoil = self.spoil.pop(name, None)
        if spoil in MALFORMED.values():
            self._spoilt[attempt].add(name)
        return spoil

    def _note_decision(self, deciders, name, attempt):
        deciders[attempt].add(name)
        both = self._openers[attempt] & self._voiders[attempt]
        self._hold(not both, f"{name} both opened and voided attempt {attempt}")

    def _note_attempt(self, request):
        """A request shows that every step before it is finished."""
        last, step = max(self._requests, default=0), (request.purpose, request.round)
        self._hold(request.attempt > last, f"attempt {request.attempt} came after {last}")
        self._hold(_rho(request) <= LIMIT / 4, f"attempt {request.attempt} costs over a quarter of the budget")
        self._requests[request.attempt], self.moment = request, (request.purpose, messages.TRAIN)
        if _rho(request) > _TRIAL:
            parameters = self._steps.setdefault(step, request.parameters)
            self._hold(step == list(self._steps)[-1], f"the step {step} was finished, and is lost")
            self._hold(parameters == request.parameters, "a failed attempt changed the model")

    def _hold(self, holds, violation):
        if not holds:
            self.violations.append(violation)
