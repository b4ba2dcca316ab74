"""What a report is made of. All of it is plain text, which the template escapes."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from fedsocial_common.summary import _METRICS

_PACKAGES = ("fedsocial", "flwr", "torch", "numpy", "scipy", "randomgen")
NOTHING = "–"


@dataclass(frozen=True)
class Picture:
    """`name` is its file's, without `.svg`."""

    name: str
    caption: str
    svg: bytes


@dataclass(frozen=True)
class Table:
    """The first `keys` columns say what a row is about. The others hold figures."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    keys: int = 1


@dataclass(frozen=True)
class Section:
    """`recipes` has the settings that repeat it, under a heading for each run."""

    title: str
    paragraphs: Sequence[str]
    pictures: Sequence[Picture]
    tables: Sequence[Table]
    recipes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    command: str | None = None


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric)


def shown(value: Any) -> str:
    """A setting's value, as a person would write it."""
    if isinstance(value, list | tuple):
        return ", ".join(map(shown, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.12g}"
    return "none" if value is None else str(value)
