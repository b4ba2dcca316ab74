"""Events as rows and links of a client's tables, for an update or a training."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsocial.serving.changes import places_of
from fedsocial.serving.event_log import EventLog, last_taken
from fedsocial.serving.events import Event, News, news_of
from fedsocial.serving.site_folders import links_beside, served_link
from fedsocial_client.data.client_data import ClientData
from fedsocial_common.data.ids import Ids
from fedsocial_common.data.records import Interactions, Links
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import counted
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder

log = logging.getLogger("fedsocial")

TRAINED_ON = "events-trained-on.json"


def with_news(client_data: ClientData, news: Mapping[str, News], *, overruling: bool = True) -> ClientData:
    """Unless they are `overruling`, they add only the rows and links that the tables lack."""
    rows, links = client_data.rows, client_data.links
    assert isinstance(rows, Interactions)
    if fresh := [(user, item, *row) for user, own in news.items() for item, row in own.rows.items()]:
        users, items, *numbers = zip(*fresh, strict=True)
        more = _as_rows(Ids.of(users), Ids.of(items), *map(np.array, numbers), like=rows)
        rows = Interactions.joined([rows, more] if overruling else [more, rows])
    if named := [(user, *link) for user, own in news.items() for link in own.links.items()]:
        users, friends, standing = zip(*named, strict=True)
        given, stands = Links(Ids.of(users), Ids.of(friends), Ids.of([""] * len(named))), np.array(standing)
        # A link that is there already keeps its friend's client.
        there = places_of(given.users, given.friends, links.users, links.friends) >= 0
        changes = np.where(stands, ~there, there & overruling)
        links = replace(Links.joined([links, given.take(changes).withdrawing(~stands[changes])]), withdrawn=None)
    return replace(client_data, rows=rows, links=links)


def _as_rows(users: Ids, items: Ids, values: np.ndarray, times: np.ndarray, *, like: Interactions) -> Interactions:
    """With the columns of the rows that they are `like`. A model that was trained without times is given none."""
    when = None if like.times is None else times
    earlier = np.append(np.ones(len(like.users)) if like.strengths is None else like.strengths, 1)
    strengths = np.maximum(earlier[places_of(users, items, like.users, like.items)], 1)
    if like.ratings is not None:
        return Interactions(users, items, values, when, None if like.strengths is None else strengths)
    return Interactions(users, items, None, when, np.where(np.isnan(values), strengths, values))


class EventsToTrainOn:
    """The events of the run in service, as they were when a training began, so that it resumes with the same rows."""

    def __init__(self, out: Path | None, served: Path | None, client: str) -> None:
        self._file = None if out is None else out / TRAINED_ON
        if out is not None and RunFolder(out).description.exists():
            self._stored = storage.read_json(out / TRAINED_ON) if (out / TRAINED_ON).exists() else {}
            return
        self._stored, served = {}, served or (out and _in_service_beside(out, client))
        if served is None:
            return
        settings, events = RunFolder(served).spec().settings, EventLog.of(served)
        if events.path.exists():
            waiting = events.read(taken := last_taken(served))
            self._stored = {
                "scale": settings.scale if settings.task == "rating" else None,
                "earlier": events.read(0, taken).events,
                "waiting": waiting.events,
                "last": waiting.last,
            }
            earlier = len(self._stored["earlier"])
            log.info(
                "Taking in the events of %s: %d waiting, and %s.",
                served,
                len(waiting.events),
                counted(earlier, "earlier one"),
            )

    @property
    def last(self) -> int:
        return int(self._stored.get("last", 0))

    def keep(self) -> None:
        assert self._file is not None
        if self._stored:
            storage.write_json(self._file, self._stored)
        else:
            self._file.unlink(missing_ok=True)

    def added_to(self, client_data: ClientData) -> ClientData:
        """Waiting events overrule DATA. Earlier ones fill in what DATA lacks, since DATA may be the newer."""
        if not self._stored:
            return client_data
        rows, scale = client_data.rows, self._stored["scale"]
        if not isinstance(rows, Interactions):
            raise InputError("The run in service has events, which are no labels. Choose an --out in another folder.")
        if scale is None:  # the events have no ratings, and ranking needs none
            client_data = replace(client_data, rows=replace(rows, ratings=None))
        limits = None if rows.ratings is None or scale is None else (scale[0], scale[1])
        for name in ("earlier", "waiting"):
            news = news_of(map(Event._make, self._stored[name]), limits)
            client_data = with_news(client_data, news, overruling=name == "waiting")
        return client_data


def _in_service_beside(out: Path, client: str) -> Path | None:
    """The link beside `out` that leads to an earlier run of this client, and has events."""
    links = {link for each in links_beside(out) if (link := served_link(each)) and RunFolder(link).description.exists()}
    found = sorted(
        link for link in links if RunFolder(link).inputs().get("--kit") == client and EventLog.of(link).path.exists()
    )
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1]} both have events. Choose one with --events.")
    return found[0] if found else None
