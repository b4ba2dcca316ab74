"""A gradient round of the same app with 3 clients, on our gRPC grid and on a stock SuperLink with SuperNodes.

python -m benchmarks.superlink

Both train on the demo's data in `private` mode, with masks and ledgers, as processes on loopback. Ours uses mutual
TLS and Flower's uses none. A round's time is the median gap between the server's reports of finished rounds.
"""

import json
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fedsocial.runtimes.demo import CLIENTS, free_ports, write_demo_data
from fedsocial.simulation.generated import SCALE
from fedsocial_common.kits import provision

APP = Path(__file__).resolve().parents[1] / "flower-app"
TARGET = 100


@contextmanager
def started(words, log, **options):
    """A process that is ended on leaving, with all that it started."""
    with log.open("w") as output:
        streams = {"stdout": output, "stderr": subprocess.STDOUT} | options
        with subprocess.Popen(list(map(str, words)), start_new_session=True, text=True, **streams) as process:
            try:
                yield process
            finally:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def stock_runtime(folder, clients):
    """A SuperLink, and a SuperNode for each client in folder/data and folder/kits. Gives `flwr`'s environment."""
    link, *ports = free_ports(1 + len(clients))

    def environment(name):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return os.environ | {"PATH": path, "FLWR_HOME": str(folder / "flower" / name), "PYTHONUNBUFFERED": "1"}

    (folder / "flower" / "operator").mkdir(parents=True)
    connection = f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "127.0.0.1:{link}"\ninsecure = true\n'
    (folder / "flower" / "operator" / "config.toml").write_text(connection)
    with ExitStack() as stack:
        words = ["flower-superlink", "--insecure", "--port", link]
        superlink = stack.enter_context(started(words, folder / "superlink.log", env=environment("link")))
        while not _listens(link):
            if superlink.poll() is not None:
                raise RuntimeError((folder / "superlink.log").read_text())
            time.sleep(0.1)
        for name, port in zip(clients, ports, strict=True):
            files = {"data": folder / "data" / name / "ratings.csv", "friends": folder / "data" / name / "friends.csv"}
            config = as_config(files | {"kit": folder / "kits" / name, "out": folder / name})
            words = ["flower-supernode", "--insecure", "--superlink", f"127.0.0.1:{link}", "--port", port]
            stack.enter_context(
                started([*words, "--node-config", config], folder / f"{name}.log", env=environment(name))
            )
        yield environment("operator")


def flwr_run(folder, app=APP, **settings):
    """The command that submits a run, and follows its log."""
    files = {"kit": folder / "kits" / "server", "out": folder / "server"}
    public = {"catalogue": folder / "data" / "catalogue.txt", "scale": ",".join(map(str, SCALE))}
    return ["flwr", "run", str(app), "--stream", "--run-config", as_config(files | public | settings)]


def as_config(values):
    return " ".join(f"{name.replace('_', '-')}={json.dumps(value, default=str)}" for name, value in values.items())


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


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # for each of the four parties, since they share this machine
    ours, stock = seconds_a_round()
    print(f"A gradient round with {len(CLIENTS)} clients")
    print(f"  our gRPC grid:   {1000 * ours:8.1f} ms\n  stock SuperLink: {1000 * stock:8.1f} ms")
    print(f"  {stock / ours:.0f} times quicker (target: {TARGET})")
