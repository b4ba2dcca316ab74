"""Who takes part in a secure sum, which sets of keyholders a client can rely on, and their signatures on a void."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

KEYHOLDERS = 8  # the fewest that a roster of more clients may have. More are harder to corrupt, and cost more pads


@dataclass(frozen=True)
class Members:
    """What the roster says: its N `clients`, its H `keyholders` with their public signing keys, and its hash."""

    clients: frozenset[str]
    keyholders: Mapping[str, str]
    fingerprint: str

    @classmethod
    def for_simulation(cls, clients: Iterable[str], fingerprint: str) -> Self:
        names = frozenset(clients)
        keys = {name: simulated_signing_key(name) for name in default_keyholders(names)}
        public = {name: ec.derive_private_key(key, ec.SECP256R1()).public_key() for name, key in keys.items()}
        return cls(names, {name: key_text(key) for name, key in public.items()}, fingerprint)

    def trustworthy(self, keyholders: Collection[str], *, client: str, colluders: int) -> bool:
        """Whether one of these keyholders is sure to be honest: the client itself, or one of more than H/2 and t."""
        distinct = self.keyholders.keys() & set(keyholders)
        return client in distinct or len(distinct) > max(len(self.keyholders) / 2, colluders)

    def allows_for(self, colluders: int) -> bool:
        """Whether there are 2t + 1 keyholders, or every client is one."""
        return len(self.keyholders) >= min(2 * colluders + 1, len(self.clients))

    def least_uploads(self, *, exact: bool, colluders: int) -> int:
        """The least m. An exact sum must hold another honest client's, or it would hide nobody."""
        return colluders + 2 if exact else min(2, len(self.clients))


def default_keyholders(clients: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(clients)[:KEYHOLDERS])


def simulated_signing_key(name: str) -> int:
    """A simulation's keys protect nobody, so they follow from the names."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:16]) + 1


def key_text(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.X962, PublicFormat.CompressedPoint).hex()


def void_statement(run: str, attempt: int, digest: str) -> bytes:
    """What a keyholder signs: it hasn't opened this attempt, and never will."""
    return json.dumps(["fedsocial void", run, attempt, digest]).encode()


def signers(statement: bytes, signatures: Mapping[str, str], keys: Mapping[str, str]) -> list[str]:
    """Those of the `keys`' owners whose signature is on the statement."""
    return [name for name, key in keys.items() if name in signatures and _verifies(key, signatures[name], statement)]


@lru_cache  # every client of a simulation is shown the same
def _verifies(key: str, signature: str, statement: bytes) -> bool:
    try:
        public = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), bytes.fromhex(key))
        public.verify(bytes.fromhex(signature), statement, ec.ECDSA(SHA256()))
    except (InvalidSignature, ValueError):
        return False
    return True
