"""What a report is made of. All of it is plain text, which the template escapes."""

import io
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np

from fedsocial_common.data.tables import write_table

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
    """`name` is its file's. The first `keys` columns say what a row is about, and the others hold figures."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    keys: int = 1

    @property
    def csv(self) -> bytes:
        text = io.StringIO()
        write_table(text, dict(zip(self.header, np.array(self.rows, object).T, strict=True)), "csv")
        return text.getvalue().encode(errors="replace")


@dataclass(frozen=True)
class Findings:
    """Plain sentences, with which the page opens."""

    learnt: Sequence[str] = ()
    spent: Sequence[str] = ()
    not_covered: Sequence[str] = ()
    gained: Sequence[str] = ()
    poisoning: Sequence[str] = ()


@dataclass(frozen=True)
class Section:
    """`recipes` has the settings that repeat it, under a heading for each run."""

    title: str
    findings: Findings
    paragraphs: Sequence[str]
    pictures: Sequence[Picture]
    tables: Sequence[Table]
    recipes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    command: str | None = None


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def shown(value: Any) -> str:
    """A setting's value, as a person would write it."""
    if isinstance(value, list | tuple):
        return ", ".join(map(shown, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.12g}"
    return "none" if value is None else str(value)
