"""Users on different clients who name each other exchange their vectors, in sealed parcels of a public size."""

import hashlib
import json
import logging
import secrets
from collections.abc import Collection

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from fedsocial_client.data.outcome import RemoteFriends
from fedsocial_common.data.ids import Names, as_names, positions
from fedsocial_common.data.records import Links
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.store.storage import Arrays

log = logging.getLogger("fedsocial")

_TAG_BYTES, _NONCE_BYTES = 16, 12
_MOST_SLOTS = 2_000_000  # in all of a client's parcels


def slots_for(shared: Arrays, clients: int) -> int:
    """How many links one parcel holds. The released counts add up to a few times the number of users."""
    mass = float(np.nan_to_num(np.sum(shared.get("count", 0), dtype=np.float64)))
    return int(np.clip(64 + 8 * mass / clients**2, 64, max(_MOST_SLOTS // clients, 64)))


class Parcels:
    """A link goes by a keyed hash of its two ids, which is the same at both ends."""

    def __init__(self, keyring: Keyring, others: Collection[str], run: str, links: Links, slots: int) -> None:
        self._keyring, self._run, self._slots = keyring, run, slots
        self._links = {other: self._tagged(other, links) for other in others}

    def offer_links(self) -> Arrays:
        if left_out := sum(max(len(links) - self._slots, 0) for links in self._links.values()):
            log.warning("%d links to other clients don't fit into the parcels, and are left out.", left_out)
        tags = {other: b"".join(list(links)[: self._slots]) for other, links in self._links.items()}
        return {other: self._seal(other, b"links", tags[other], _TAG_BYTES) for other in self._links}

    def offer_vectors(self, inbox: Arrays, users: Names, vectors: NDArray[np.float32]) -> Arrays:
        parcels, size = {}, _TAG_BYTES + 4 * vectors.shape[1]
        for other, links in self._links.items():
            mutual = [tag for tag in self._open(other, b"links", inbox, _TAG_BYTES) if tag in links]
            places = zip(mutual, positions(as_names(links[tag][0] for tag in mutual), users), strict=True)
            # Someone who names a friend and has no features has no vector.
            content = b"".join(tag + vectors[place].astype("<f4").tobytes() for tag, place in places if place >= 0)
            parcels[other] = self._seal(other, b"vectors", content, size)
        return parcels

    def take_vectors(self, inbox: Arrays, width: int) -> RemoteFriends:
        found = [
            (*links[slot[:_TAG_BYTES]], slot[_TAG_BYTES:])
            for other, links in self._links.items()
            for slot in self._open(other, b"vectors", inbox, _TAG_BYTES + 4 * width)
            if slot[:_TAG_BYTES] in links
        ]
        found.sort()
        vectors = np.frombuffer(b"".join(link[2] for link in found), "<f4").reshape(len(found), width)
        finite = np.clip(np.nan_to_num(vectors), -1e4, 1e4)
        return RemoteFriends(as_names(link[0] for link in found), as_names(link[1] for link in found), finite)

    def _tagged(self, other: str, links: Links) -> dict[bytes, tuple[str, str]]:
        there = links.clients.codes == positions(as_names([other]), links.clients.names)
        key, step = self._key(other, b"tags"), 1 if self._keyring.name < other else -1
        pairs = zip(
            links.users.names[links.users.codes[there]], links.friends.names[links.friends.codes[there]], strict=True
        )
        # Both ends keep the same links if there are too many, since both sort by the tag.
        return dict(
            sorted(
                (hashlib.blake2b(json.dumps(pair[::step]).encode(), key=key, digest_size=_TAG_BYTES).digest(), pair)
                for pair in pairs
            )
        )

    def _key(self, other: str, use: bytes) -> bytes:
        return self._keyring.key(other, b"parcel " + use + self._run.encode())

    def _seal(self, other: str, kind: bytes, content: bytes, size: int) -> NDArray[np.uint8]:
        nonce, padded = secrets.token_bytes(_NONCE_BYTES), content.ljust(self._slots * size, b"\0")
        sealed = AESGCM(self._key(other, kind)).encrypt(nonce, padded, self._keyring.name.encode())
        return np.frombuffer(nonce + sealed, np.uint8)

    def _open(self, other: str, kind: bytes, inbox: Arrays, size: int) -> list[bytes]:
        """The parcel's slots, or none if it is missing or isn't what its sender sealed."""
        sealed = inbox[other].tobytes() if other in inbox else b""
        try:
            content = AESGCM(self._key(other, kind)).decrypt(
                sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], other.encode()
            )
        except (InvalidTag, ValueError):
            return []
        if len(content) != self._slots * size:
            return []
        return [content[start : start + size] for start in range(0, len(content), size)]
