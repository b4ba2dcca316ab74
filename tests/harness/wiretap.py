"""Stands between a lab's clients and its server, with their kits, so that it can read, change and cut what passes."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import grpc
import numpy as np

from fedsocial_common.protocol import messages, wire
from fedsocial_common.protocol.flower import message_from_bytes, message_to_bytes
from fedsocial_common.protocol.messages import Opened, Upload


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
            ThreadPoolExecutor(64), [grpc.method_handlers_generic_handler(wire.SERVICE, methods)]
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
    header, arrays = opened(frame, Upload) or opened(frame, Opened)
    content = type(header)(attempt=header.attempt + attempt).pack({"words": words(arrays["words"])})
    return [with_content(frame, content)]


def garbage(frame):
    """An upload or an opening with random words."""
    return _changed(frame, words=lambda words: np.frombuffer(os.urandom(words.nbytes), np.uint64))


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
