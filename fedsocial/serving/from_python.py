"""Ids, ratings, names and events, in the forms in which Python callers have them."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import pandas as pd
from pydantic import ValidationError

from fedsocial.serving.events import NewEvent
from fedsocial.serving.filters import read_items
from fedsocial_client.inference.population import Population
from fedsocial_common.data.tables import Source, read_item_names, schemas
from fedsocial_common.errors import InputError

Id = str | int
Items = Id | Iterable[Id] | PathLike[str]  # a string is one id, and a Path or a data frame is a list of them
ItemNames = Mapping[Id, str] | Source


def ratings_of(items: Any) -> dict[str, float | None]:
    """A Series of numbers maps items to ratings, as `frame.set_index("item").rating` does, unless it is of ids."""
    if isinstance(items, pd.Series) and pd.api.types.is_numeric_dtype(items):
        name, index = str(items.name or ""), items.index
        by_item = index.name or not pd.api.types.is_integer_dtype(index) or schemas.is_known(name)
        unnamed = not name and not index.equals(pd.RangeIndex(len(index)))
        if (by_item or unnamed) and not schemas.candidates([name], schemas.ITEM):
            items = items.dropna().to_dict()
    if isinstance(items, Mapping):
        return dict(zip(texts(items), items.values(), strict=True))
    return dict.fromkeys(texts(items))


def texts(ids: Id | Iterable[Id]) -> list[str]:
    if hasattr(ids, "columns"):
        raise InputError('Ids must be one column, such as frame["user"], and not a whole data frame.')
    return [str(each) for each in ids] if isinstance(ids, Iterable) and not isinstance(ids, str) else [str(ids)]


def items_of(items: Items, population: Population) -> tuple[str, ...]:
    if isinstance(items, PathLike) or hasattr(items, "columns"):
        return read_items(items, population)
    return tuple(texts(items))


def titles_of(names: ItemNames | None) -> Mapping[str, str] | None:
    if isinstance(names, Mapping | pd.Series):
        return {str(item): name for item, name in names.items()}
    return None if names is None else read_item_names(names)


def events_of(events: Any) -> list[NewEvent]:
    """From dictionaries, or from a pandas or Polars frame, in which an empty cell is a field that is left out."""
    if hasattr(events, "columns"):
        events = events.convert_dtypes().to_dict("records") if isinstance(events, pd.DataFrame) else events.to_dicts()
        events = [{name: value for name, value in each.items() if not pd.isna(value)} for each in events]
    found = []
    for number, each in enumerate([events] if isinstance(events, Mapping) else events, 1):
        try:
            found.append(NewEvent.model_validate(each))
        except ValidationError as error:
            problem = error.errors()[0]
            where = "".join(f", {name}" for name in problem["loc"])
            raise InputError(
                f"Event {number}{where}: {problem['msg'].removeprefix('Value error, ')}. No event was stored."
            ) from None
    return found
