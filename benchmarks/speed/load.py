"""`fedsocial serve` on one core, and a load that costs little to make. It needs Linux."""

import asyncio
import http.client
import itertools
import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlencode

import numpy as np

CONNECTIONS, SECONDS, EVENTS_A_SECOND = 32, 20, 20


@dataclass
class Server:
    pid: int
    connection: http.client.HTTPConnection
    tokens: dict

    def headers_for(self, path):
        token = self.tokens["FEDSOCIAL_WRITE_TOKEN" if path == "/events" else "FEDSOCIAL_TOKEN"]
        return {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}


@dataclass
class Load:
    seconds: list = field(default_factory=list)  # of each request for a list
    events: list = field(default_factory=list)
    errors: int = 0
    swaps: int = 0
    lasted: float = 0
    cpu: float = 0  # the server's seconds


@contextmanager
def serving(run):
    tokens = {name: secrets.token_hex(16) for name in ("FEDSOCIAL_TOKEN", "FEDSOCIAL_WRITE_TOKEN")}
    core = str(max(os.sched_getaffinity(0)))
    words = ["taskset", "-c", core, sys.executable, "-m", "fedsocial", "serve", run, "--port", "0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=os.environ | tokens) as process:
        try:
            address = re.search(r"http://([\d.:]+\d)", process.stderr.readline())[1]
            yield Server(process.pid, http.client.HTTPConnection(address), tokens)
        finally:
            process.terminate()


def cpu_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def under_load(server, link, users, items):
    """Each connection asks again as soon as it is answered, for a random user and with a filter of its own.

    Halfway through, the link is swapped to the run `second`.
    """
    random, load, numbers = np.random.default_rng(1), Load(), itertools.count()

    def request(method, path, body=""):
        headers = server.headers_for(path) | {"Host": "localhost", "Content-Length": len(body)}
        return "\r\n".join([f"{method} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", body]).encode()

    def for_a_list(number):
        filters = [{"feature": f"genre-{number % 5}"}, {}, {"only": random.choice(items, 50)}][number % 3]
        asked = {"user": random.choice(users), "exclude": random.choice(items, 5), **filters}
        return request("GET", f"/recommend?{urlencode(asked, doseq=True)}")

    async def answered(connection, question):
        reader, writer = connection
        writer.write(question)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        load.errors += not head.startswith(b"HTTP/1.1 200")

    async def ask(connection):
        while (began := time.perf_counter()) < end:
            await answered(connection, next(asked))
            load.seconds.append(time.perf_counter() - began)

    async def send_events(connection):
        """Each is followed by a request for its user's list, which makes the server fold them in."""
        while (due := start + next(numbers) / EVENTS_A_SECOND) < end:
            await asyncio.sleep(due - time.perf_counter())
            user, item = random.choice(users), random.choice(items)
            await answered(connection, request("POST", "/events", json.dumps([{"user": user, "item": item}])))
            await answered(connection, request("GET", f"/recommend?user={user}"))
            load.events.append((user, item))

    async def swap():
        await asyncio.sleep(SECONDS / 2)
        link.with_name("next").symlink_to("second")
        link.with_name("next").replace(link)
        load.swaps += 1

    async def everything():
        address = server.connection.host, server.connection.port
        connections = [await asyncio.open_connection(*address) for _ in range(CONNECTIONS + 4)]
        await asyncio.gather(*map(ask, connections[:CONNECTIONS]), *map(send_events, connections[CONNECTIONS:]), swap())

    asked = itertools.cycle([for_a_list(number) for number in range(30_000)])
    start, used = time.perf_counter(), cpu_seconds(server.pid)
    end = start + SECONDS
    asyncio.run(everything())
    load.lasted, load.cpu = time.perf_counter() - start, cpu_seconds(server.pid) - used
    return load
