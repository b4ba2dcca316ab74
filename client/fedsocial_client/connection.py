"""The client's end of the gRPC stream. It dials out, so it needs no open port."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

import grpc
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedsocial_client.handshake import SAME_ROSTER, UnreachableError, find_server, is_turned_away
from fedsocial_common import wire
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.flower import client_context, message_from_bytes
from fedsocial_common.kits import Kit, Roster

log = logging.getLogger("fedsocial")

_DIAL_SECONDS = 10.0
_GOODBYE_SECONDS = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_OPTIONS = (
    *wire.GRPC_OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # they would keep a copy of what was sent
    ("grpc.use_local_subchannel_pool", 1),  # a new channel doesn't inherit an old one's back-off
)


def take_part(app: ClientApp, kit: Kit, address: str, *, patience: float, finished: Callable[[], bool]) -> None:
    """Answer the server until `finished()` holds after a reply. Give up after `patience` seconds unconnected."""
    server, context = wire.Address.parse(address), client_context(kit.name)
    deadline, pause, reported = time.monotonic() + patience, _FIRST_PAUSE, ""
    while True:
        joined = False
        try:
            with _connect(kit, server, wire.JOIN, min(_DIAL_SECONDS, max(deadline - time.monotonic(), 2))) as call:
                joined = True
                log.info("Connected to the server at %s as %s.", server, kit.name)
                while True:
                    reply = wire.frame(_answer(app, call.receive(), context))
                    if finished():
                        call.send_last(reply)
                        return
                    call.send(reply)
        except UnreachableError as reason:
            if joined:
                deadline, pause, reported = time.monotonic() + patience, _FIRST_PAUSE, ""
            left = deadline - time.monotonic()
            if left <= 0:
                raise FedsocialError(
                    f"Gave up on the server at {server} after {patience:g} s. {reason} "
                    "Check the address and that the server is running, then give the same command again."
                ) from None
            if str(reason) != reported:
                reported = str(reason)
                log.info("Waiting up to %.0f s for the server at %s. %s", left, server, reason)
        time.sleep(min(left, pause * random.uniform(0.5, 1)))
        pause = min(1.5 * pause, _LONGEST_PAUSE)


def probe(kit: Kit, address: str) -> None:
    """Check the connection, the protocol version and the roster, without joining."""
    server = wire.Address.parse(address)
    try:
        with _connect(kit, server, wire.PROBE, _DIAL_SECONDS):
            pass
    except UnreachableError as reason:
        raise FedsocialError(
            f"Can't reach the server at {server}. {reason} Check the address and that the server is running."
        ) from None


class _Call:
    """One bidirectional call, as frames sent and received."""

    def __init__(self, channel: grpc.Channel, method: str, kit: Kit) -> None:
        self._kit = kit
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        headers = (wire.PROTOCOL_HEADER, str(wire.PROTOCOL)), (wire.ROSTER_HEADER, kit.roster.fingerprint)
        start: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(f"/{wire.SERVICE}/{method}")
        self._incoming = start(iter(self._outbox.get, None), metadata=headers)

    def send(self, frame: bytes) -> None:
        self._outbox.put(frame)

    def send_last(self, frame: bytes) -> None:
        self.send(wire.LAST)
        self.send(frame)
        with suppress(UnreachableError):
            self.receive_within(_GOODBYE_SECONDS)

    def receive(self) -> bytes:
        try:
            return next(self._incoming)
        except StopIteration:
            raise UnreachableError("The server closed the connection.") from None
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                raise _not_trusted(self._kit) from error
            if error.code() == grpc.StatusCode.ALREADY_EXISTS:
                raise FedsocialError(
                    f"Another process has joined as {self._kit.name}, with a copy of the kit {self._kit.folder}. "
                    "Keep one copy only: two would each have a ledger that misses what the other has spent."
                ) from error
            raise UnreachableError("The connection was lost.") from error

    def receive_within(self, seconds: float) -> bytes:
        alarm = threading.Timer(seconds, self._incoming.cancel)
        alarm.daemon = True
        alarm.start()
        try:
            return self.receive()
        finally:
            alarm.cancel()

    def close(self) -> None:
        self._incoming.cancel()
        self._outbox.put(None)


@contextmanager
def _connect(kit: Kit, address: wire.Address, method: str, timeout: float) -> Iterator[_Call]:
    if kit.is_server:
        raise InputError(f"{kit.folder} is the server's kit. Give this client its own.")
    if problem := kit.party.date_problem():
        raise InputError(problem)
    credentials = grpc.ssl_channel_credentials(kit.roster.server.pem, kit.key_pem, kit.party.pem)
    server = find_server(kit, address, timeout)
    options = (*_OPTIONS, ("grpc.ssl_target_name_override", address.host))
    with grpc.secure_channel(str(server), credentials, options) as channel:
        call = _Call(channel, method, kit)
        try:
            try:
                greeting = call.receive_within(timeout)
            except UnreachableError:
                if is_turned_away(kit, server, timeout):
                    raise _not_trusted(kit) from None
                raise
            _compare(greeting, kit.roster, address)
            yield call
        finally:
            call.close()


def _compare(greeting: bytes, roster: Roster, address: wire.Address) -> None:
    try:
        theirs, ours = wire.Greeting.model_validate_json(greeting), wire.Greeting.of(roster)
    except ValueError as error:
        raise _other_version(f"The greeting of the server at {address} can't be read") from error
    if theirs.protocol != ours.protocol:
        raise _other_version(
            f"The server at {address} speaks protocol version {theirs.protocol}, and this client {ours.protocol}"
        )
    there, here = theirs.certificates, ours.certificates
    differences = {
        "only the server's has": there.keys() - here.keys(),
        "only this client's has": here.keys() - there.keys(),
        "they have different certificates for": {name for name in here if there.get(name, here[name]) != here[name]},
    }
    if named := [f"{how} {', '.join(map(repr, sorted(names)))}" for how, names in differences.items() if names]:
        raise FedsocialError(f"The server at {address} has another roster: {'; '.join(named)}. {SAME_ROSTER}")


def _answer(app: ClientApp, frame: bytes, context: Context) -> Message:
    try:
        return app(message_from_bytes(frame), context)
    except ValueError as error:  # also Flower's error for a message type that the app has no function for
        raise _other_version(f"This client can't handle a request from the server ({error})") from error


def _other_version(cause: str) -> FedsocialError:
    return FedsocialError(f"{cause}. Install the same version of fedsocial at both sites.")


def _not_trusted(kit: Kit) -> FedsocialError:
    return FedsocialError(
        f"The server refused the certificate of {kit.name}: it isn't in the server's roster. Send "
        f"{kit.certificate_file} to the server's operator. {SAME_ROSTER} Then restart the server."
    )
