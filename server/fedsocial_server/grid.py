"""The grid of a deployment: each client dials in and holds one mutual-TLS gRPC stream."""

import logging
import resource
import socket
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Self, cast

import grpc
from cryptography import x509
from flwr.app import Message

from fedsocial_common.errors import InputError
from fedsocial_common.kits import Kit
from fedsocial_common.protocol import wire
from fedsocial_common.protocol.flower import BaseGrid, node_id
from fedsocial_server.stream import Stream

log = logging.getLogger("fedsocial")

_OPTIONS = (
    *wire.GRPC_OPTIONS,
    ("grpc.so_reuseport", 0),  # or a second server could share the port, and get half the clients
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)
_OPEN_FILES_WANTED = 65_536
_GOODBYE_SECONDS = 1
_DOUBT_SECONDS = 40  # longer than the keep-alives take to notice a dead connection


class GrpcGrid(BaseGrid):
    """Listens from its making until the end of its `with` block. Clients may read the `spec` before they join."""

    def __init__(self, kit: Kit, listen: str, spec: str = "") -> None:
        super().__init__()
        kit.require(server=True)
        self._roster, self._spec = kit.roster, spec.encode()
        clients = [kit.roster.parties[name] for name in kit.roster.clients]
        for problem in filter(None, (client.date_problem() for client in clients)):
            log.warning(problem)
        self._names = {client.certificate: client.name for client in clients}
        self._greeting = wire.Greeting.of(kit.roster).model_dump_json().encode()
        self._streams: dict[int, Stream] = {}
        self._lock = threading.Lock()
        self._stopping = False

        address = _free_address(wire.Address.parse(listen))
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            method: grpc.stream_stream_rpc_method_handler(partial(self._serve, joins=method == wire.JOIN))
            for method in (wire.JOIN, wire.PROBE)
        }
        # A stream keeps a thread. The spare ones serve probes, and streams that wait for a stale one to end.
        self._threads = ThreadPoolExecutor(2 * len(clients) + 4)
        self._server = grpc.server(
            self._threads,
            handlers=[grpc.method_handlers_generic_handler(wire.SERVICE, methods)],
            options=(*_OPTIONS, ("grpc.max_allowed_incoming_connections", _connection_limit())),
        )
        credentials = grpc.ssl_server_credentials(
            [(kit.key_pem, kit.party.pem)], b"".join(client.pem for client in clients), require_client_auth=True
        )
        try:
            self.port = self._server.add_secure_port(str(address), credentials)
        except RuntimeError as error:
            raise _cannot_listen(address, "Address already in use") from error
        log.info("Listening on port %d. Roster: %s", self.port, kit.roster.fingerprint)
        self._server.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._stopping = True
            for stream in self._streams.values():
                stream.close()
        self._server.stop(_GOODBYE_SECONDS).wait()
        self._threads.shutdown()

    def get_node_ids(self) -> list[int]:
        with self._lock:
            return [node for node, stream in self._streams.items() if stream.is_live]

    def _deliver(self, messages: Iterable[Message], timeout: float | None) -> list[Message]:
        with self._lock:
            streams = dict(self._streams)
        asked = {
            stream.ask(message, wire.frame(message)): stream.name
            for message in messages
            if (stream := streams.get(message.metadata.dst_node_id))
        }
        wait(asked, timeout)
        replies = []
        for answer, name in asked.items():
            if answer.cancel():
                log.warning("%s didn't answer within %g s.", name, timeout)
            elif (reply := answer.result()) is not None:
                replies.append(reply)
        return replies

    def _serve(self, incoming: Iterator[bytes], call: grpc.ServicerContext, *, joins: bool) -> Iterator[bytes]:
        name = self._caller(call)
        agrees = self._agrees(name, call)
        yield self._greeting
        if agrees and not joins:
            yield self._spec
        elif agrees and (stream := self._admit(name, call)):
            try:
                yield from stream.converse(incoming)
            finally:
                stream.close()
                if not (stream.finished or self._stopping):
                    log.warning("%s disconnected.", name)

    def _caller(self, call: grpc.ServicerContext) -> str:
        """TLS alone would also admit a certificate that a member has signed."""
        [pem] = cast(list[bytes], call.auth_context()["x509_pem_cert"])  # the stubs say bytes; gRPC gives a list
        name = self._names.get(x509.load_pem_x509_certificate(pem))
        if name is None:
            log.warning("Refused %s: its certificate isn't in the roster.", call.peer())
            call.abort(grpc.StatusCode.UNAUTHENTICATED, "not in the roster")
        return name

    def _agrees(self, name: str, call: grpc.ServicerContext) -> bool:
        headers = dict(call.invocation_metadata())
        for what, theirs, ours in (
            ("protocol version", headers.get(wire.PROTOCOL_HEADER), str(wire.PROTOCOL)),
            ("roster fingerprint", headers.get(wire.ROSTER_HEADER), self._roster.fingerprint),
        ):
            if theirs != ours:
                log.warning("Refused %s: its %s is %.80s, and the server's is %s.", name, what, theirs, ours)
                return False
        return True

    def _admit(self, name: str, call: grpc.ServicerContext) -> Stream | None:
        """The first process with a kit keeps its place. One that comes back waits until its old stream is dead."""
        node, stream = node_id(name), Stream(name, call.cancel)
        earlier = self._streams.get(node)
        if earlier and earlier.outlasts(_DOUBT_SECONDS):
            log.warning("Refused a second process with the kit of %s, at %s.", name, call.peer())
            call.abort(grpc.StatusCode.ALREADY_EXISTS, "this kit is connected already")
        with self._lock:
            if self._stopping or self._streams.get(node) is not earlier or not call.add_callback(stream.close):
                return None
            self._streams[node] = stream
        log.info("%s connected.", name)
        return stream


def _free_address(address: wire.Address) -> wire.Address:
    """Bind for a moment: gRPC doesn't say why it couldn't, and is content with any one of a name's addresses."""
    try:
        with socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET) as trial:
            return address._replace(host=trial.getsockname()[0])
    except OSError as error:
        raise _cannot_listen(address, str(error.strerror).partition(" (while")[0]) from error


def _cannot_listen(address: wire.Address, reason: str) -> InputError:
    return InputError(
        f"Can't listen on {address}: {reason}. Give --listen an address of this machine and a port that is free."
    )


def _connection_limit() -> int:
    """Half the files that the process may open, so that strangers' connections never keep a checkpoint from disk."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _OPEN_FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES_WANTED)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _OPEN_FILES_WANTED) // 2
