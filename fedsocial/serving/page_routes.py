"""The page, and the routes that it alone needs."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from fedsocial.serving.answers import Id, Named
from fedsocial.serving.served import Served

_SUGGESTIONS = 20


def add_page(app: FastAPI, served: Callable[[], Served], titles: Mapping[str, str]) -> None:
    """Call it last, since the page's files take every path that is left."""

    @app.get("/users")
    def users(containing: Id = "") -> list[Named]:
        return _matching(served().users, {}, containing)

    @app.get("/items")
    def items(containing: Id = "") -> list[Named]:
        models = served().population.models
        return _matching(chain(models[0].catalogue.names, *(model.items for model in models)), titles, containing)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))


def _matching(ids: Iterable[str], titles: Mapping[str, str], text: str) -> list[Named]:
    text = text.casefold()
    found = (each for each in ids if text in each.casefold() or text in titles.get(each, "").casefold())
    return [Named(id=each, title=titles.get(each, each)) for each in dict.fromkeys(islice(found, _SUGGESTIONS))]
