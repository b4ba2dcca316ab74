"""The HTTP API's routes."""

import threading
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from fedsocial.serving.answers import About, Id, Label, Newcomer, Prediction, Question, Recommendation, Why
from fedsocial.serving.page_routes import add_page
from fedsocial.serving.served import Served
from fedsocial_client.inference.explanation import Explanation
from fedsocial_client.inference.population import Table
from fedsocial_common.data.ids import Ids
from fedsocial_common.errors import InputError
from fedsocial_common.summary import in_words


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

    add_page(app, served, titles)
    return app


def _rows(table: Table) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*(each.tolist() for each in table.values()), strict=True)]
