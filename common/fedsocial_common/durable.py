"""Writes a file so that a crash or a loss of power leaves it whole."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from fedsocial_common.errors import FedsocialError


def write_bytes(path: Path, content: bytes) -> None:
    """Leave the old file or the new one, whole, whenever the process dies. Only the owner may read it."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            _flush(file.fileno())
        partial.replace(path)
        # Windows can't open a folder. There, flushing the file under its new name commits that name.
        entry = os.open(path, os.O_RDWR) if sys.platform == "win32" else os.open(path.parent, os.O_RDONLY)
        try:
            _flush(entry)
        finally:
            os.close(entry)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise FedsocialError(
            f"Can't write {path}: {error.strerror}. Nothing is lost: fix that, and give the same command again."
        ) from error


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There, fsync stops at the drive's cache. Network file systems have only fsync.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)
