"""The certificates of the server and all clients."""

import hashlib
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fedsocial_common.errors import InputError
from fedsocial_common.kits.party import SERVER, Party


class Roster:
    """The same certificates make the same roster, in whatever order and however often each is given."""

    def __init__(self, parties: Iterable[Party]) -> None:
        distinct = sorted({party.digest: party for party in parties}.values(), key=lambda party: party.name)
        _check_unique(distinct)
        self.parties: Mapping[str, Party] = {party.name: party for party in distinct}
        self.clients = tuple(name for name in self.parties if name != SERVER)
        if SERVER not in self.parties:
            raise InputError("A roster needs the server's certificate. Add the certificate.pem of the server's kit.")
        if not self.clients:
            raise InputError("A roster needs at least one client. Name every client of the federation.")
        self.server = self.parties[SERVER]
        self.hosts = self.server.hosts
        self.exchange_keys: Mapping[str, X25519PublicKey] = {
            name: self.parties[name].exchange_key for name in self.clients
        }
        self.pem = b"".join(party.pem for party in distinct)
        self.fingerprint = "-".join(textwrap.wrap(hashlib.sha256(self.pem).hexdigest(), 8))


def _check_unique(parties: Iterable[Party]) -> None:
    owners: defaultdict[tuple[str, str | bytes], list[str]] = defaultdict(list)
    for party in parties:
        tls_key = party.certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        owners["name", party.name.lower()].append(party.name)  # names become folders, and some disks ignore case
        owners["key", tls_key].append(party.name)
        owners["key", party.exchange_key.public_bytes_raw()].append(party.name)
        owners["subject", party.certificate.subject.public_bytes()].append(party.name)  # TLS looks roots up by it
    for (kind, _), names in owners.items():
        if len(names) > 1:
            raise InputError(
                f"The certificates of {' and '.join(names)} have the same {kind}. Each party needs a name and a kit "
                "of its own; after a renewal, leave the old certificate out."
            )
