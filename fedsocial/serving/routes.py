"""The HTTP API."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fedsocial.serving.answers import About, Id, Label, Newcomer, Prediction, Question, Why, as_rows
from fedsocial.serving.gate import PAGE, PUBLIC, WRITING
from fedsocial.serving.list_routes import add_lists
from fedsocial.serving.monitoring import Metrics
from fedsocial.serving.page_routes import add_page
from fedsocial.serving.served import Following
from fedsocial.serving.write_routes import add_writing
from fedsocial_client.inference.explanation import Explanation
from fedsocial_common.data.ids import Ids
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.summary import in_words


class _StrictRoute(APIRoute):
    """Refuses a parameter that the route doesn't have, or a second value where it would use only one."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        many = {each.alias: "list" in str(each.field_info.annotation) for each in get_flat_params(self.dependant)}

        async def strict(request: Request) -> Response:
            for name in request.query_params if self.path not in PAGE else ():
                if name not in many:
                    raise _malformed(name, f"No such parameter. This route has: {', '.join(many) or 'none'}")
                if not many[name] and len(request.query_params.getlist(name)) > 1:
                    raise _malformed(name, "Give this parameter once")
            return await handler(request)

        return strict


def _malformed(name: str, message: str) -> RequestValidationError:
    return RequestValidationError([{"loc": ("query", name[:60]), "msg": message, "type": "extra_forbidden"}])


def http_api(served: Following, titles: Mapping[str, str], metrics: Metrics) -> FastAPI:
    # FastAPI's own pages of documentation would load scripts from other hosts.
    app = FastAPI(title="fedsocial", version="1", docs_url=None, redoc_url=None)
    app.router.route_class = _StrictRoute
    _add_refusals(app)
    _add_state(app, served, metrics)
    _add_answers(app, served, titles)
    add_lists(app, served, titles)
    add_writing(app, served, metrics.events)
    add_page(app, served, titles)
    _describe_tokens(app)
    return app


def _add_refusals(app: FastAPI) -> None:
    @app.exception_handler(FedsocialError)
    async def refuse(_: Request, error: FedsocialError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 503)

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        # FastAPI's own answer repeats the input, and fails if JSON can't hold that.
        problems = [{"loc": each["loc"], "msg": each["msg"], "type": each["type"]} for each in error.errors()]
        return JSONResponse({"detail": problems[:10]}, 422)


def _add_state(app: FastAPI, served: Following, metrics: Metrics) -> None:
    @app.get("/health", responses={503: {"description": "the run folder is gone or can't be opened"}})
    async def health() -> JSONResponse:
        problem = served.problem()
        return (
            JSONResponse({"status": "failing", "detail": problem}, 503) if problem else JSONResponse({"status": "ok"})
        )

    @app.get("/about")
    def about() -> About:
        now = served()
        example = now.users[0] if now.population.classifiers else now.population.example_user()
        words = in_words(now.run.summary).splitlines() if now.run.summary else []
        return About(task=now.run.spec.settings.task, users=len(now.users), example_user=example, summary=words)

    @app.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _add_answers(app: FastAPI, served: Following, titles: Mapping[str, str]) -> None:
    def why(explanation: Explanation) -> Why:
        items = [explanation.item, *(part.name for part in explanation.parts if part.kind == "item")]
        return Why(**vars(explanation), titles={item: titles[item] for item in items if item in titles})

    @app.post("/predict", response_model=list[Prediction | Label])
    def predict_many(questions: list[Question]) -> Response:
        """An answer to each question, in the order asked. A user with several labels has several rows."""
        run, users = served().run, Ids.of(question.user for question in questions)
        if run.population.classifiers:
            return as_rows(run.predictions(users, None))
        items = Ids.of(question.item for question in questions if question.item is not None)
        if len(items) < len(users):
            raise InputError("Each question needs an item.")
        return as_rows(run.predictions(users, items))

    @app.get("/predict", response_model=list[Prediction | Label])
    def predict(question: Annotated[Question, Query()]) -> Response:
        return predict_many([question])

    @app.get("/explain")
    def explain(user: Id, item: Id | None = None) -> Why:
        """The items and friends behind a score. Without an item, of the user's first recommendation."""
        return why(served().explanations.of(user, item))

    @app.post("/newcomer")
    def newcomer(asked: Newcomer) -> list[Why]:
        """The best k items, with their reasons, for someone whom the run doesn't know. Nothing is stored."""
        items = {had.item: had.rating for had in asked.items}
        return list(
            map(why, served().explanations.newcomers_page(items, asked.friends, asked.wish, reasons=asked.reasons))
        )


def _describe_tokens(app: FastAPI) -> None:
    """In /openapi.json. The gate checks them, so no request pays for a dependency that would."""
    schema = app.openapi()
    bearer = {"type": "http", "scheme": "bearer"}
    schema["components"]["securitySchemes"] = {"token": bearer, "write_token": bearer}
    for path, operations in schema["paths"].items():
        for operation in operations.values() if path not in PUBLIC else ():
            operation["security"] = [{"write_token" if path in WRITING else "token": []}]
