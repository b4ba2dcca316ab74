"""One party's self-signed certificate: its name, its keys for the secure sum and, for the server, its hosts."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self, cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ec import SECP256R1, EllipticCurvePrivateKey, EllipticCurvePublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedsocial_common.errors import InputError
from fedsocial_common.privacy.members import key_text

SERVER = "server"
LIFETIME = timedelta(days=730)
_CLOCK_SLACK = timedelta(days=1)
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_HOST = r"(?=.{1,253}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*"
_IDENTITY = re.compile(rf"urn:fedsocial:({_NAME}):x25519:([0-9a-f]{{64}})")


@dataclass(frozen=True)
class Party:
    """What a certificate says. The server is the party named `server`, and it alone has hosts."""

    certificate: x509.Certificate
    name: str
    exchange_key: X25519PublicKey
    signing_key: str
    hosts: tuple[str, ...]

    @classmethod
    def of(cls, certificate: x509.Certificate) -> Self:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        [uri] = names.get_values_for_type(x509.UniformResourceIdentifier)
        identity = _IDENTITY.fullmatch(uri)
        hosts = tuple(str(name.value) for name in names if isinstance(name, x509.DNSName | x509.IPAddress))
        key = certificate.public_key()
        on_our_curve = isinstance(key, EllipticCurvePublicKey) and isinstance(key.curve, SECP256R1)
        if identity is None or (identity[1] == SERVER) != bool(hosts) or not on_our_curve:
            raise ValueError("not a fedsocial certificate")
        certificate.verify_directly_issued_by(certificate)
        exchange_key = X25519PublicKey.from_public_bytes(bytes.fromhex(identity[2]))
        X25519PrivateKey.generate().exchange(exchange_key)  # refuses a point that would make every shared key zero
        return cls(certificate, identity[1], exchange_key, key_text(cast(EllipticCurvePublicKey, key)), hosts)

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def digest(self) -> str:
        return self.certificate.fingerprint(hashes.SHA256()).hex()

    def date_problem(self) -> str | None:
        """Why the certificate can't be used today, and the fix."""
        start, end = self.certificate.not_valid_before_utc, self.certificate.not_valid_after_utc
        now = datetime.now(UTC)
        if now < start:
            return f"The certificate of {self.name} isn't valid until {start:%Y-%m-%d}. Check both machines' clocks."
        if now > end:
            return (
                f"The certificate of {self.name} expired on {end:%Y-%m-%d}. Run `fedsocial kit renew` at that site, "
                "then `fedsocial kit trust` with its new roster.pem at every other."
            )
        return None


def read_pem(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path and who may read it.") from error


def read_parties(path: Path) -> tuple[Party, ...]:
    """The parties whose certificates a PEM file holds."""
    try:
        return parties_in(read_pem(path))
    except ValueError as error:
        raise InputError(
            f"{path} is damaged, or isn't a fedsocial certificate or roster. Get a new copy from the kit it came from."
        ) from error


def parties_in(pem: bytes) -> tuple[Party, ...]:
    """Raises ValueError if it holds anything else."""
    try:
        return tuple(Party.of(certificate) for certificate in x509.load_pem_x509_certificates(pem))
    except (TypeError, x509.ExtensionNotFound, InvalidSignature, UnsupportedAlgorithm) as error:
        raise ValueError("not a fedsocial certificate") from error


def certify(key: EllipticCurvePrivateKey, name: str, hosts: Sequence[str]) -> Party:
    _check_name(name, hosts)
    exchange_key = exchange_key_of(key).public_key().public_bytes_raw().hex()
    identity = x509.UniformResourceIdentifier(f"urn:fedsocial:{name}:x25519:{exchange_key}")
    serial = x509.random_serial_number()
    # A TLS server lists the subjects that it trusts to anyone who dials it, so the subject doesn't name the party.
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"{serial:x}"[:16])])
    role = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
    now = datetime.now(UTC)
    return Party.of(
        x509.CertificateBuilder(subject, subject, key.public_key(), serial)
        .not_valid_before(now - _CLOCK_SLACK)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName([*map(_host_entry, hosts), identity]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([role]), critical=False)
        .sign(key, hashes.SHA256())
    )


def exchange_key_of(key: EllipticCurvePrivateKey) -> X25519PrivateKey:
    """Derived, so that a kit has one secret and one atomic write replaces it."""
    derivation = HKDF(hashes.SHA256(), length=32, salt=None, info=b"fedsocial exchange key")
    return X25519PrivateKey.from_private_bytes(derivation.derive(key.private_numbers().private_value.to_bytes(32)))


def _check_name(name: str, hosts: Sequence[str]) -> None:
    if not re.fullmatch(_NAME, name):
        raise InputError(
            f"{name!r} can't name a party. Use up to 64 ASCII letters, digits, dots, hyphens and underscores, "
            "beginning with a letter or digit."
        )
    if name.lower() == SERVER and not hosts:
        raise InputError(
            f"{name!r} is the server's name. Give a client another name, or give the server its host with --host."
        )
    if name != SERVER and hosts:
        raise InputError(f"Only the server has a host. Name this kit {SERVER!r}, or leave out --host.")


def _host_entry(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(_HOST, host.lower()):
            raise InputError(
                f"{host!r} isn't a host name or an IP address. Give it in ASCII, with no port, scheme or wildcard."
            ) from None
        return x509.DNSName(host.lower())
