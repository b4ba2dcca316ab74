"""A small site's tables, and the ways to ask it: the command, and the HTTP API in this process or in its own."""

import asyncio
import io
import os
import re
import subprocess
from contextlib import contextmanager, redirect_stdout

import httpx
import pandas as pd

from fedsocial import cli
from fedsocial.serving.gate import Tokens
from fedsocial.serving.listening import guarded_api
from fedsocial.serving.served import Following
from tests.support import command, frames

RATINGS, FRIENDS = frames()
USERS, ITEMS = RATINGS.user.unique().tolist(), sorted(RATINGS.item.unique())
USER = FRIENDS.user.value_counts().index[0]
FEATURES = pd.DataFrame({"item": [*ITEMS, "unheld"]}).assign(
    genre=lambda rows: [("Jazz", "Folk", "Jazz|Folk")[number % 3] for number in range(len(rows))]
)
TITLES = {ITEMS[0]: "</text><script>alert(2)</script>"}
READ, WRITE = "a token that is long enough", "another token, for writing"
WRITING = {"Authorization": f"Bearer {WRITE}"}


@contextmanager
def in_process(folder, *, write_token=WRITE, request_log=None):
    served = Following(folder, takes_events=bool(write_token))
    app = guarded_api(served, Tokens(READ, write_token, made_here=False), TITLES, (), request_log)

    async def answer(request):
        response = await httpx.ASGITransport(app).handle_async_request(request)
        return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())

    transport, headers = (
        httpx.MockTransport(lambda request: asyncio.run(answer(request))),
        {"Authorization": f"Bearer {READ}"},
    )
    with httpx.Client(base_url="http://localhost", transport=transport, headers=headers, trust_env=False) as client:
        client.served = served
        yield client


@contextmanager
def as_a_process(folder, *options, **tokens):
    """A client with the token that the server printed, or else READ."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FEDSOCIAL_")} | tokens
    words = command("serve", folder, "--port", 0, *options)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            said = process.stderr.readline()
            address, token = re.search(r"(http://127.0.0.1:\d+)(?:/#token=(\S+))?", said).groups()
            headers = {"Authorization": f"Bearer {token or READ}"}
            with httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=60) as client:
                client.process, client.said = process, said
                yield client
        finally:
            process.terminate()


def output_of(*words):
    """Of the command's own code. Its handling of signals and streams is left out."""
    parsed = cli._parser([words[0]]).parse_args(list(map(str, words)))
    with redirect_stdout(io.StringIO()) as output:
        parsed.run(parsed)
    return output.getvalue()


def table_of(*words):
    return pd.read_csv(io.StringIO(output_of(*words)))


def holders(folder, text):
    return sorted(file.name for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes())


def swap(link, target):
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)
