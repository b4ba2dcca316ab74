"""The tables of ids: links, labels, lists and questions."""

import logging
from collections.abc import Sequence

import numpy as np

from fedsocial_common.data.ids import Ids, Names, as_names, positions
from fedsocial_common.data.records import Homes, Labels, Links, last_of_each, pair_codes
from fedsocial_common.data.spelling import require_same_spelling
from fedsocial_common.data.tables import limits, schemas
from fedsocial_common.data.tables.opening import name_of, opened
from fedsocial_common.data.tables.table import Source
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import counted, some
from fedsocial_common.settings.data import RowOptions

log = logging.getLogger("fedsocial")


def read_links(
    source: Source, *, users: Names | None = None, options: RowOptions | None = None, homes: list[Homes] | None = None
) -> Links:
    """Some of the main table's `users` must appear here. `homes` collects where the table says that users live."""
    with opened(source, schemas.LINKS) as table:
        if not len(table):
            return Links.none()
        table.require_complete([role for role in table.roles if role != "client"], options)
        naming, named = table.ids("user"), table.ids("friend")
        clients = table.ids("client") if "client" in table.roles else Ids(as_names([""]), np.zeros_like(naming.codes))
        if users is not None:
            for side in (naming, named):  # a column that once had a gap comes out of pandas as 1.0, 2.0, ...
                require_same_spelling(side, table.name, users, "the data", "user")
            require_shared_ids(table.name, "user", np.r_[naming.names, named.names], users)
        if homes is not None:
            homes += table.homes(naming)
        _, first, link = np.unique(pair_codes(naming, named), return_index=True, return_inverse=True)
        home = np.zeros(len(first), np.int64)
        np.maximum.at(home, link, clients.codes)  # "" sorts first, so a row that names a client outranks one without
        table.refuse(
            (clients.codes != home[link]) & (clients.names != "")[clients.codes],
            lambda row: f"another row puts the friend {named.texts()[row]!r} on another client. Keep one of the two.",
        )
        distrusted = np.zeros(len(first), np.bool_)
        if "trust" in table.roles:
            distrusted[link[table.numbers("trust") <= 0]] = True
        others = (naming.within(named.names) != named.codes)[first]
        links = Links(
            Ids(naming.names, naming.codes[first]), Ids(named.names, named.codes[first]), Ids(clients.names, home)
        )
        links = links.take(others).withdrawing(distrusted[others])
        table.cells.skipped["repeating a link"] += len(naming) - len(first)
        table.cells.skipped["linking a user to themselves"] += int((~others).sum())
        table.read_back(_count_of(links, users))
        if links.withdrawn:
            log.warning(
                "%s: %d links of weight 0 or less were left out as distrust.", table.name, distrusted[others].sum()
            )
        return links


def read_names(source: Source) -> Names:
    """A list of items or labels: sorted, and each once."""
    with opened(source, schemas.NAMES) as table:
        table.require_complete(["id"])
        names = table.ids("id").names
        table.read_back(f"{counted(len(names), 'id')}.", always=False)
        return names


def read_questions(source: Source, *, with_items: bool) -> tuple[Ids, Ids | None]:
    """The user of every row, in order, and its item."""
    with opened(source, schemas.PAIR_QUESTIONS if with_items else schemas.USER_QUESTIONS) as table:
        table.require_complete(list(table.roles))
        table.read_back(f"{counted(len(table), 'row')}.", always=False)
        return table.ids("user"), table.ids("item") if with_items else None


def read_labels(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    allowed: Names | None = None,
    featured: Names | None = None,
    options: RowOptions | None = None,
    homes: list[Homes] | None = None,
) -> Labels:
    """`allowed` are the labels that may appear, and `featured` the users who may."""
    with opened(source, schemas.LABELS, columns) as table:
        table.require_complete(["user", "label"], options or RowOptions())
        users, labels = table.ids("user"), table.ids("label")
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
        if homes is not None:
            homes += table.homes(users, "client")
        rows = last_of_each(users, labels)
        table.cells.skipped["repeating a label"] += len(users) - len(rows)
        counts = counted(len(rows), "row"), counted(len(users.names), "user"), counted(len(labels.names), "label")
        table.read_back("{} of {} and {}.".format(*counts))
        return Labels(users, labels).take(rows)


def read_item_names(source: Source) -> dict[str, str]:
    """What to show for each item that has a name."""
    with opened(source, schemas.ITEM_NAMES) as table:
        table.require_complete(["item"])
        table.refuse(
            table.fetch(f"length(name) > {limits.ID_LENGTH}"),
            lambda _: f"the name is longer than the limit of {limits.ID_LENGTH:,} characters. Shorten it.",
        )
        names = table.fetch(r"trim(regexp_replace(name, '[\r\n\x00]+', ' ', 'g'))").tolist()
        named = {item: name for item, name in zip(table.ids("item").texts().tolist(), names, strict=True) if name}
        table.read_back(f"{counted(len(named), 'name')}.", always=False)
        return named


def require_shared_ids(source: Source, role: str, ids: Names, known: Names, other: str = "the data") -> None:
    """Two tables with no id in common are a mistake, which would otherwise pass as a poor result."""
    if set(known.tolist()).isdisjoint(ids.tolist()):
        raise InputError(
            f"{name_of(source)} shares no {role} with {other}: it has ids such as {some(ids.tolist())}, and "
            f"{other} has {some(known.tolist())}. Ids are text, so write them the same way in both."
        )


def _count_of(links: Links, users: Names | None) -> str:
    if users is None:
        return f"{counted(len(links.users), 'link')}."
    here = (positions(links.friends.names, np.r_[users, links.users.names]) >= 0)[links.friends.codes]
    return f"{counted(len(links.users), 'link')}, of which {here.sum():,} lead to users of this data."
