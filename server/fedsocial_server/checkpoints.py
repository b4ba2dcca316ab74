"""How far a run has come, and that on disk."""

import json
import logging
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedsocial_common.errors import FedsocialError
from fedsocial_common.store import storage
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.state import TrainingState

log = logging.getLogger("fedsocial")


@dataclass
class Progress(TrainingState):
    groups: dict[str, list[str]] = field(default_factory=dict)  # who made the last release of each purpose
    attempt: int = 0
    spent: float = 0.0  # ρ, with every attempt counted
    history: list[dict[str, Any]] = field(default_factory=list)
    delivered: list[str] = field(default_factory=list)  # who has the final model
    saves: int = 0


class Checkpoints:
    """Two files, written in turn, so that damage to one loses a round at most."""

    def __init__(self, folder: Path) -> None:
        self._files = [folder / f"checkpoint-{turn}.safetensors" for turn in "ab"]

    def save(self, progress: Progress) -> None:
        progress.saves += 1
        fields = {name: value for name, value in vars(progress).items() if name != "shared"}
        fields["crc"] = _checksum(progress.shared, fields)
        storage.write_arrays(self._files[progress.saves % 2], progress.shared, fields)

    def save_both(self, progress: Progress) -> None:
        """For a state that the run must never go back behind."""
        for _ in self._files:
            self.save(progress)

    def latest(self) -> Progress | None:
        present, found = [file for file in self._files if file.exists()], []
        for file in present:
            try:
                shared, fields = storage.read_arrays(file)
                if fields.pop("crc", None) != _checksum(shared, fields):
                    raise storage.DamagedFileError(file)
                found.append(Progress(shared, **fields))
            except storage.DamagedFileError:
                log.warning("%s is damaged; going on without it.", file)
        if len(present) == 2 and not found:
            raise FedsocialError(
                f"Both checkpoints in {present[0].parent} are damaged. Restore one from a backup, or delete them "
                "to start the run again on what is left of its budget."
            )
        return max(found, key=lambda progress: progress.saves, default=None)


def _checksum(shared: Arrays, fields: dict[str, Any]) -> int:
    """A file that is whole may still have changed on the disk."""
    crc = zlib.crc32(json.dumps(fields).encode())
    for name, array in sorted(shared.items()):
        crc = zlib.crc32(array.tobytes(), zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), crc))
    return crc
