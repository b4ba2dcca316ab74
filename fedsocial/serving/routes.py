"""The HTTP API's routes."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from fedsocial.serving.answers import About, Id, Label, Named, Newcomer, Prediction, Question, Recommendation, Why
from fedsocial.serving.explaining import Explanations
from fedsocial.serving.finished_run import FinishedRun
from fedsocial_client.explanation import Explanation
from fedsocial_client.inference.population import Table
from fedsocial_common.data.ids import Ids
from fedsocial_common.errors import InputError
from fedsocial_common.summary import in_words

_SUGGESTIONS = 20


class Served:
    """One version of a run's models."""

    def __init__(self, folder: Path) -> None:
        self.version = _version(FinishedRun.require_finished(folder).models)
        self.run = FinishedRun(folder)
        self.population, self.users = self.run.population, self.run.population.users()
        # The first answer of each model sorts its items, which no request should wait for.
        for model in [] if self.population.classifiers else self.population.models:
            model.prepare()

    @cached_property
    def explanations(self) -> Explanations:
        return Explanations(self.run)

    def current(self) -> "Served":
        """`fedsocial update` replaces the models while the server runs."""
        return self if _version(self.run.folder.models) == self.version else Served(self.run.folder.path)


def http_api(folder: Path, titles: Mapping[str, str]) -> FastAPI:
    # FastAPI's own pages of documentation would load scripts from other hosts.
    bearer = Depends(HTTPBearer(auto_error=False, description="needed if the server has a token"))
    app = FastAPI(title="fedsocial", version="1", docs_url=None, redoc_url=None, dependencies=[bearer])
    latest = Served(folder)
    one_at_a_time = threading.Lock()  # a network is lent its weights for each call

    def served() -> Served:
        nonlocal latest
        latest = latest.current()
        return latest

    def why(explanation: Explanation) -> Why:
        items = [explanation.item, *(part.name for part in explanation.parts if part.kind == "item")]
        return Why(**asdict(explanation), titles={item: titles[item] for item in items if item in titles})

    @app.exception_handler(InputError)
    async def refuse(_: Request, error: InputError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 400)

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        # FastAPI's own answer repeats the input, and fails if JSON can't hold that.
        problems = [{"loc": each["loc"], "msg": each["msg"], "type": each["type"]} for each in error.errors()]
        return JSONResponse({"detail": problems[:10]}, 422)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/about")
    async def about() -> About:
        now = served()
        example = now.users[0] if now.population.classifiers else now.population.example_user()
        words = in_words(now.run.summary).splitlines()
        return About(task=now.run.summary["task"], users=len(now.users), example_user=example, summary=words)

    @app.get("/recommend")
    async def recommend(user: Id, k: Annotated[int, Query(ge=1, le=1000)] = 20) -> list[Recommendation]:
        """The user's best k items among those that they don't have."""
        rows = _rows(served().population.recommend(Ids.of([user]), k))
        return [Recommendation(**row, title=titles.get(row["item"], row["item"])) for row in rows]

    @app.post("/predict")
    def predict_many(questions: list[Question]) -> list[Prediction | Label]:
        """An answer to each question, in the order asked. A user with several labels has several rows."""
        population, users = served().population, Ids.of(question.user for question in questions)
        if population.classifiers:
            return [Label(**row) for row in _rows(population.label(users))]
        items = Ids.of(question.item for question in questions if question.item is not None)
        if len(items) < len(users):
            raise InputError("Each question needs an item.")
        return [Prediction(**row) for row in _rows(population.predictions(users, items))]

    @app.get("/predict")
    def predict(question: Annotated[Question, Query()]) -> list[Prediction | Label]:
        return predict_many([question])

    @app.get("/explain")
    def explain(user: Id, item: Id | None = None) -> Why:
        """The items and friends behind a score. Without an item, of the user's first recommendation."""
        with one_at_a_time:
            return why(served().explanations.of(user, item))

    @app.post("/newcomer")
    def newcomer(asked: Newcomer) -> list[Why]:
        """The best k items, with their reasons, for someone whom the run doesn't know. Nothing is stored."""
        with one_at_a_time:
            items = {had.item: had.rating for had in asked.items}
            return [why(each) for each in served().explanations.for_newcomer(items, asked.friends, asked.k)]

    @app.get("/users")
    def users(containing: Id = "") -> list[Named]:
        return _matching(served().users, {}, containing)

    @app.get("/items")
    def items(containing: Id = "") -> list[Named]:
        models = served().population.models
        return _matching(chain(models[0].table.names, *(model.items for model in models)), titles, containing)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


def _version(file: Path) -> int:
    return file.stat().st_mtime_ns


def _rows(table: Table) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*(each.tolist() for each in table.values()), strict=True)]


def _matching(ids: Iterable[str], titles: Mapping[str, str], text: str) -> list[Named]:
    text = text.casefold()
    found = (each for each in ids if text in each.casefold() or text in titles.get(each, "").casefold())
    return [Named(id=each, title=titles.get(each, each)) for each in dict.fromkeys(islice(found, _SUGGESTIONS))]
