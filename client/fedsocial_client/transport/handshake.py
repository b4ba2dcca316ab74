"""A look at the server before gRPC dials it: gRPC shows a client neither the peer's certificate nor what failed."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address

from cryptography.hazmat.primitives.serialization import Encoding

from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.kits import Kit
from fedsocial_common.protocol.wire import Address

SAME_ROSTER = (
    "Compare the fingerprints that `fedsocial kit show` prints at both sites, and give `fedsocial kit trust` the same "
    "certificates at each."
)


class UnreachableError(Exception):
    """The server isn't there now, and may be later. The text is the reason, as a sentence."""


def find_server(kit: Kit, address: Address, timeout: float) -> Address:
    """The IP address at which the roster's server answers. This client shows no certificate yet."""
    try:
        with _tls(_context(), address, timeout) as connection:
            certificate = connection.getpeercert(binary_form=True)
            found = address._replace(host=connection.getpeername()[0])
    except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError) as error:
        raise UnreachableError("The connection was closed at once.") from error
    except ssl.SSLError as error:
        if "ALERT" in str(error):
            raise _not_our_server(address) from error
        raise FedsocialError(
            f"The peer at {address} speaks plain text, not TLS, so it isn't a fedsocial server. Check the port in "
            "--server, and that any proxy on the way passes TCP through unchanged."
        ) from error
    except OSError as error:
        raise UnreachableError(f"{error.strerror or 'No answer'}.{_loopback_hint(address)}") from error

    server = kit.roster.server
    if certificate != server.certificate.public_bytes(Encoding.DER):
        raise _not_our_server(address)
    if problem := server.date_problem():
        raise FedsocialError(problem)
    if address.host not in server.hosts:
        raise InputError(
            f"The server's certificate is for the host name {' or '.join(server.hosts)}, not {address.host}. Use that "
            f"in --server, or run `fedsocial kit renew --host {address.host}` on the server's kit and have every site "
            "trust its new roster.pem."
        )
    return found


def is_turned_away(kit: Kit, server: Address, timeout: float) -> bool:
    """Whether the server hangs up on this kit's certificate. It gives no reason, so it must do so twice in a row.

    A server that is stopping hangs up too, but doesn't then complete another handshake.
    """
    context = _context()
    context.load_cert_chain(kit.key_file)
    context.load_verify_locations(cadata=kit.roster.server.pem.decode())
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        for _ in range(2):
            with _tls(context, server, timeout) as connection, suppress(ssl.SSLError, ConnectionError):
                if connection.recv(1):  # an HTTP/2 server speaks first to a peer that it accepts
                    return False
        with _tls(context, server, timeout):
            return True
    except OSError:
        return False


def _context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    return context


@contextmanager
def _tls(context: ssl.SSLContext, address: Address, timeout: float) -> Iterator[ssl.SSLSocket]:
    with socket.create_connection(address, timeout) as plain, context.wrap_socket(plain) as connection:
        yield connection


def _not_our_server(address: Address) -> FedsocialError:
    return FedsocialError(
        f"The peer at {address} doesn't show the server's certificate from this kit's roster. Check --server. "
        f"If the address is right, the server has another or a renewed kit. {SAME_ROSTER}"
    )


def _loopback_hint(address: Address) -> str:
    try:
        loopback = ip_address(address.host).is_loopback
    except ValueError:
        loopback = address.host == "localhost"
    if not loopback:
        return ""
    return (
        f" {address.host} is a loopback address, which in a container means the container itself: if the server is "
        "elsewhere, give its host name in --server."
    )
