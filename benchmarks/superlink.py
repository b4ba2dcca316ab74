"""A gradient round of the same app with 3 clients, on our gRPC grid and on a stock SuperLink with SuperNodes.

python -m benchmarks.superlink

Both train on the demo's data in `private` mode, with masks and ledgers, as processes on loopback. Ours uses mutual
TLS and Flower's uses none. A round's time is the median gap between the server's reports of finished rounds.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from fedsocial.runtimes.demo import CLIENTS, free_ports, write_demo_data
from fedsocial.simulation.generated import SCALE
from fedsocial_common.kits import provision
from tests.harness.superlink import flwr_run, started, stock_runtime

TARGET = 100


def on_superlink(folder, rounds):
    with stock_runtime(folder, CLIENTS) as environment:
        return _seconds_a_round(flwr_run(folder, rounds=rounds), folder, rounds, environment)


def on_grpc(folder, rounds):
    fedsocial, address = [sys.executable, "-m", "fedsocial"], f"127.0.0.1:{free_ports(1)[0]}"
    with ExitStack() as stack:
        for name in CLIENTS:
            data = folder / "data" / name
            words = [*fedsocial, "client", data / "ratings.csv", "--friends", data / "friends.csv", "--server", address]
            words += ["--kit", folder / "kits" / name, "--out", folder / name]
            stack.enter_context(started(words, folder / f"{name}.log"))
        words = [*fedsocial, "server", "--listen", address, "--catalogue", folder / "data" / "catalogue.txt"]
        words += ["--scale", *SCALE, "--kit", folder / "kits" / "server", "--out", folder / "server"]
        return _seconds_a_round([*words, "--rounds", rounds, "--verbose"], folder, rounds, os.environ)


def seconds_a_round():
    """On our grid and on Flower's. Takes about three minutes, nearly all on Flower's."""
    found = []
    for runtime, rounds in ((on_grpc, 50), (on_superlink, 6)):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_demo_data(folder / "data")
            provision(["127.0.0.1"], CLIENTS, folder / "kits")
            found.append(runtime(folder, rounds))
    return tuple(found)


def _seconds_a_round(words, folder, rounds, environment):
    times, lines = [], []
    with started(words, folder / "server.log", stdout=subprocess.PIPE, env=environment) as server:
        for line in server.stdout:
            lines.append(line)
            if re.search(rf"Round \d+ of {rounds}, with {len(CLIENTS)} clients", line):
                times.append(time.perf_counter())
            if len(times) == rounds:
                return statistics.median(times[n] - times[n - 1] for n in range(1, rounds))
    raise RuntimeError(f"The run ended early:\n{''.join(lines)}")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # for each of the four parties, since they share this machine
    ours, stock = seconds_a_round()
    print(f"A gradient round with {len(CLIENTS)} clients")
    print(f"  our gRPC grid:   {1000 * ours:8.1f} ms\n  stock SuperLink: {1000 * stock:8.1f} ms")
    print(f"  {stock / ours:.0f} times quicker (target: {TARGET})")
