"""Users on different clients who name each other exchange their vectors, in sealed parcels of a public size."""

import logging
import secrets
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from fedsocial_client.data.outcome import RemoteFriends
from fedsocial_client.data.rows import Singles
from fedsocial_common.data.ids import Names, Positions, as_names, keys, positions
from fedsocial_common.data.records import Links
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.store.storage import Arrays

log = logging.getLogger("fedsocial")

_NONCE_BYTES = 12
_FEWEST, _MOST_LINKS, _MOST_VECTORS = 64, 8_000_000, 1_000_000  # in one parcel, and in all of a client's
_LINKS_A_USER, _LARGE_SITE = 96, 2  # what the parcels have room for, among sites of equal size
_LARGEST_VALUE = 1e4
_LINK = np.dtype([("tag", "<u8"), ("vector", "<u4")])

Tags = NDArray[np.uint64]


@dataclass(frozen=True)
class Slots:
    """How many links and vectors one parcel holds."""

    links: int
    vectors: int


def slots_for(shared: Arrays, clients: int) -> Slots:
    """From the released number of users."""
    users = float(np.nan_to_num(shared["users" if "users" in shared else "count"][0]))
    links = int(np.clip(_FEWEST + _LINKS_A_USER * users / clients**2, _FEWEST, max(_MOST_LINKS // clients, _FEWEST)))
    vectors = int(np.clip(_FEWEST + _LARGE_SITE * users / clients, _FEWEST, max(_MOST_VECTORS // clients, _FEWEST)))
    return Slots(links, min(vectors, links))


class Parcels:
    """A link goes by a tag: a keyed one-way hash of its two ids, which is the same at both ends. 0 is an empty slot."""

    def __init__(self, keyring: Keyring, others: Collection[str], run: str, links: Links, slots: Slots) -> None:
        self._keyring, self._run, self._slots, self._links = keyring, run, slots, links
        self._ends = np.stack([keys(ids.names)[ids.codes] for ids in (links.users, links.friends)], axis=1)
        homes = dict(zip(others, positions(as_names(others), links.clients.names), strict=True))
        self._tagged = {
            other: self._tags(other, np.flatnonzero(links.clients.codes == homes[other])) for other in others
        }

    def offer_links(self) -> Arrays:
        if left_out := sum(max(len(tags) - self._slots.links, 0) for tags, _ in self._tagged.values()):
            log.warning("%d links to other clients don't fit into the parcels, and are left out.", left_out)
        # Both ends keep the same links if there are too many, since both sort by the tag.
        size = 8 * self._slots.links
        return {
            other: self._seal(other, b"links", tags.tobytes()[:size], size) for other, (tags, _) in self._tagged.items()
        }

    def offer_vectors(self, inbox: Arrays, users: Names, vectors: Singles) -> Arrays:
        """Each mutual link with the number of its user's vector, and then each of those vectors once."""
        parcels, slots, user_of = {}, self._slots, self._links.users.within(users)
        for other, (tags, links) in self._tagged.items():
            theirs = np.frombuffer(self._open(other, b"links", inbox, 8 * slots.links), "<u8")
            # Someone who names a friend and has no features has no vector.
            mutual = np.isin(tags, theirs) & (user_of[links] >= 0)
            senders, vector = np.unique(user_of[links[mutual]], return_inverse=True)
            if len(senders) > slots.vectors:
                log.warning("%d users' vectors don't fit into the parcel for %s.", len(senders) - slots.vectors, other)
            index, fits = np.zeros(slots.links, _LINK), vector < slots.vectors
            index["tag"][: fits.sum()], index["vector"][: fits.sum()] = tags[mutual][fits], vector[fits]
            content = index.tobytes() + vectors[senders[: slots.vectors]].astype("<f4").tobytes()
            parcels[other] = self._seal(other, b"vectors", content, self._size(vectors.shape[1]))
        return parcels

    def take_vectors(self, inbox: Arrays, width: int) -> RemoteFriends:
        found, tables, slots = [np.zeros((3, 0), np.int64)], [np.zeros((0, width), np.float32)], self._slots
        for other, (tags, links) in self._tagged.items():
            if content := self._open(other, b"vectors", inbox, self._size(width)):
                index = np.frombuffer(content, _LINK, slots.links)
                index = index[index["vector"] < slots.vectors]
                _, ours, theirs = np.intersect1d(tags, index["tag"], return_indices=True)
                named, first, friend = np.unique(self._links.friends.codes[links[ours]], True, True)
                table = np.frombuffer(content, "<f4", offset=slots.links * _LINK.itemsize).reshape(slots.vectors, width)
                found.append(np.stack([links[ours], friend + sum(map(len, tables)), named[friend]]))
                tables.append(table[index["vector"][theirs[first]]])
        link, friend, name = np.hstack(found)[:, np.argsort(np.hstack(found)[0])]
        names = np.empty(sum(map(len, tables)), object)
        names[friend] = self._links.friends.names[name]
        vectors = np.clip(np.nan_to_num(np.vstack(tables)), -_LARGEST_VALUE, _LARGEST_VALUE)
        return RemoteFriends(self._links.users.take(link), friend, names, vectors)

    def _size(self, width: int) -> int:
        return self._slots.links * _LINK.itemsize + 4 * self._slots.vectors * width

    def _tags(self, other: str, links: Positions) -> tuple[Tags, Positions]:
        """Sorted, with their links. A tag is half of AES(block) ⊕ block, for the block of the two ids' hashes."""
        if not len(links):
            return np.zeros(0, np.uint64), links
        blocks = np.ascontiguousarray(self._ends[links, :: 1 if self._keyring.name < other else -1], "<u8")
        encrypted = Cipher(algorithms.AES(self._key(other, b"tags")), modes.ECB()).encryptor().update(blocks.tobytes())
        tags = np.frombuffer(encrypted, "<u8")[::2] ^ blocks[:, 0]
        return np.sort(tags), links[np.argsort(tags)]

    def _key(self, other: str, use: bytes) -> bytes:
        return self._keyring.key(other, b"parcel " + use + self._run.encode())

    def _seal(self, other: str, kind: bytes, content: bytes, size: int) -> NDArray[np.uint8]:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = AESGCM(self._key(other, kind)).encrypt(nonce, content.ljust(size, b"\0"), self._keyring.name.encode())
        return np.frombuffer(nonce + sealed, np.uint8)

    def _open(self, other: str, kind: bytes, inbox: Arrays, size: int) -> bytes:
        """Nothing, if the parcel is missing or isn't what its sender sealed."""
        sealed = inbox[other].tobytes() if other in inbox else b""
        try:
            content = AESGCM(self._key(other, kind)).decrypt(
                sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], other.encode()
            )
        except (InvalidTag, ValueError):
            return b""
        return content if len(content) == size else b""
