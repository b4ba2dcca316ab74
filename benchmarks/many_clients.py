"""A default run of many real clients against one server process. Exits with 1 if a target is missed. Needs Linux.

python -m benchmarks.many_clients SPLIT [--task ranking] [--clients 1000] [--cut 0.1]

The clients are threads, 50 to a process. Each has its own files, kit, ledger, held answers and mutual-TLS
connection. With --cut, that share of them lose their connection in every round, just as they would send their upload.
"""

import argparse
import math
import multiprocessing
import os
import random
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from fedsocial.runtimes import deployment
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.federation import timing
from fedsocial_client.transport.grpc_stream import Call
from fedsocial_client.transport.handshake import UnreachableError
from tests.harness.lab import Lab, until

MOST_SECONDS, MOST_BYTES, THREADS = 600, 2e9, 50


@contextmanager
def taking_turns():
    """One thread computes at a time, and lets go while it holds an answer. Many would mostly fight for the GIL."""
    core = threading.Lock()
    sys.setswitchinterval(0.1)  # a thread that waits for the GIL wakes this often

    def on_the_core(function):
        def alone(*arguments):
            with core:
                return function(*arguments)

        return alone

    def sleep(seconds):
        core.release()
        time.sleep(seconds)
        core.acquire()

    clock = SimpleNamespace(perf_counter=time.perf_counter, process_time=time.thread_time, sleep=sleep)
    with ExitStack() as stack:
        for name in "open_site", "answer", "finalise":
            stack.enter_context(patch.object(deployment, name, on_the_core(getattr(deployment, name))))
        stack.enter_context(patch.object(timing, "time", clock))
        # A waiting thread of gRPC wakes ten times a second, only to let a main thread see Ctrl-C.
        stack.enter_context(patch("grpc._common.MAXIMUM_WAIT_TIMEOUT", 10))
        yield


def take_part(names, folder, address, cut):
    reply = Call.reply

    def unreliably(call, frame):
        if b"Upload" in frame and random.random() < cut:
            raise UnreachableError("The connection was cut.")
        reply(call, frame)

    def one(name):
        site, data = folder / "sites" / name, folder / "data" / name
        links = {"friends": data / "friends.csv"}
        return deployment.run_client(site / "kit", str(data / "ratings.csv"), address, site / "run", links)["privacy"]

    with patch.object(Call, "reply", unreliably), taking_turns(), ThreadPoolExecutor(len(names)) as threads:
        return list(threads.map(one, names)), time.process_time()


def usage(party):
    """The process's most memory and its processor time, up to its end."""
    seen, process = [0, 0], Path(f"/proc/{party.process.pid}")

    def ended():
        with suppress(OSError, TypeError):
            seen[0] = 1024 * int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])
            seen[1] = sum(map(int, (process / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")
        return party.status is not None

    until(ended, 4 * MOST_SECONDS, pause=0.2)
    return seen


def measure(folder, whole, options, clients, cut):
    ratings, count = whole.rows.ratings, math.ceil(clients / THREADS)
    with Lab(folder, whole, clients, None if ratings is None else (ratings.min(), ratings.max())) as lab:
        began, server = time.monotonic(), lab.server(*options)
        with ProcessPoolExecutor(count, multiprocessing.get_context("forkserver")) as processes:
            work = partial(take_part, folder=folder, address=lab.dial, cut=cut)
            shares = processes.map(work, [lab.names[first::count] for first in range(count)])
            (memory, serving), trained = usage(server), time.monotonic() - began
            assert server.status == 0, server.said[-3000:]
            shares, computing = zip(*shares, strict=True)
            spent = [privacy for share in shares for privacy in share]
        seconds, summary = time.monotonic() - began, lab.summary("server")
    turnout = [point["clients"] for point in summary["history"]]
    print(f"{len(spent):,} clients finished in {seconds:.0f} s, of which the server ran for {trained:.0f} s.")
    print(f"The clients took {sum(computing):.0f} s of processor time together, and the server {serving:.0f} s.")
    print(f"{summary['rounds']} rounds, with {min(turnout)} to {max(turnout)} clients; {summary['voids']} voids.")
    print(f"The server's memory: {memory / 1e9:.2f} GB. The most spent: ε = {max(p['epsilon'] for p in spent):.2f}.")
    return seconds <= MOST_SECONDS and memory <= MOST_BYTES and not summary["shortened"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("split", type=Path)
    parser.add_argument("--task", default="ranking")
    parser.add_argument("--clients", type=int, default=1000)
    parser.add_argument("--cut", type=float, default=0.0)
    given = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    whole = ClientData.read(given.split / "train.tsv", task=given.task, friends=given.split / "friends.tsv")
    options = "--task", given.task, "--catalogue", given.split / "items.txt"
    with tempfile.TemporaryDirectory() as folder:
        return measure(Path(folder), whole, options, given.clients, given.cut)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
