"""The demo: generated data, and a real server and three clients as processes on loopback."""

import logging
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from fedsocial.serving.finished_run import FinishedRun
from fedsocial.simulation.generated import SCALE, social_ratings
from fedsocial.simulation.partition import write_split
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.kits import provision
from fedsocial_common.settings.data import Simulation
from fedsocial_common.summary import in_words

log = logging.getLogger("fedsocial")

CLIENTS = ("client-1", "client-2", "client-3")


def write_demo_data(folder: Path, clients: int = len(CLIENTS)) -> None:
    """Sites with audiences of their own, none of which has enough ratings of most items."""
    whole = social_ratings(users=40_000, items=20_000, ratings_each=3, friends_each=4, hits=8000, quality=1)
    write_split(whole, Simulation(clients=clients, partition="community"), 0, folder)


def run_demo(folder: Path) -> None:
    data, kits = folder / "data", folder / "kits"
    if not (kits / CLIENTS[-1] / "kit.json").exists():
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} holds other files. Choose a new folder for --out.")
        write_demo_data(data)
        provision(["127.0.0.1"], CLIENTS, kits)
    log.info("Starting a server and %d clients on this machine, with generated data in %s.", len(CLIENTS), data)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    commands: dict[str, list[object]] = {
        "server": ["server", "--listen", address, "--catalogue", data / "catalogue.txt", "--scale", *SCALE]
    }
    if all((folder / name / "summary.json").exists() for name in CLIENTS):
        commands["server"] += ["--linger", 0]  # nobody will come for the model
    for name in CLIENTS:
        commands[name] = ["client", data / name / "ratings.csv", "--friends", data / name / "friends.csv"]
        commands[name] += ["--server", address]
    _run_all(folder, {name: [*words, "--kit", kits / name, "--out", folder / name] for name, words in commands.items()})
    for name in CLIENTS:
        log.info("\n%s\n%s", name, in_words(FinishedRun(folder / name).summary))


def _run_all(folder: Path, commands: dict[str, list[object]]) -> None:
    """The server reports its progress here, and each client into a log file."""
    # They share this machine, and threads that spin while they wait for a core make each many times slower.
    environment = {"OMP_NUM_THREADS": "1", **os.environ}
    with ExitStack() as stack:
        running = {}
        for name, words in commands.items():
            output = None if name == "server" else stack.enter_context((folder / f"{name}.log").open("w"))
            command = [sys.executable, "-m", "fedsocial", *map(str, words)]
            process = subprocess.Popen(command, stderr=output, env=environment)
            running[name] = stack.enter_context(process)
            stack.callback(process.terminate)
        while {process.poll() for process in running.values()} != {0}:
            for name, process in running.items():
                if process.returncode:
                    said = "" if name == "server" else f" It said:\n{(folder / f'{name}.log').read_text()}"
                    raise FedsocialError(f"The demo's {name} failed.{said}")
            time.sleep(0.05)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
