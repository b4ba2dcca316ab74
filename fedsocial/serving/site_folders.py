"""A site's run folders lie side by side. A link names the one in service, and `NAME.previous` the one before it."""

import os
from pathlib import Path

from fedsocial_common.store.run_folder import RunFolder

_PREVIOUS = ".previous"


def served_link(path: Path) -> Path | None:
    """The link under which this run folder is in service, or was last."""
    path = path.absolute()
    links = [path] if path.is_symlink() else [link for link in links_beside(path) if _target(link) == _target(path)]
    return links[0].with_name(links[0].name.removesuffix(_PREVIOUS)) if links else None


def links_beside(path: Path) -> list[Path]:
    return [each for each in _entries(path.absolute().parent) if each.is_symlink()]


def in_service(path: Path) -> list[Path]:
    """This run folder, and if it is under a link, the one that is served and the one kept to go back to."""
    link = served_link(path)
    others = [] if link is None else [link, link.with_name(link.name + _PREVIOUS)]
    return list(dict.fromkeys(each.resolve() for each in (path, *filter(Path.is_dir, others))))


def runs_beside(path: Path) -> list[Path]:
    folders = (each for each in _entries(path.resolve().parent) if not each.is_symlink())
    # Unlike Path.exists, this takes another account's folder for none.
    return [each for each in folders if os.path.exists(RunFolder(each).description)]  # noqa: PTH110


def _target(path: Path) -> str:
    return os.path.realpath(path)  # unlike Path.resolve, it doesn't raise for a loop of links


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:  # a run folder may lie in one that can't be listed
        return []
