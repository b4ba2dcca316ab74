"""The secure sum: each pair of clients shares a stream of words, which one adds and the other subtracts."""

import hmac
from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

Words = NDArray[np.uint64]
_BLOCK = 16  # `update_into` may ask for this much room to spare


class Keyring:
    """One client's own key, and the public keys that its roster vouches for."""

    def __init__(self, name: str, own: X25519PrivateKey, public: Mapping[str, X25519PublicKey]) -> None:
        self.name = name
        self._own = own
        self._public = public
        self._pairs: dict[str, bytes] = {}

    @classmethod
    def for_simulation(cls, names: Iterable[str]) -> dict[str, "Keyring"]:
        keys = {name: X25519PrivateKey.generate() for name in names}
        public = {name: key.public_key() for name, key in keys.items()}
        return {name: cls(name, key, public) for name, key in keys.items()}

    def key(self, other: str, use: bytes) -> bytes:
        """32 bytes that only the two clients know, different for each `use`."""
        if other not in self._pairs:
            pair = "\n".join(["fedsocial pair", *sorted([self.name, other])]).encode()
            self._pairs[other] = HKDF(SHA256(), 32, None, pair).derive(self._own.exchange(self._public[other]))
        return hmac.digest(self._pairs[other], use, "sha256")

    def mask(self, size: int, group: Iterable[str], request_digest: bytes) -> Words:
        """The masks of a group sum to zero modulo 2**64 if, and only if, all were told the same."""
        total, zeros, room = np.zeros(size, np.uint64), bytes(8 * size), bytearray(8 * size + _BLOCK)
        stream = np.frombuffer(room, "<u8", size)
        for other in group:
            if other != self.name:
                # Each key is used once, since the digest covers an attempt number that only rises.
                cipher = Cipher(algorithms.AES(self.key(other, b"mask" + request_digest)), modes.CTR(bytes(16)))
                cipher.encryptor().update_into(zeros, room)
                (np.add if self.name < other else np.subtract)(total, stream, out=total)
        return total
