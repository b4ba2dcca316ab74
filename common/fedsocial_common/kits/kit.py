"""A kit's folder, and the commands that make and change it.

kit.json         the format version; written last, so a folder that has it is a whole kit
key.pem          the private key with its certificate; never leaves the site
certificate.pem  the certificate alone, to hand out
roster.pem       every party's certificate
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedsocial_common.errors import InputError
from fedsocial_common.kits.party import SERVER, Party, certify, exchange_key_of, read_parties
from fedsocial_common.kits.roster import Roster
from fedsocial_common.store import storage

log = logging.getLogger("fedsocial")

_MARKER, _KEY, _CERTIFICATE, _ROSTER = "kit.json", "key.pem", "certificate.pem", "roster.pem"


@dataclass(frozen=True)
class Kit:
    folder: Path
    party: Party
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            storage.read_json(folder / _MARKER)
            key = serialization.load_pem_private_key((folder / _KEY).read_bytes(), password=None)
        except OSError as error:
            raise InputError(
                f"Can't open {folder} as a kit ({error.filename}: {error.strerror}). Name one party's folder, "
                "as made by `fedsocial provision` or `fedsocial kit new`."
            ) from error
        except (ValueError, TypeError) as error:
            raise storage.DamagedFileError(folder / _KEY) from error
        party = read_parties(folder / _KEY)[0]
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != party.certificate.public_key():
            raise storage.DamagedFileError(folder / _KEY)
        return cls(folder, party, key)

    @property
    def name(self) -> str:
        return self.party.name

    @property
    def is_server(self) -> bool:
        return self.name == SERVER

    @property
    def exchange_key(self) -> X25519PrivateKey:
        return exchange_key_of(self.key)

    @property
    def key_file(self) -> Path:
        return self.folder / _KEY

    @property
    def certificate_file(self) -> Path:
        return self.folder / _CERTIFICATE

    @property
    def roster_file(self) -> Path:
        return self.folder / _ROSTER

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    @cached_property
    def roster(self) -> Roster:
        if not self.roster_file.exists():
            raise InputError(
                f"The kit {self.folder} has no roster yet. Give `fedsocial kit trust` every party's {_CERTIFICATE}."
            )
        return _roster_for(self, [self.roster_file])

    def require(self, *, server: bool) -> None:
        """Refuse a kit of the other role, or one whose certificate isn't valid today."""
        if server and not self.is_server:
            raise InputError(f"{self.folder} is the kit of the client {self.name}. Give the server its own kit.")
        if self.is_server and not server:
            raise InputError(f"{self.folder} is the server's kit. Give this client its own.")
        if problem := self.party.date_problem():
            raise InputError(problem)

    def describe(self) -> str:
        lines = [f"Kit of {self.name}. Its certificate, to hand out: {self.certificate_file}"]
        if not self.roster_file.exists():
            return f"{lines[0]}\nNo roster yet: give `fedsocial kit trust` every party's {_CERTIFICATE}."
        lines.append(f"Roster fingerprint, the same at every site: {self.roster.fingerprint}")
        for party in self.roster.parties.values():
            hosts = f" at {', '.join(party.hosts)}" if party.hosts else ""
            validity = party.date_problem() or f"valid until {party.certificate.not_valid_after_utc:%Y-%m-%d}"
            lines.append(f"  {party.name}{hosts}: {validity}")
        return "\n".join(lines)


def new_kit(folder: Path, name: str, hosts: Sequence[str] = ()) -> Kit:
    """Make one party's kit, with no roster yet. The server's is named `server` and has hosts."""
    kit = _generate(folder, name, hosts)
    _create([kit], roster=None)
    return kit


def provision(hosts: Sequence[str], clients: Sequence[str], folder: Path) -> Roster:
    """Make folder/server and a kit for each client, all with their roster."""
    kits = [_generate(folder / SERVER, SERVER, hosts), *(_generate(folder / name, name, ()) for name in clients)]
    roster = Roster(kit.party for kit in kits)
    _create(kits, roster)
    return roster


def trust(folder: Path, certificates: Iterable[Path]) -> Roster:
    """Replace the kit's roster by the parties in these files: each a certificate.pem, or a whole roster.pem."""
    kit = Kit.open(folder)
    roster = _roster_for(kit, certificates)
    for problem in filter(None, (party.date_problem() for party in roster.parties.values())):
        log.warning(problem)
    storage.write_bytes(kit.roster_file, roster.pem)
    return roster


def renew(folder: Path, hosts: Sequence[str] = ()) -> Kit:
    """Give the kit a new key and certificate, and the server new hosts if any are named. The ledger stays.

    The kit's roster.pem gets the new certificate, so that one file is all that the other sites need to `trust`.
    """
    old = Kit.open(folder)
    kit = _generate(folder, old.name, hosts or old.party.hosts)
    roster = None
    if kit.roster_file.exists():
        roster = Roster([kit.party, *(party for party in read_parties(kit.roster_file) if party.name != kit.name)])
    _write(kit, roster)
    return kit


def _roster_for(kit: Kit, files: Iterable[Path]) -> Roster:
    roster = Roster(party for path in files for party in read_parties(path))
    if roster.parties.get(kit.name) != kit.party:
        raise InputError(
            f"The roster lacks this kit's own current certificate. Give `fedsocial kit trust` {kit.certificate_file} "
            "together with the other parties' certificates."
        )
    return roster


def _generate(folder: Path, name: str, hosts: Sequence[str]) -> Kit:
    key = ec.generate_private_key(ec.SECP256R1())
    return Kit(folder, certify(key, name, hosts), key)


def _create(kits: Sequence[Kit], roster: Roster | None) -> None:
    try:
        for kit in kits:
            if (kit.folder / _MARKER).exists() or kit.key_file.exists():
                raise InputError(f"{kit.folder} already holds a kit, which is never overwritten. Name another folder.")
        for kit in kits:
            kit.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't make a kit at {error.filename}: {error.strerror}. Name another folder.") from error
    for kit in kits:
        _write(kit, roster)


def _write(kit: Kit, roster: Roster | None) -> None:
    storage.write_bytes(kit.key_file, kit.key_pem + kit.party.pem)
    storage.write_bytes(kit.certificate_file, kit.party.pem)
    if roster is not None:
        storage.write_bytes(kit.roster_file, roster.pem)
    storage.write_json(kit.folder / _MARKER, {})
