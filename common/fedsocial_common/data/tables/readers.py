"""Each kind of table that the product reads, with the checks that are particular to it."""

import logging
from collections.abc import Sequence

import numpy as np

from fedsocial_common.data.ids import Ids, Names, Positions, as_names, positions
from fedsocial_common.data.records import Features, Interactions, Labels, Links, last_of_each
from fedsocial_common.data.tables import columns as kinds
from fedsocial_common.data.tables.columns import plain, some
from fedsocial_common.data.tables.table import Source, Table, name_of, read
from fedsocial_common.data.tables.text import BREAK
from fedsocial_common.errors import InputError

log = logging.getLogger("fedsocial")

_TOTALS = ("total", "totals", "grandtotal", "sum")


def read_interactions(
    source: Source,
    *,
    rated: bool | None,
    columns: Sequence[str] | None = None,
    scale: tuple[float, float] | None = None,
) -> Interactions:
    """`rated` says whether ratings are needed (True), ignored (False), or read if the table has them (None)."""
    table = read(source, kinds.INTERACTIONS[rated], columns)
    ratings = table.numbers[:, 0].astype(np.float64, copy=False) if table.number_names else None
    if ratings is not None and scale is not None:
        low, high = scale
        table.refuse(
            (ratings < low) | (ratings > high),
            lambda row: f"the rating {ratings[row]:g} is off the scale of {low:g} to {high:g}. Correct it or --scale.",
        )
    rows = last_of_each(table.ids["user"], table.ids["item"])
    if repeats := len(table.lines) - len(rows):
        log.info("%s: %d rows repeat a user and an item. The last of each counts.", table.name, repeats)
    return Interactions(_at(table, "user", rows), _at(table, "item", rows), None if ratings is None else ratings[rows])


def read_links(source: Source, *, users: Names | None = None) -> Links:
    """`users` are those of the main table, some of whom must appear here."""
    table = read(source, kinds.LINKS)
    if not len(table.lines):
        return Links.none()
    naming, named = table.ids["user"], table.ids["friend"]
    clients = table.ids.get("client", Ids(as_names([""]), np.zeros(len(naming), np.int64)))
    if users is not None:
        _check_overlap(table, users)
    pairs = naming.codes * len(named.names) + named.codes
    _, first, link = np.unique(pairs, return_index=True, return_inverse=True)
    home = np.zeros(len(first), np.int64)
    np.maximum.at(home, link, clients.codes)  # "" sorts first, so a row that names a client outranks one that doesn't
    table.refuse(
        (clients.codes != home[link]) & (clients.names != "")[clients.codes],
        lambda row: f"another row puts the friend {named.texts()[row]!r} on another client. Keep one of the two.",
    )
    distrusted = np.zeros(len(first), np.bool_)
    distrusted[link[(table.numbers <= 0).any(axis=1)]] = True
    if distrusted.any():
        log.warning("%s: %d links of weight 0 or less were left out as distrust.", table.name, distrusted.sum())
    selves = (naming.within(named.names) == named.codes)[first]
    return Links(_at(table, "user", first), _at(table, "friend", first), Ids(clients.names, home)).take(
        ~distrusted & ~selves
    )


def read_names(source: Source) -> Names:
    """A catalogue or a list of labels: sorted, and each once."""
    return read(source, kinds.NAMES).ids["id"].names


def read_questions(source: Source, *, with_items: bool) -> tuple[Ids, Ids | None]:
    """The user of every row, in order, and its item."""
    table = read(source, kinds.PAIR_QUESTIONS if with_items else kinds.USER_QUESTIONS)
    return table.ids["user"], table.ids.get("item")


def read_labels(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    allowed: Names | None = None,
    featured: Names | None = None,
) -> Labels:
    """`allowed` are the labels that may appear, and `featured` the users who may."""
    table = read(source, kinds.LABELS, columns)
    users, labels = table.ids["user"], table.ids["label"]
    if allowed is not None:
        table.refuse(
            labels.within(allowed) < 0,
            lambda row: (
                f"the label {labels.texts()[row]!r} is not one of {some(allowed.tolist(), 10)}. "
                "Correct it, or add it to the list of labels."
            ),
        )
    if featured is not None:
        table.refuse(
            users.within(featured) < 0,
            lambda row: f"the user {users.texts()[row]!r} has no features. Add them, or remove the row.",
        )
    rows = last_of_each(users, labels)
    return Labels(_at(table, "user", rows), _at(table, "label", rows))


def read_features(source: Source) -> Features:
    table = read(source, kinds.FEATURES)
    users = table.ids["user"]
    _, first = np.unique(users.codes, return_index=True)
    table.refuse(
        first[users.codes] != np.arange(len(users)),
        lambda row: f"the user {users.texts()[row]!r} already has a row. Keep one row for each user.",
    )
    last = users.names[users.codes[-1]]
    if plain(last) in _TOTALS and np.allclose(table.numbers[:-1].sum(axis=0, dtype=float), table.numbers[-1], 0.01):
        raise InputError(f"{table.name}, {table.unit} {table.lines[-1]}: {last!r} adds up the other rows. Remove it.")
    return Features(users.names, as_names(table.number_names), table.numbers[first].astype(np.float32, copy=False))


def read_item_names(source: Source) -> dict[str, str]:
    """What to show for each item that has a name."""
    table = read(source, kinds.ITEM_NAMES)
    pairs = zip(table.ids["item"].texts().tolist(), table.ids["name"].texts().tolist(), strict=True)
    return {item: name.replace(BREAK, " ").strip() for item, name in pairs if name}


def _at(table: Table, role: str, rows: Positions) -> Ids:
    """Rows that use every name of a column, which `Ids.take` would sort again to find out. Frees the column."""
    ids = table.ids.pop(role)
    return Ids(ids.names, ids.codes[rows])


def _check_overlap(table: Table, users: Names) -> None:
    sides = [table.ids[role].names for role in ("user", "friend")]
    strangers = [names for names in sides if (positions(names, users) < 0).all()]
    # A column that once had a gap comes out of pandas as 1.0, 2.0, ..., and would silently match nobody.
    floats = [names for names in strangers if all(name.endswith(".0") for name in names.tolist())]
    if len(strangers) == 2 or floats:
        require_shared_ids(table.name, "user", (floats or sides)[0], users)


def require_shared_ids(source: Source, role: str, ids: Names, known: Names) -> None:
    """Two tables with no id in common are a mistake, which would otherwise pass as a poor result."""
    if set(known.tolist()).isdisjoint(ids.tolist()):
        raise InputError(
            f"{name_of(source)} shares no {role} with the data: it has ids such as {some(ids.tolist())}, and "
            f"the data has {some(known.tolist())}. Ids are text, so write them the same way in both."
        )
