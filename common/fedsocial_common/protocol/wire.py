"""What both ends of a client's gRPC stream agree on.

The client calls JOIN with its protocol version and roster fingerprint as headers. The server's first frame is a
Greeting, after which it ends the stream if either differs. From then on they take turns: one Flower message from the
server and one reply, or PING for PING. Ahead of a large reply the client sends LARGE with its size, and waits for GO,
so that the server never holds many at once. A client that is done sends LAST ahead of its final reply, and the server
confirms that reply by ending the stream. A call of PROBE gets the Greeting and the run's spec, and joins nothing.
"""

import os
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from flwr.app import Array, Message
from pydantic import BaseModel

from fedsocial_common.errors import InputError
from fedsocial_common.kits import Roster
from fedsocial_common.protocol.flower import message_to_bytes

# gRPC's core would log every failed handshake to the terminal. It reads this when it makes its first channel or server.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

PROTOCOL = 2
DEFAULT_PORT = 7470
MAX_MESSAGE_BYTES = 2**30

SERVICE, JOIN, PROBE = "fedsocial.Grid", "Join", "Probe"
PROTOCOL_HEADER, ROSTER_HEADER = "fedsocial-protocol", "fedsocial-roster"
LAST, PING, LARGE, GO = b"last", b"ping", b"large", b"go"
LARGE_BYTES = 2**18  # a smaller reply isn't worth the round trip of LARGE and GO

# Each end pings after 10 s of silence, and gives the connection up when a ping has had no answer for 20 s.
GRPC_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)


class Greeting(BaseModel):
    """The server's side of the comparison. Where the rosters differ, it has enough for a client to name how."""

    protocol: int
    certificates: dict[str, str] = {}
    keyholders: tuple[str, ...] = ()

    @classmethod
    def of(cls, roster: Roster) -> Self:
        return cls(protocol=PROTOCOL, certificates=roster.digests, keyholders=roster.keyholders)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """HOST:PORT, or HOST for the default port. An IPv6 address needs brackets when a port follows."""
        with suppress(ValueError):
            return cls(str(ip_address(text)), DEFAULT_PORT)
        with suppress(ValueError):
            parts = urlsplit(f"//{text}")
            if parts.hostname and parts.netloc == text and parts.username is None:
                host = parts.hostname.encode("idna").decode()
                with suppress(ValueError):
                    host = str(ip_address(host))
                return cls(host, DEFAULT_PORT if parts.port is None else parts.port)
        raise InputError(f"{text!r} isn't an address. Write it as HOST:PORT, such as localhost:{DEFAULT_PORT}.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def frame(message: Message) -> bytes:
    encoded = message_to_bytes(message)
    check_size(len(encoded))
    return encoded


def size_of(message: Message) -> int:
    """Of its arrays and texts, without encoding them. Flower's `count_bytes` raises for an empty value."""
    values = (value for record in message.content.values() for value in record.values())
    parts = (value.data if isinstance(value, Array) else value for value in values)
    return sum(len(part) for part in parts if isinstance(part, str | bytes))


def announced_size(frame: bytes) -> int | None:
    """What a frame of LARGE says, or None for any other."""
    digits = frame[len(LARGE) :] if frame.startswith(LARGE) else b""
    return int(digits) if digits.isdigit() and len(digits) < 20 else None


def check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise InputError(
            f"This run may need a message of {size:,} bytes, which is past the limit of {MAX_MESSAGE_BYTES:,}. "
            "Use a smaller --width, fewer --layers or a smaller catalogue."
        )
