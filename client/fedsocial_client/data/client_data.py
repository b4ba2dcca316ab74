"""The tables that one client holds."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np

from fedsocial_common.data import tables
from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.data.records import Features, Interactions, Labels, Links

Observed = Interactions | Labels


@dataclass(frozen=True)
class ClientData:
    """`valid` rows serve to weigh models on. They are never trained on or released."""

    rows: Observed
    links: Links = field(default_factory=Links.none)
    features: Features | None = None
    valid: Observed | None = None
    residents: Collection[str] = ()  # users who live here even if no table names them

    @classmethod
    def read(
        cls,
        data: tables.Source,
        *,
        task: str | None,
        friends: tables.Source | None = None,
        features: tables.Source | None = None,
        valid: tables.Source | None = None,
        columns: tuple[str, ...] | None = None,
        scale: tuple[float, float] | None = None,
        labels: Names | None = None,
    ) -> "ClientData":
        """A deployed client reads its files before it is told the task."""
        traits = None if features is None else tables.read_features(features)
        rows = read_rows(data, task=task, features=traits, columns=columns, scale=scale, labels=labels)
        if valid is not None:
            checks = read_rows(valid, task=task, features=traits, columns=columns, scale=scale, labels=labels)
            require_comparable(valid, checks, rows)
        users = rows.users.names if traits is None else traits.users
        links = Links.none() if friends is None else tables.read_links(friends, users=users)
        return cls(rows, links, traits, None if valid is None else checks)

    def users(self) -> Names:
        """All who live here: those with rows or features, and those who name a friend."""
        if self.features is not None:
            return self.features.users
        return as_names(sorted({*self.rows.users.names, *self.links.users.names, *self.residents}))

    def fingerprints(self) -> dict[str, str]:
        """Tell whether a run folder was made from these tables. They never leave the client."""
        parts = {"DATA": self.rows, "--friends": self.links, "--features": self.features, "--valid": self.valid}
        return {name: fingerprint(part) for name, part in parts.items()}


def read_rows(
    source: tables.Source,
    *,
    task: str | None,
    features: Features | None,
    columns: tuple[str, ...] | None,
    scale: tuple[float, float] | None,
    labels: Names | None,
) -> Observed:
    if features is not None:
        return tables.read_labels(source, columns=columns, allowed=labels, featured=features.users)
    rated = None if task is None else task == "rating"
    return tables.read_interactions(source, rated=rated, columns=columns, scale=scale if rated is not False else None)


def require_comparable(source: tables.Source, checks: Observed, rows: Observed) -> None:
    """Rows to score on may be all of new users, or all of new items, but not both."""
    if (
        isinstance(checks, Interactions)
        and isinstance(rows, Interactions)
        and set(rows.items.names).isdisjoint(checks.items.names)
    ):
        tables.require_shared_ids(source, "user or item", checks.users.names, rows.users.names)


def fingerprint(value: Any) -> str:
    if is_dataclass(value):
        content = "".join(fingerprint(getattr(value, part.name)) for part in fields(value)).encode()
    elif isinstance(value, dict):
        content = "".join(name + fingerprint(value[name]) for name in sorted(value)).encode()
    elif isinstance(value, np.ndarray):
        content = "\0".join(value).encode() if value.dtype == object else value.tobytes()
    else:
        content = repr(value).encode()
    return hashlib.sha256(content).hexdigest()
