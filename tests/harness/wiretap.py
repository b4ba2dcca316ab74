"""Stands between a lab's clients and its server, with their kits, so that it can read, change and cut what passes."""

import json
import math
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import grpc
import numpy as np

from fedsocial_common.protocol import messages, wire
from fedsocial_common.protocol.flower import message_from_bytes, message_to_bytes
from fedsocial_common.protocol.messages import Request, Upload

LIMIT = 0.3732  # the ρ of ε = 4 at δ = 1e-5, rounded up


class Wiretap:
    """`up` and `down` take a client's name and a frame, and give the frames to pass on."""

    def __init__(self, lab, up=None, down=None):
        self._lab, self._kits, self._calls = lab, {name: lab.kit(name) for name in lab.names}, {}
        self.up, self.down = (hook or (lambda name, frame: [frame]) for hook in (up, down))
        methods = {
            method: grpc.stream_stream_rpc_method_handler(partial(self._relay, method))
            for method in (wire.JOIN, wire.PROBE)
        }
        self._server = grpc.server(
            ThreadPoolExecutor(32), [grpc.method_handlers_generic_handler(wire.SERVICE, methods)]
        )
        server, roots = lab.kit("server"), b"".join(kit.party.pem for kit in self._kits.values())
        credentials = grpc.ssl_server_credentials([(server.key_pem, server.party.pem)], roots, True)
        lab.dial = f"127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', credentials)}"
        self.headers = defaultdict(list)
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.stop(0).wait()

    def cut(self, name):
        """Whether there was a connection to cut."""
        call = self._calls.get(name)
        if live := call is not None and call.is_active():
            call.cancel()
        return live

    def _relay(self, method, incoming, call):
        [pem] = call.auth_context()["x509_pem_cert"]
        [kit] = [kit for kit in self._kits.values() if kit.party.pem.strip() == pem.strip()]
        self._calls[kit.name], headers = call, [tuple(header) for header in call.invocation_metadata()]
        self.headers[kit.name] += headers

        def uploads():
            with suppress(grpc.RpcError):
                for frame in incoming:
                    yield from self.up(kit.name, frame)

        credentials = grpc.ssl_channel_credentials(kit.roster.server.pem, kit.key_pem, kit.party.pem)
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.secure_channel(self._lab.listen, credentials, options) as channel:
            upstream = channel.stream_stream(f"/{wire.SERVICE}/{method}")(uploads(), metadata=headers)
            if not call.add_callback(upstream.cancel):
                return
            try:
                for frame in upstream:
                    yield from self.down(kit.name, frame)
            except grpc.RpcError as error:
                call.abort(error.code(), "")


def opened(frame, kind):
    """The frame's header and arrays if it is of this kind, or else None."""
    with suppress(KeyError, ValueError):
        content = message_from_bytes(frame).content
        return kind.unpack(content), messages.arrays_of(content)
    return None


def with_content(frame, content):
    message = message_from_bytes(frame)
    message.content = content
    return message_to_bytes(message)


def _changed(frame, attempt=0, words=lambda words: words):
    header, arrays = opened(frame, Upload)
    return [with_content(frame, Upload(attempt=header.attempt + attempt).pack({"words": words(arrays["words"])}))]


MALFORMED = {
    "too short": partial(_changed, words=lambda words: words[:-1]),
    "wrong shape": partial(_changed, words=lambda words: words[None]),
    "wrong type": partial(_changed, words=lambda words: words.view(np.float64)),
    "wrong round": partial(_changed, attempt=-1),
    "no array": lambda frame: [with_content(frame, opened(frame, Upload)[0].pack())],
    "cut off": lambda frame: [frame[: len(frame) // 2]],
}


def twice(frame):
    return [frame, frame]


class Witness:
    """Holds a private run to its invariants, from the wiretap's frames and the ledgers' files."""

    def __init__(self, lab, tap):
        self.violations, self.frames, self.uploads = [], 0, 0
        self.spoil = {}  # what to do to a client's next upload
        self.may_step_back = False  # the newest checkpoint was damaged
        self._lab, self._lock = lab, threading.Lock()
        self._requests, self._parameters, self._purposes, self._masks = {}, {}, [], set()
        self._asked, self._answered, self._sent = Counter(), Counter(), Counter()
        self._finished, self._spoilt = 0, None
        tap.up, tap.down = self.up, self.down

    def down(self, name, frame):
        with self._lock:
            self.frames += 1
            if found := opened(frame, Request):
                request, arrays = found
                if request.attempt not in self._requests:
                    self._note_attempt(request, {key: array.tobytes() for key, array in arrays.items()})
                self._hold(request.attempt > self._asked[name], f"{name} was asked for attempt {request.attempt} again")
                self._hold(self._requests[request.attempt] == request, f"attempt {request.attempt} has two meanings")
                self._asked[name] = request.attempt
        return [frame]

    def up(self, name, frame):
        with self._lock:
            self.frames += 1
            if not (found := opened(frame, Upload)):
                return [frame]
            attempt, words = found[0].attempt, found[1]["words"]
            self.uploads += 1
            self._hold(attempt > self._answered[name], f"{name} answered attempt {attempt} again")
            self._answered[name] = attempt
            # A sum is far below 2**44, so the top bits of a word are its mask's.
            mask = (words[:3] >> 44).tobytes()
            self._hold(mask not in self._masks, f"{name} used a mask again, or none")
            self._masks.add(mask)
            self._sent[name] += 1 / (2 * self._requests[attempt].noise ** 2)
            self.check_ledger(name)
            spoil = self.spoil.pop(name, None)
            if spoil in MALFORMED.values():
                self._spoilt = attempt
            return spoil(frame) if spoil else [frame]

    def check_ledger(self, name):
        runs = json.loads((self._lab.sites / name / "kit" / "ledger.json").read_text())["runs"]
        charged = math.fsum(rho for run in runs.values() for rho in run["rho"].values())
        self._hold(charged >= self._sent[name] - 1e-12, f"{name}'s ledger is below what it sent")
        self._hold(charged <= LIMIT, f"{name}'s ledger is above its limit")

    def server_reported(self, gradient_rounds):
        with self._lock:
            self._finished = max(self._finished, len(self._purposes) - 1 + gradient_rounds)

    def _note_attempt(self, request, parameters):
        """A request shows that every release before it is finished. Each statistic has one release."""
        if request.purpose not in self._purposes:
            self._purposes.append(request.purpose)
        place, last = self._purposes.index(request.purpose) + request.round, max(self._requests, default=0)
        self._hold(request.attempt > last, f"attempt {request.attempt} came after {last}")
        self._hold(place >= self._finished - self.may_step_back, f"release {place + 1} was finished, and is lost")
        if last == self._spoilt:
            self._hold(place <= self._finished, f"a malformed upload was counted in attempt {last}")
        self._parameters = {at: earlier for at, earlier in self._parameters.items() if at <= place}
        self._hold(self._parameters.setdefault(place, parameters) == parameters, "a failed attempt changed the model")
        self._requests[request.attempt], self._finished, self.may_step_back = request, place, False

    def _hold(self, holds, violation):
        if not holds:
            self.violations.append(violation)
