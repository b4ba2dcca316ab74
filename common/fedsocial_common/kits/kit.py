"""A kit's folder.

kit.json         the format version and the ledger's notes; written last, so a folder that has it is a whole kit
key.pem          the private key with its certificate; never leaves the site
certificate.pem  the certificate alone, to hand out
roster.pem       every party's certificate, and the choice of keyholders
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedsocial_common.errors import InputError
from fedsocial_common.kits.party import SERVER, Party, exchange_key_of, parties_in, read_parties, read_pem
from fedsocial_common.kits.roster import Roster, keyholders_named_in
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.store import storage

MARKER, _KEY, _CERTIFICATE, _ROSTER = "kit.json", "key.pem", "certificate.pem", "roster.pem"
_FEW_PARTIES = 20  # so many are listed without being asked for


@dataclass(frozen=True)
class Kit:
    folder: Path
    party: Party
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            storage.read_json(folder / MARKER)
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

    def keyring(self) -> Keyring:
        signing_key = self.key.private_numbers().private_value
        return Keyring(self.name, self.exchange_key, self.roster.exchange_keys, signing_key)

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
        try:
            return self.vetted(_roster_in(read_pem(self.roster_file)))
        except ValueError as error:
            raise InputError(f"{self.roster_file} is damaged. Give `fedsocial kit trust` a new copy.") from error

    def vetted(self, roster: Roster) -> Roster:
        """Refuse a roster that this kit is not on."""
        if roster.parties.get(self.name) != self.party:
            raise InputError(
                f"The roster lacks this kit's own current certificate. Give `fedsocial kit trust` "
                f"{self.certificate_file} together with the other parties' certificates."
            )
        return roster

    def require(self, *, server: bool) -> None:
        """Refuse a kit of the other role, or one whose certificate isn't valid today."""
        if server and not self.is_server:
            raise InputError(f"{self.folder} is the kit of the client {self.name}. Give the server its own kit.")
        if self.is_server and not server:
            raise InputError(f"{self.folder} is the server's kit. Give this client its own.")
        if problem := self.party.date_problem():
            raise InputError(problem)

    def describe(self, *, in_full: bool = False) -> str:
        lines = [f"Kit of {self.name}. Its certificate, to hand out: {self.certificate_file}"]
        if not self.roster_file.exists():
            return f"{lines[0]}\nNo roster yet: give `fedsocial kit trust` every party's {_CERTIFICATE}."
        lines.append(f"Roster fingerprint, the same at every site: {self.roster.fingerprint}")
        parties = list(self.roster.parties.values())
        if len(parties) > _FEW_PARTIES and not in_full:
            lines.append(f"  {len(self.roster.clients):,} clients, which `fedsocial kit show` lists")
            parties = [self.roster.server]
        for party in parties:
            hosts = f" at {', '.join(party.hosts)}" if party.hosts else ""
            validity = party.date_problem() or f"valid until {party.certificate.not_valid_after_utc:%Y-%m-%d}"
            lines.append(f"  {party.name}{hosts}: {validity}")
        lines.append(f"Keyholders: {', '.join(self.roster.keyholders)}")
        return "\n".join(lines)


@lru_cache(1)  # clients that share a process check a large roster's signatures once
def _roster_in(pem: bytes) -> Roster:
    return Roster(parties_in(pem), keyholders_named_in(pem))
