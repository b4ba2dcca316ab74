"""A federation of real processes on loopback, for the fault benchmark and the tests.

Each process runs the `fedsocial` command. It is forked from one that has done the imports, which saves seconds.
"""

import multiprocessing
import os
import shutil
import socket
import sys
import time
from contextlib import suppress

from fedsocial import cli
from fedsocial.simulation.generated import SCALE, social_ratings
from fedsocial.simulation.partition import write_split
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.kits import Kit, provision
from fedsocial_common.settings.data import Simulation
from fedsocial_common.store import storage

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        __name__,
        "fedsocial.runtimes.deployment",
        "fedsocial.runtimes.server_process",
        "fedsocial_client.contributions.rating",
        "duckdb",
    ]
)


def until(condition, seconds=120, pause=0.005):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(pause)


class Party:
    """One command, which can be given again and again. `said` is the output of its latest process."""

    def __init__(self, name, words, log):
        self.name, self.words, self.log = name, [str(word) for word in words], log
        self.start()

    def start(self):
        self.log.write_text("")
        self.process = _FORKS.Process(target=_command, args=(self.words, self.log), daemon=True)
        self.process.start()

    @property
    def status(self):
        return self.process.exitcode

    @property
    def said(self):
        return self.log.read_text()

    def signal(self, number):
        """Whether there was a process to get it."""
        if self.status is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)
                return True
        return False

    def kill(self):
        self.process.kill()
        self.process.join()

    def wait(self, seconds=120):
        self.process.join(seconds)
        if self.status is None:
            raise TimeoutError(f"{self.name} is still running. It said:\n{self.said}")
        return self.status

    def await_words(self, words):
        until(lambda: self.status is not None or words in self.said)
        if words not in self.said:
            raise RuntimeError(f"{self.name} ended without saying {words!r}:\n{self.said}")


def _command(words, log):
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.exit(cli.main(words))


class Lab:
    """Data and kits. `sites/NAME` has all that a party writes: its `kit` and its run folders."""

    def __init__(self, folder, whole=None, clients=3, scale=SCALE):
        self.folder, self.data, self.sites, self.scale = folder, folder / "data", folder / "sites", scale
        self.names = [f"client-{number + 1}" for number in range(clients)]
        whole = whole or social_ratings(users=50 * clients, items=60, ratings_each=10, friends_each=4)
        write_split(whole, Simulation(clients=clients), 0, self.data)
        provision(["127.0.0.1"], self.names, folder / "kits")
        for kit in (folder / "kits").iterdir():
            (self.sites / kit.name).mkdir(parents=True, exist_ok=True)
            shutil.move(kit, self.sites / kit.name / "kit")
        # Bound but not listening, this keeps the port from other programs while the server is down.
        self._place = socket.socket()
        self._place.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._place.bind(("127.0.0.1", 0))
        self.listen = self.dial = f"127.0.0.1:{self._place.getsockname()[1]}"
        self._parties = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for party in self._parties:
            party.kill()
        self._place.close()

    def command(self, *words, name="command"):
        self._parties.append(Party(name, words, self.folder / f"{len(self._parties)}-{name}.log"))
        return self._parties[-1]

    def server(self, *options, out="run"):
        public = ["--catalogue", self.data / "catalogue.txt", "--listen", self.listen]
        public += ["--scale", *self.scale] if self.scale and not {"ranking", "classification"} & set(options) else []
        return self.command("server", *public, *self._folders("server", out), "--verbose", *options, name="server")

    def client(self, name, *options, out="run"):
        data = [self.data / name / "ratings.csv", "--friends", self.data / name / "friends.csv"]
        return self.command("client", *data, "--server", self.dial, *self._folders(name, out), *options, name=name)

    def clients(self, *options, out="run"):
        return [self.client(name, *options, out=out) for name in self.names]

    def kit(self, name):
        return Kit.open(self.sites / name / "kit")

    def spent(self, name):
        return self.ledger(name).spent

    def ledger(self, name):
        return Ledger.open(self.sites / name / "kit")

    def summary(self, name, out="run"):
        return storage.read_json(self.sites / name / out / "summary.json")

    def shared(self, name, out="run"):
        return storage.by_folder(storage.read_arrays(self.sites / name / out / "shared.safetensors")[0])[""]

    def _folders(self, name, out):
        return ["--kit", self.sites / name / "kit", *(["--out", self.sites / name / out] if out else [])]
