"""What both ends of a client's gRPC stream agree on.

The client calls JOIN with its protocol version and roster fingerprint as headers. The server's first frame is a
Greeting, after which it ends the stream if either differs. From then on they take turns: one Flower message from the
server and one reply, or PING for PING. A client that is done sends LAST ahead of its final reply, and the server
confirms that reply by ending the stream. A call of PROBE gets the Greeting and the run's spec, and joins nothing.
"""

import os
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from flwr.app import Message
from pydantic import BaseModel

from fedsocial_common.errors import InputError
from fedsocial_common.kits import Roster
from fedsocial_common.protocol.flower import message_to_bytes

# gRPC's core would log every failed handshake to the terminal. It reads this when it makes its first channel or server.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

PROTOCOL = 1
DEFAULT_PORT = 7470
MAX_MESSAGE_BYTES = 2**30

SERVICE, JOIN, PROBE = "fedsocial.Grid", "Join", "Probe"
PROTOCOL_HEADER, ROSTER_HEADER = "fedsocial-protocol", "fedsocial-roster"
LAST, PING = b"last", b"ping"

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
    """The server's side of the comparison, with enough of its roster for a client to name a difference."""

    protocol: int
    certificates: dict[str, str] = {}

    @classmethod
    def of(cls, roster: Roster) -> Self:
        return cls(protocol=PROTOCOL, certificates={name: party.digest for name, party in roster.parties.items()})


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


def check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise InputError(
            f"This run may need a message of {size:,} bytes, which is past the limit of {MAX_MESSAGE_BYTES:,}. "
            "Use a smaller --width, fewer --layers or a smaller catalogue."
        )
