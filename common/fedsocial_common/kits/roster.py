"""The certificates of the server and all clients, and which clients are keyholders."""

import hashlib
import re
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from fedsocial_common.errors import InputError
from fedsocial_common.kits.party import SERVER, Party
from fedsocial_common.privacy.members import KEYHOLDERS, Members, default_keyholders

_CHOICE = re.compile(rb"^Keyholders: (.*)$", re.MULTILINE)


class Roster:
    """The same certificates and keyholders make the same roster, in whatever order and however often each is given."""

    def __init__(self, parties: Iterable[Party], keyholders: Collection[str] = ()) -> None:
        distinct = sorted({party.digest: party for party in parties}.values(), key=lambda party: party.name)
        _check_unique(distinct)
        self.parties: Mapping[str, Party] = {party.name: party for party in distinct}
        self.clients = tuple(name for name in self.parties if name != SERVER)
        if SERVER not in self.parties:
            raise InputError("A roster needs the server's certificate. Add the certificate.pem of the server's kit.")
        if not self.clients:
            raise InputError("A roster needs at least one client. Name every client of the federation.")
        self.keyholders = tuple(sorted(set(keyholders))) or default_keyholders(self.clients)
        _check_keyholders(self.keyholders, self.clients)
        self.server = self.parties[SERVER]
        self.hosts = self.server.hosts
        self.exchange_keys: Mapping[str, X25519PublicKey] = {
            name: self.parties[name].exchange_key for name in self.clients
        }
        # The default choice follows from the certificates, so the fingerprint covers it without a line of its own.
        chosen = self.keyholders != default_keyholders(self.clients)
        choice = f"Keyholders: {','.join(self.keyholders)}\n".encode() if chosen else b""
        self.pem = choice + b"".join(party.pem for party in distinct)
        self.fingerprint = "-".join(textwrap.wrap(hashlib.sha256(self.pem).hexdigest(), 8))

    @cached_property
    def members(self) -> Members:
        keys = {name: self.parties[name].signing_key for name in self.keyholders}
        return Members(frozenset(self.clients), keys, self.fingerprint)

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: party.digest for name, party in self.parties.items()}

    def grown(self, parties: Iterable[Party], keyholders: Collection[str] = ()) -> "Roster":
        """With these parties too. The keyholders stay, unless others are named or there are too few."""
        larger = Roster([*self.parties.values(), *parties], keyholders)
        newcomers = [name for name in larger.clients if name not in self.parties]
        kept = [*self.keyholders, *newcomers[: max(KEYHOLDERS - len(self.keyholders), 0)]]
        return larger if keyholders else Roster(larger.parties.values(), kept)

    def changes_since(self, earlier: "Roster") -> list[str]:
        now, then = self.digests, earlier.digests
        changes = {
            "Added": [name for name in now if name not in then],
            "Removed": [name for name in then if name not in now],
            "New certificate": [name for name in now if then.get(name, now[name]) != now[name]],
            "New keyholders": [name for name in self.keyholders if name not in earlier.keyholders],
            "No longer keyholders": [name for name in earlier.keyholders if name not in self.keyholders],
        }
        return [f"{what}: {', '.join(names)}" for what, names in changes.items() if names]


def keyholders_named_in(pem: bytes) -> list[str]:
    """Those that a roster's file chooses, if it does."""
    choice = _CHOICE.search(pem)
    return choice[1].decode(errors="replace").strip().split(",") if choice else []


def some_names(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def _check_keyholders(keyholders: Sequence[str], clients: Sequence[str]) -> None:
    if strangers := [name for name in keyholders if name not in clients]:
        raise InputError(f"The keyholder {strangers[0]!r} isn't a client of the roster. Name others with --keyholders.")
    if len(keyholders) < (needed := min(KEYHOLDERS, len(clients))):
        raise InputError(
            f"A roster of {len(clients):,} clients needs {needed} keyholders or more, and has {len(keyholders)}. "
            "Name more with --keyholders."
        )


def _check_unique(parties: Iterable[Party]) -> None:
    owners: defaultdict[tuple[str, str | bytes], list[str]] = defaultdict(list)
    for party in parties:
        owners["name", party.name.lower()].append(party.name)  # names become folders, and some disks ignore case
        owners["key", party.signing_key].append(party.name)
        owners["key", party.exchange_key.public_bytes_raw()].append(party.name)
        owners["subject", party.certificate.subject.public_bytes()].append(party.name)  # TLS looks roots up by it
    for (kind, _), names in owners.items():
        if len(names) > 1:
            raise InputError(
                f"The certificates of {' and '.join(names)} have the same {kind}. Each party needs a name and a kit "
                "of its own; after a renewal, leave the old certificate out."
            )
