"""Decides who may ask. The answers are private, so this runs before anything else does."""

import hmac
import ipaddress
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedsocial_common.errors import InputError

TOKEN_VARIABLE = "FEDSOCIAL_TOKEN"
MAX_REQUEST_BYTES = 1_000_000
_SHORTEST_TOKEN = 16
_PUBLIC = ("/", "/page.js", "/page.css", "/health", "/openapi.json")  # these hold no data
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def require_token_off_loopback(address: str, token: str) -> None:
    if (token or not ipaddress.ip_address(address).is_loopback) and len(token) < _SHORTEST_TOKEN:
        raise InputError(
            f"A run holds private data, so any address but loopback needs a token of {_SHORTEST_TOKEN} characters or "
            f"more. Put one in the environment: export {TOKEN_VARIABLE}=$(openssl rand -hex 16)"
        )


@dataclass
class Gate:
    app: ASGIApp
    token: str
    names: Collection[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope["path"], Headers(scope=scope))
        app = self.app if refusal is None else JSONResponse({"detail": refusal[1]}, refusal[0])
        await app(scope, receive, send_guarded)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        if not self._is_ours(headers.get("host", "")):
            return 400, "This server doesn't go by that Host. Start it with --host-name NAME to allow a name."
        offered = headers.get("authorization", "").encode("latin-1")
        if self.token and path not in _PUBLIC and not hmac.compare_digest(offered, f"Bearer {self.token}".encode()):
            return 401, f"Send the header 'Authorization: Bearer TOKEN', with the token from {TOKEN_VARIABLE}."
        if "transfer-encoding" in headers:
            return 411, "Send a Content-Length."
        if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return 413, f"A request may have {MAX_REQUEST_BYTES:,} bytes at most. Ask in several."
        return None

    def _is_ours(self, host: str) -> bool:
        """A foreign page reaches loopback by pointing its own name there, so an address is safe and a name is not."""
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].lower()
        try:
            return ipaddress.ip_address(name).is_loopback or bool(self.token)
        except ValueError:
            return name in ("localhost", *map(str.lower, self.names))
