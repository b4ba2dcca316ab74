"""One call to the server over mutual TLS, as frames sent and received."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

import grpc

from fedsocial_client.transport.handshake import SAME_ROSTER, UnreachableError, find_server, is_turned_away
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.kits import Kit, Roster
from fedsocial_common.kits.roster import some_names
from fedsocial_common.protocol import wire

_DIAL_SECONDS = 10.0
_GOODBYE_SECONDS = 10.0
_OPTIONS = (
    *wire.GRPC_OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # they would keep a copy of what was sent
    ("grpc.use_local_subchannel_pool", 1),  # a new channel doesn't inherit an old one's back-off
)


class Call:
    def __init__(self, channel: grpc.Channel, method: str, kit: Kit) -> None:
        self._kit = kit
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        headers = (wire.PROTOCOL_HEADER, str(wire.PROTOCOL)), (wire.ROSTER_HEADER, kit.roster.fingerprint)
        start: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(f"/{wire.SERVICE}/{method}")
        self._incoming = start(iter(self._outbox.get, None), metadata=headers)

    def send(self, frame: bytes) -> None:
        self._outbox.put(frame)

    def reply(self, frame: bytes) -> None:
        if len(frame) >= wire.LARGE_BYTES:
            self.send(wire.LARGE + str(len(frame)).encode())
            self.receive()  # GO
        self.send(frame)

    def reply_last(self, frame: bytes) -> None:
        self.send(wire.LAST)
        with suppress(UnreachableError):
            self.reply(frame)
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
                raise InputError(
                    f"Another process has joined as {self._kit.name}, with a copy of the kit {self._kit.folder}, and "
                    "carries on. Keep one copy only: two would each have a ledger that misses what the other has spent."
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
def connect(kit: Kit, address: wire.Address, method: str) -> Iterator[Call]:
    kit.require(server=False)
    credentials = grpc.ssl_channel_credentials(kit.roster.server.pem, kit.key_pem, kit.party.pem)
    server = find_server(kit, address, _DIAL_SECONDS)
    options = (*_OPTIONS, ("grpc.ssl_target_name_override", address.host))
    with grpc.secure_channel(str(server), credentials, options) as channel:
        call = Call(channel, method, kit)
        try:
            try:
                greeting = call.receive_within(_DIAL_SECONDS)
            except UnreachableError:
                if is_turned_away(kit, server, _DIAL_SECONDS):
                    raise _not_trusted(kit) from None
                raise
            _compare(greeting, kit.roster, address)
            yield call
        finally:
            call.close()


def _compare(greeting: bytes, roster: Roster, address: wire.Address) -> None:
    try:
        theirs = wire.Greeting.model_validate_json(greeting)
    except ValueError as error:
        raise other_version(f"The greeting of the server at {address} can't be read") from error
    if theirs.protocol != wire.PROTOCOL:
        raise other_version(
            f"The server at {address} speaks protocol version {theirs.protocol}, and this client {wire.PROTOCOL}"
        )
    if not theirs.certificates:
        return
    there, here = theirs.certificates, roster.digests
    differences = {
        "only the server's has": there.keys() - here.keys(),
        "only this client's has": here.keys() - there.keys(),
        "they have different certificates for": {name for name in here if there.get(name, here[name]) != here[name]},
        "only one has as keyholders": set(theirs.keyholders).symmetric_difference(roster.keyholders),
    }
    named = [
        f"{how} {some_names([repr(name) for name in sorted(names)])}" for how, names in differences.items() if names
    ]
    raise FedsocialError(f"The server at {address} has another roster: {'; '.join(named)}. {SAME_ROSTER}")


def other_version(cause: str) -> FedsocialError:
    return FedsocialError(f"{cause}. Install the same version of fedsocial at both sites.")


def _not_trusted(kit: Kit) -> FedsocialError:
    return FedsocialError(
        f"The server refused the certificate of {kit.name}: it isn't in the server's roster. Send "
        f"{kit.certificate_file} to the server's operator. {SAME_ROSTER} Then restart the server."
    )
