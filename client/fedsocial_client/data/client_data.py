"""The tables that one client holds."""

import hashlib
import logging
from collections.abc import Collection
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from fedsocial_common.data import tables
from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.data.records import Features, Homes, Interactions, Labels, Links
from fedsocial_common.data.spelling import require_same_spelling
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import RowOptions

log = logging.getLogger("fedsocial")

Observed = Interactions | Labels


@dataclass(frozen=True)
class ClientData:
    """`valid` rows serve to weigh models on. They are never trained on or released."""

    rows: Observed
    links: Links = field(default_factory=Links.none)
    features: Features | None = None
    valid: Observed | None = None
    residents: Collection[str] = ()  # users who live here even if no table names them
    homes: Homes | None = None  # if DATA names its users' clients, which a simulation then keeps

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
        options: RowOptions | None = None,
        period: tables.Period | None = None,
        known_users: Collection[str] = (),
    ) -> "ClientData":
        """A deployed client reads its files before it is told the task. Links may also be of the `known_users`."""
        options = options or RowOptions()
        in_data: list[Homes] = []
        elsewhere: list[Homes] = []
        traits = None if features is None else tables.read_features(features, homes=elsewhere)
        read = partial(read_rows, task=task, features=traits, columns=columns, scale=scale, labels=labels)
        rows, checks = read(data, options=options, period=period, homes=in_data, weighed=True), None
        if valid is not None:
            checks = unseen(valid, read(valid, options=options, period=period, homes=elsewhere), rows)
        links = Links.none()
        if friends is not None:
            users = np.r_[rows.users.names if traits is None else traits.users, as_names(known_users)]
            links = tables.read_links(friends, users=users, options=options, homes=elsewhere)
        homes = None
        if in_data:
            homes = reduce(Homes.completed, [*in_data, *elsewhere, Homes(links.friends, links.clients)])
        return cls(rows, links, traits, checks, homes=homes)

    def users(self) -> Names:
        """All who live here: those with rows or features, and those who name a friend."""
        if self.features is not None:
            return self.features.users
        return as_names(sorted(dict.fromkeys([*self.rows.users.names, *self.links.users.names, *self.residents])))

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
    options: RowOptions | None = None,
    period: tables.Period | None = None,
    homes: list[Homes] | None = None,
    weighed: bool = False,
) -> Observed:
    if features is not None:
        return tables.read_labels(
            source, columns=columns, allowed=labels, featured=features.users, options=options, homes=homes
        )
    rated = None if task is None else task == "rating"
    return tables.read_interactions(
        source, rated=rated, columns=columns, scale=scale, options=options, period=period, homes=homes, weighed=weighed
    )


def unseen(source: tables.Source, checks: Observed, rows: Observed, what: str = "DATA") -> Observed:
    """The rows to score on, without those whose answer is among the `rows` that a model learns from."""
    name = tables.name_of(source)
    if isinstance(checks, Interactions) and isinstance(rows, Interactions):
        require_same_spelling(checks.users, name, rows.users.names, what, "user")
        require_same_spelling(checks.items, name, rows.items.names, what, "item")
        if what == "DATA" and set(rows.items.names).isdisjoint(checks.items.names):  # new users or items, not both
            tables.require_shared_ids(source, "user or item", checks.users.names, rows.users.names)
        seen, subject = checks.pairs_in(rows), "a user and an item"
    else:
        seen, subject = checks.users.within(rows.users.names) >= 0, "a user"
    if seen.all():
        raise InputError(
            f"Every row of {name} that would be scored has {subject} that the model learns from in {what}, so none "
            "can measure it. Give other rows, or a share such as --test 0.2."
        )
    if seen.any():
        counts = f"{seen.sum():,} of its {len(seen):,}"
        log.info("%s: %s rows to score on have %s that %s has too, and are left out.", name, counts, subject, what)
    return checks.take(~seen) if seen.any() else checks


def fingerprint(value: Any) -> str:
    if is_dataclass(value):
        content = "".join(map(fingerprint, _deciding_parts(value))).encode()
    elif isinstance(value, dict):
        content = "".join(name + fingerprint(value[name]) for name in sorted(value)).encode()
    elif isinstance(value, np.ndarray):
        content = "\0".join(value).encode() if value.dtype == object else value.tobytes()
    else:
        content = repr(value).encode()
    return hashlib.sha256(content).hexdigest()


def _deciding_parts(record: Any) -> list[Any]:
    """Stored run folders hold these fingerprints, so a column that a table doesn't have must not change them."""
    if isinstance(record, Links):
        return [record.users, record.friends, record.clients]
    if isinstance(record, Interactions):
        more = {"times": record.times, "strengths": record.without_implied_strengths().strengths}
        present = [{name: column} for name, column in more.items() if column is not None]
        return [record.users, record.items, record.ratings, *present]
    return [getattr(record, part.name) for part in fields(record)]
