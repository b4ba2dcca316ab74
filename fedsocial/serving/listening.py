"""Puts the HTTP API on a socket, behind its gate."""

import logging
import os
import socket
from collections.abc import Collection
from pathlib import Path

import uvicorn

from fedsocial.serving.gate import TOKEN_VARIABLE, Gate, require_token_off_loopback
from fedsocial.serving.routes import http_api
from fedsocial_common.data import tables
from fedsocial_common.errors import InputError

log = logging.getLogger("fedsocial")


def serve(folder: Path, host: str, port: int, *, item_names: Path | None, host_names: Collection[str]) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "")
    with _bind(host, port) as listener:
        address, port = listener.getsockname()[:2]
        require_token_off_loopback(address, token)
        app = Gate(http_api(folder, tables.read_item_names(item_names) if item_names else {}), token, host_names)
        shown = "localhost" if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
        listener.listen()
        log.info("Serving %s at http://%s:%d. Stop with Ctrl-C.", folder, shown, port)
        # An access log, or the notes on unknown users, would list who was asked about.
        log.setLevel(logging.WARNING)
        config = uvicorn.Config(app, log_level="warning", access_log=False, lifespan="off", ws="none")
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address[0], port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Can't listen on {host}, port {port}: {error}. Choose another --host or --port.") from error
    return listener
