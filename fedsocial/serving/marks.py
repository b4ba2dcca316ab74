"""The columns that tell a guess from an answer, and the one with items' names."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from fedsocial_client.data.rows import Flags
from fedsocial_client.inference.population import Table
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_common.data.ids import Ids, Positions, as_names
from fedsocial_common.phrases import some

log = logging.getLogger("fedsocial")

# Each mark, its value for a guess, whom it is about, and what is said of them.
_MARKS = (
    ("known_user", False, "user", "The run doesn't know %s, and answers as for a new user."),
    ("known_item", False, "item", "The run doesn't know %s, and answers as for any new item."),
    ("only_popular", True, "user", "Nothing supports a taste for %s, so the list is only what is popular."),
)


def known_items(models: Sequence[SiteModel], home: Positions, items: Ids) -> Flags:
    """Whether the model of each row's `home` has its item, as its own or in the catalogue."""
    listed = models[0].catalogue.position
    known = np.array([name in listed for name in items.names.tolist()], bool)[items.codes]
    for number in np.unique(home[~known]).tolist():
        rows = np.flatnonzero(~known & (home == number))
        known[rows] = models[number].locate(items.names[items.codes[rows]]) < models[number].unknown_item
    return known


def marked(table: Table, marks: bool | None) -> Table:
    """Says which rows are guesses. By default the table keeps its marks only if there are any such rows."""
    guesses = False
    for column, guess, subject, words in _MARKS:
        if column in table and (rows := table[column] == guess).any():
            guesses = True
            log.info(
                words, some(list(dict.fromkeys(table[subject][rows].tolist()))) if subject in table else "this newcomer"
            )
    if guesses if marks is None else marks:
        return table
    return {name: column for name, column in table.items() if name not in {mark[0] for mark in _MARKS}}


def titled(table: Table, column: str, titles: Mapping[str, str] | None) -> Table:
    """With the name of each item in `column`. An item without one has its id."""
    if titles is None:
        return table
    items = table[column].tolist()
    return table | {"title": as_names(map(titles.get, items, items))}
