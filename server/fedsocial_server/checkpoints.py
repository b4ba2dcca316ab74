"""How far a run has come, and that on disk."""

import json
import logging
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsocial_common import durable
from fedsocial_common.errors import FedsocialError
from fedsocial_common.store import storage
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.state import TrainingState
from fedsocial_server.journal import Journal

log = logging.getLogger("fedsocial")

_MASKED, _WEIGHTED = "sum/masked", "sum/weighted"


@dataclass
class Tally:
    """One purpose's summed releases, their ρ, and both again for those that held each client's upload."""

    releases: int = 0
    rho: float = 0.0
    clients: dict[str, tuple[int, float]] = field(default_factory=dict)

    def add(self, summed: list[str], rho: float) -> None:
        self.releases, self.rho = self.releases + 1, self.rho + rho
        for name in summed:
            releases, bought = self.clients.get(name, (0, 0.0))
            self.clients[name] = releases + 1, bought + rho


@dataclass
class Progress(TrainingState):
    journal: Journal = field(default_factory=Journal)
    tallies: dict[str, Tally] = field(default_factory=dict)
    # The mean so far of a step that takes several releases, each weighted by its ρ, with that ρ and the mean's noise.
    mean: NDArray[np.float64] | None = None
    mean_rho: float = 0.0
    mean_noise: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    delivered: list[str] = field(default_factory=list)  # who has the final model
    saves: int = 0


class Checkpoints:
    """Two copies, so that damage to one loses nothing."""

    def __init__(self, folder: Path) -> None:
        self._files = [folder / f"checkpoint-{copy}.safetensors" for copy in "ab"]

    def save(self, progress: Progress) -> None:
        progress.saves += 1
        current = progress.journal.current
        sums = {_MASKED: current.words if current else None, _WEIGHTED: progress.mean}
        arrays = progress.shared | {name: array for name, array in sums.items() if array is not None}
        fields = {name: value for name, value in vars(progress).items() if name not in ("shared", "mean")}
        fields["journal"] = progress.journal.model_dump(mode="json")
        fields["tallies"] = {purpose: vars(tally) for purpose, tally in progress.tallies.items()}
        content = storage.encode_arrays(arrays, fields | {"crc": _checksum(arrays, fields)})
        for file in self._files:
            durable.write_bytes(file, content)

    def latest(self) -> Progress | None:
        present, found = [file for file in self._files if file.exists()], []
        for file in present:
            try:
                found.append(_read(file))
            except storage.DamagedFileError:
                log.warning("%s is damaged; going on without it.", file)
        if len(present) == 2 and not found:
            raise FedsocialError(
                f"Both checkpoints in {present[0].parent} are damaged. Delete them to start the run again on what is "
                "left of its budget, or have each site finish with `fedsocial client --finish-now`."
            )
        return max(found, key=lambda progress: progress.saves, default=None)


def _read(file: Path) -> Progress:
    arrays, fields = storage.read_arrays(file)
    if fields.pop("crc", None) != _checksum(arrays, fields):
        raise storage.DamagedFileError(file)
    if "journal" not in fields:
        return _of_format_1(arrays, fields)
    journal, masked, mean = Journal(**fields.pop("journal")), arrays.pop(_MASKED, None), arrays.pop(_WEIGHTED, None)
    if journal.current is not None:
        journal.current.words = masked
    tallies = {purpose: Tally(**tally) for purpose, tally in fields.pop("tallies").items()}
    return Progress(arrays, journal=journal, tallies=tallies, mean=mean, **fields)


def _of_format_1(shared: Arrays, fields: dict[str, Any]) -> Progress:
    """It knew who made the last release of each purpose, but not what each purpose had cost."""
    tallies = {purpose: Tally(1, 0, dict.fromkeys(group, (1, 0))) for purpose, group in fields.pop("groups").items()}
    journal = Journal(attempts=fields.pop("attempt"), spent=fields.pop("spent"))
    return Progress(shared, journal=journal, tallies=tallies, **fields)


def _checksum(arrays: Arrays, fields: dict[str, Any]) -> int:
    """A file that is whole may still have changed on the disk."""
    crc = zlib.crc32(json.dumps(fields).encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(
            np.ascontiguousarray(array).data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), crc)
        )
    return crc
