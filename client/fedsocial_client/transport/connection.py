"""The client's end of the gRPC stream. It dials out, so it needs no open port."""

import logging
import random
import time
from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedsocial_client.transport.grpc_stream import connect, other_version
from fedsocial_client.transport.handshake import UnreachableError
from fedsocial_common.errors import FedsocialError
from fedsocial_common.kits import Kit
from fedsocial_common.protocol import wire
from fedsocial_common.protocol.flower import client_context, message_from_bytes

log = logging.getLogger("fedsocial")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


class AbsentServerError(FedsocialError):
    pass


def take_part(app: ClientApp, kit: Kit, address: str, *, patience: float, finished: Callable[[], bool]) -> None:
    """Answer the server until `finished()` holds after a reply. Give up after `patience` seconds unconnected."""
    server, context = wire.Address.parse(address), client_context(kit.name)
    wait = _Wait(server, patience)
    while True:
        try:
            with connect(kit, server, wire.JOIN) as call:
                log.info("Connected to the server at %s as %s.", server, kit.name)
                while True:
                    frame = call.receive()
                    wait = _Wait(server, patience)
                    reply = frame if frame == wire.PING else wire.frame(_answer(app, frame, context))
                    if finished():
                        call.reply_last(reply)
                        return
                    call.reply(reply)
        except UnreachableError as reason:
            wait.pause(reason)


def probe(kit: Kit, address: str) -> bytes:
    """Check the connection, the protocol version and the roster, and fetch the run's spec, without joining."""
    server = wire.Address.parse(address)
    try:
        with connect(kit, server, wire.PROBE) as call:
            return call.receive()
    except UnreachableError as reason:
        raise _absent(f"Can't reach the server at {server}", reason) from None


class _Wait:
    """Backs off, and gives up `patience` seconds after its first pause."""

    def __init__(self, server: wire.Address, patience: float) -> None:
        self.server, self._patience = server, patience
        self._deadline, self._pause, self._reported = 0.0, _FIRST_PAUSE, ""

    def pause(self, reason: UnreachableError) -> None:
        self._deadline = self._deadline or time.monotonic() + self._patience
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise _absent(f"Gave up on the server at {self.server} after {self._patience:g} s", reason) from None
        if str(reason) != self._reported:
            self._reported = str(reason)
            log.info("Waiting up to %.0f s for the server at %s. %s", left, self.server, reason)
        time.sleep(min(left, self._pause * random.uniform(0.5, 1)))
        self._pause = min(1.5 * self._pause, _LONGEST_PAUSE)


def _absent(outcome: str, reason: UnreachableError) -> AbsentServerError:
    return AbsentServerError(
        f"{outcome}. {reason} Check the address and that the server is running, then give the same command again."
    )


def _answer(app: ClientApp, frame: bytes, context: Context) -> Message:
    try:
        return app(message_from_bytes(frame), context)
    except ValueError as error:  # also Flower's error for a message type that the app has no function for
        raise other_version(f"This client can't handle a request from the server ({error})") from error
