"""An event is a user's new row or link. It counts at once, and waits for the next `update` or training."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedsocial_client.inference.fresh_users import FreshRow
from fedsocial_common.data.tables.limits import ID_LENGTH
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import MOST_STRENGTH

Limits = tuple[float, float] | None  # of a rating; None under ranking
StoredId = Annotated[str, Field(min_length=1, max_length=ID_LENGTH, pattern=r"^[^\r\n\x00]*$")]


class Event(NamedTuple):
    """It has an `item` or a `friend`. Of a link, the `strength` is the trust."""

    user: str
    item: str | None
    friend: str | None
    rating: float | None
    strength: float | None
    time: float


class NewEvent(BaseModel):
    """A user with an item, or with a friend."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    user: StoredId
    item: StoredId | None = None
    rating: float | None = Field(None, ge=-MOST_STRENGTH, le=MOST_STRENGTH, description="needed by a run of ratings")
    strength: float | None = Field(
        None, ge=-MOST_STRENGTH, le=MOST_STRENGTH, description="under ranking, the user's whole count; 0 is no like"
    )
    time: datetime | None = Field(None, description="Unix seconds or ISO 8601 (default: now)")
    friend: StoredId | None = None
    trust: float | None = Field(None, description="0 withdraws the link")

    @model_validator(mode="after")
    def _a_row_or_a_link(self) -> Self:
        if (self.item is None) == (self.friend is None):
            raise ValueError("give either an item or a friend")
        if self.friend == self.user:
            raise ValueError("a user can't be their own friend")
        misplaced = [self.trust] if self.friend is None else [self.rating, self.strength]
        if any(value is not None for value in misplaced):
            raise ValueError("a rating or a strength goes with an item, and trust with a friend")
        return self

    def checked(self, limits: Limits) -> Event:
        if self.item is not None and limits and (self.strength is not None or not _on_scale(self.rating, limits)):
            raise InputError(
                f"This run predicts ratings, so the event of {self.user!r} and {self.item!r} needs a rating from "
                f"{limits[0]:g} to {limits[1]:g}, and no strength. No event was stored."
            )
        when = time.time() if self.time is None else self.time.replace(tzinfo=self.time.tzinfo or UTC).timestamp()
        return Event(self.user, self.item, self.friend, self.rating, self.strength if self.item else self.trust, when)


@dataclass(frozen=True, eq=False)
class News:
    """What one user's events come to. The last event of an item or a friend decides, so one may be sent twice."""

    rows: dict[str, FreshRow] = field(default_factory=dict)
    links: dict[str, bool] = field(default_factory=dict)  # whether each stands


def news_of(events: Iterable[Event], limits: Limits, earlier: dict[str, News] | None = None) -> dict[str, News]:
    """For the users of these events, on top of their `earlier` news. Rows that a run of ratings can't use are left."""
    found: dict[str, News] = {}
    for user, item, friend, rating, strength, when in events:
        if item is not None and limits and not _on_scale(rating, limits):
            continue
        if user not in found:
            before = (earlier or {}).get(user, News())
            found[user] = News(dict(before.rows), dict(before.links))
        rows = found[user].rows
        if friend is not None:
            found[user].links[friend] = strength is None or strength > 0
        elif item is not None:
            rows[item] = FreshRow(
                rating if limits and rating is not None else _strength(rating, strength, rows.get(item)), when
            )
    return found


def _on_scale(rating: float | None, limits: tuple[float, float]) -> bool:
    return rating is not None and limits[0] <= rating <= limits[1]


def _strength(rating: float | None, strength: float | None, earlier: FreshRow | None) -> float:
    if strength is not None:
        return strength
    if rating is not None and rating <= 0:
        return rating
    return float("nan") if earlier is None else max(earlier.value, 1)  # max keeps a NaN that comes first
