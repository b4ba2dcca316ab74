"""Flower's own SuperLink and SuperNodes, as processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fedsocial.runtimes.demo import free_ports
from fedsocial.simulation.generated import SCALE

APP = Path(__file__).resolve().parents[2] / "flower-app"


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
    if settings.get("task") == "ranking":
        del public["scale"]
    return ["flwr", "run", str(app), "--stream", "--run-config", as_config(files | public | settings)]


def as_config(values):
    return " ".join(f"{name.replace('_', '-')}={json.dumps(value, default=str)}" for name, value in values.items())


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
