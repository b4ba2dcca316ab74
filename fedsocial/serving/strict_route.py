"""A route that refuses a parameter which it doesn't have, or a second value where it would use only one."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import parse_qs

from fastapi import Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError

from fedsocial.serving.gate import PAGE

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class StrictRoute(APIRoute):
    def get_route_handler(self) -> Handler:
        handler, model = super().get_route_handler(), self._query_model()
        if self.path in PAGE:  # its address is the script's to read
            return handler
        takes_many = {
            each.alias: "list[" in str(each.field_info.annotation) for each in get_flat_params(self.dependant)
        }

        async def strict(request: Request) -> Response:
            given = parse_qs(request.scope["query_string"].decode("latin-1"), keep_blank_values=True)
            for name, values in given.items():
                if name not in takes_many:
                    raise _malformed(name, f"No such parameter. This route has: {', '.join(takes_many) or 'none'}")
                if len(values) > 1 and not takes_many[name]:
                    raise _malformed(name, "Give this parameter once")
            if model is None:
                return await handler(request)
            try:
                asked = model.model_validate(
                    {name: each if takes_many[name] else each[0] for name, each in given.items()}
                )
            except ValidationError as error:
                raise RequestValidationError(
                    [each | {"loc": ("query", *each["loc"])} for each in error.errors()]
                ) from None
            answer: Response = await self.endpoint(asked)
            return answer

        return strict

    def _query_model(self) -> type[BaseModel] | None:
        """Of a coroutine that takes its query as one model and nothing else, and gives a `Response`.

        It is called directly, since FastAPI takes longer to fill the model than a search for the top k does.
        """
        signature, fields = inspect.signature(self.endpoint), self.dependant.query_params
        if not inspect.iscoroutinefunction(self.endpoint) or signature.return_annotation is not Response:
            return None
        kind = fields[0].field_info.annotation if len(fields) == len(signature.parameters) == 1 else None
        return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None


def _malformed(name: str, message: str) -> RequestValidationError:
    return RequestValidationError([{"loc": ("query", name[:60]), "msg": message, "type": "extra_forbidden"}])
