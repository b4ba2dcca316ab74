"""Ray only ever starts here in a network namespace that has nothing but loopback."""

import importlib.util
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from fedsocial.simulation.partition import write_split
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import Simulation
from fedsocial_common.store import storage
from tests.support import command, run, small_ratings

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="the extra `ray` isn't installed")

# With a namespace for process ids too, all of Ray's processes end when the script does.
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
HEAD = "127.0.0.2:6379"
TWO_NODES = f"""
ray start --head --node-ip-address 127.0.0.2 --port 6379 --num-cpus 1 --include-dashboard false
ray start --address {HEAD} --node-ip-address 127.0.0.3 --num-cpus 1 --min-worker-port 20000 --max-worker-port 20999
"""


@pytest.fixture
def isolated():
    """Runs a shell script, and gives what it printed."""
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("network namespaces need Linux, iproute2 and root")
    # A short path, since Ray keeps Unix sockets there.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # with this, a head node asks no cloud where it is
        environment = os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(100 << 20),
        }

        def isolated(script):
            words = [*UNSHARE, "sh", "-ec", f"ip link set lo up\n{script}"]
            done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=600)
            assert done.returncode == 0, done.stdout + done.stderr
            return done

        yield isolated


@pytest.fixture
def data(tmp_path):
    write_split(small_ratings(), Simulation(clients=1), 0, tmp_path)
    files = tmp_path / "client-1"
    links = [",".join(row.split(",")[:2]) for row in (files / "friends.csv").read_text().splitlines()]
    (files / "friends.csv").write_text("\n".join(links))
    return [files / "ratings.csv", "--friends", files / "friends.csv", "--clients", 3, "--rounds", 3, "--seed", 0]


@needs_ray
@pytest.mark.slow
def test_two_nodes_give_the_results_of_one_process(tmp_path, isolated, data):
    works = {
        "simulation": ["simulate", *data, "--share-with-friends"],
        "sweep": ["sweep", *data, "--vary", "privacy=private,secure", "--repeats", 3],
    }
    commands = [command(*words, "--ray", HEAD, "--out", tmp_path / "ray" / name) for name, words in works.items()]
    done = isolated(TWO_NODES + "\n".join(map(shlex.join, commands)))
    assert done.stderr.count("Running on Ray. Nodes: 2. Cores: 2.") == 2
    assert "sealed parcels between the 3 clients" in done.stderr
    for name, words in works.items():
        assert run(*words, "--out", tmp_path / "here" / name).returncode == 0

    there, here = tmp_path / "ray", tmp_path / "here"
    for file in ("simulation/summary.json", "sweep/sweep.csv"):
        assert (there / file).read_text() == (here / file).read_text()
    for file in ("simulation/shared.safetensors", "simulation/models.safetensors"):
        np.testing.assert_equal(storage.read_arrays(there / file), storage.read_arrays(here / file))


ON_THIS_MACHINE = """
import os, subprocess
from fedsocial.runtimes.on_ray import map_on_ray
from fedsocial_common.errors import FedsocialError, InputError

def refuse(_):
    listening = subprocess.check_output(["ss", "-Hltn"], text=True)
    raise InputError(" ".join(line.split()[3] for line in listening.splitlines()))

for work in (refuse, os._exit):
    try:
        list(map_on_ray(work, [1], None))
    except FedsocialError as error:
        print(error.exit_status, str(error).splitlines()[0])
"""


@needs_ray
@pytest.mark.slow
def test_a_cluster_of_our_own_listens_on_loopback_and_faults_come_back_as_errors(isolated):
    refusal, death = isolated(shlex.join([sys.executable, "-c", ON_THIS_MACHINE])).stdout.splitlines()
    status, *addresses = refusal.split()
    assert status == "2" and addresses and all("127.0.0.1" in address for address in addresses), refusal
    assert death.startswith("1 A Ray worker failed.")


@needs_ray
@pytest.mark.parametrize("address", ["127.0.0.1:{port}", "127.0.0.1", "127.0.0.1:99999", "ray://127.0.0.1:{port}", ":"])
def test_a_wrong_address_is_refused_before_ray_starts(monkeypatch, address):
    from fedsocial.runtimes import on_ray

    monkeypatch.delattr(on_ray.ray, "init")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="ray start --head"):
            list(on_ray.map_on_ray(str, [1], address.format(port=deaf.getsockname()[1])))


def test_without_the_extra_the_flag_says_what_to_install(tmp_path, data):
    rest = [*map(str, data), "--out", str(tmp_path / "run"), "--ray"]
    commands = [["simulate", *rest], ["sweep", "--vary", "epsilon=1,2", *rest]]
    code = f"import sys; sys.modules['ray'] = None; from fedsocial.cli import main; print(*map(main, {commands}))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "2 2\n" and done.stderr.count('pip install ".[ray]"') == 2 and "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()
