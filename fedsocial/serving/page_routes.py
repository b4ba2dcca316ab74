"""The page, and the routes that it alone needs."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated
from weakref import WeakKeyDictionary

import numpy as np
from fastapi import Body, FastAPI, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel

from fedsocial.serving.answers import Id, Named
from fedsocial.serving.name_search import NameSearch
from fedsocial.serving.profiles import Profile, profile_of, rating_choices
from fedsocial.serving.served import Served
from fedsocial_client.inference.site_model import SiteModel

_FILES = Path(__file__).with_name("page")
# These are sent as one script, /page.js, so each sees the names of the others.
_SCRIPTS = ("elements.js", "server.js", "picker.js", "reasons.js", "results.js", "newcomer.js", "start.js")
_SUGGESTIONS = 20


class Offer(BaseModel):
    """What the page can offer for this run."""

    ratings: list[float]  # that someone new may give; none unless the task is rating


def add_page(app: FastAPI, served: Callable[[], Served], titles: Mapping[str, str]) -> None:
    user_search = _PerVersion(lambda now: NameSearch(sorted(now.users.tolist(), key=len), {}))
    item_search = _PerVersion(lambda now: NameSearch(_most_popular_first(now.population.models), titles))

    def named(item: str) -> Named:
        return Named(id=item, title=titles.get(item, item))

    @app.get("/users")
    def users(containing: Id = "") -> list[Named]:
        """Up to 20 users, the best match first. Case, accents and punctuation don't matter."""
        now = served()
        found = user_search.of(now).find(containing, _SUGGESTIONS)
        # Users whom only waiting events name aren't in the index. The list is a copy, since events keep arriving.
        if fresh := [user for user in list(now.run.waiting.news) if user not in now.population.homes]:
            found = NameSearch(sorted(found + fresh, key=len), {}).find(containing, _SUGGESTIONS)
        return [Named(id=user, title=user) for user in found]

    @app.get("/items")
    def items(containing: Id = "") -> list[Named]:
        """Up to 20 items by name or id, the best match first, and of equal matches the most popular."""
        return [named(item) for item in item_search.of(served()).find(containing, _SUGGESTIONS)]

    @app.get("/page/offer", include_in_schema=False)
    def offer() -> Offer:
        population = served().population
        model = None if population.classifiers else population.models[0]
        return Offer(ratings=rating_choices(model.limits, model.history.rows.value) if model and model.limits else [])

    @app.get("/page/profile", include_in_schema=False)
    def profile(user: Id) -> Profile | None:
        return profile_of(served().run, user, titles)

    @app.post("/page/known", include_in_schema=False)
    def known(
        items: Annotated[list[Id], Body(max_length=200)], friends: Annotated[list[Id], Body(max_length=200)]
    ) -> dict[str, list[Named]]:
        """Those that the run knows, of what an address names."""
        run, asked = served().run, np.array(items, object)
        found = np.any([model.locate(asked) < model.unknown_item for model in run.population.models], axis=0)
        return {
            "items": [named(item) for item in asked[found]],
            "friends": [Named(id=user, title=user) for user in friends if run.knows(user)],
        }

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return FileResponse(_FILES / "index.html")

    @app.get("/page.css", include_in_schema=False)
    def style() -> Response:
        return FileResponse(_FILES / "page.css")

    @app.get("/page.js", include_in_schema=False)
    def script() -> Response:
        return Response(b"\n".join((_FILES / name).read_bytes() for name in _SCRIPTS), media_type="text/javascript")


class _PerVersion:
    """A search that is built when it is first needed, and again when the served model has changed."""

    def __init__(self, build: Callable[[Served], NameSearch]) -> None:
        self._build, self._lock = build, threading.Lock()
        self._built: WeakKeyDictionary[Served, NameSearch] = WeakKeyDictionary()

    def of(self, now: Served) -> NameSearch:
        with self._lock:  # each letter typed is a request, and one build serves them all
            if now not in self._built:
                self._built[now] = self._build(now)
            return self._built[now]


def _most_popular_first(models: list[SiteModel]) -> list[str]:
    holders: Counter[str] = Counter()
    for model in models:
        counts = np.bincount(model.history.rows.item, minlength=len(model.items))
        holders.update(dict(zip(model.items.tolist(), counts.tolist(), strict=True)))
    return [*(item for item, _ in holders.most_common()), *(i for i in models[0].catalogue.names if i not in holders)]
