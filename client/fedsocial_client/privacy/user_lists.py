"""Who was admitted to each run, as keyed hashes of their ids. A list is written once, and outlives its users' rows."""

import hashlib
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Names
from fedsocial_common.store import storage

Hashes = NDArray[np.uint64]


@dataclass
class UserLists:
    """A simulation's have no `folder`."""

    key: str
    folder: Path | None = None
    _unstored: dict[str, Hashes] = field(default_factory=dict)

    def hashes(self, users: Names) -> Hashes:
        keyed, digests = hashlib.blake2b(key=bytes.fromhex(self.key), digest_size=8), []
        for user in users.tolist():
            one = keyed.copy()
            one.update(user.encode())
            digests.append(one.digest())
        return np.frombuffer(b"".join(digests), "<u8")

    def write(self, run: str, hashes: Hashes) -> None:
        ordered = np.sort(hashes)
        if self.folder is None:
            self._unstored[run] = ordered
        else:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            storage.write_arrays(_file(self.folder, run), {"hashes": ordered}, {"crc": zlib.crc32(ordered.data)})

    def read(self, run: str) -> Hashes | None:
        """Sorted. None if the list is missing or damaged."""
        if self.folder is None:
            return self._unstored.get(run)
        with suppress(FileNotFoundError, storage.DamagedFileError, KeyError):
            arrays, fields = storage.read_arrays(_file(self.folder, run))
            if zlib.crc32(arrays["hashes"].data) == fields["crc"]:
                return arrays["hashes"]
        return None


def among(hashes: Hashes, ordered: Hashes) -> NDArray[np.bool_]:
    """Which of the `hashes` are in the sorted list. It is many times quicker if they are sorted too."""
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    return np.asarray(ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes)


def _file(folder: Path, run: str) -> Path:
    """The server chooses a run's id, and some disks would take two ids that differ in case for one name."""
    return folder / f"{hashlib.sha256(run.encode()).hexdigest()[:32]}.safetensors"
