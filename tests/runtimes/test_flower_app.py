"""The apps that `flwr run` starts: first in this process, then on a stock SuperLink with SuperNodes."""

import json
import logging
import subprocess
import sys
import time
import tomllib
from functools import partial

import numpy as np
import pytest
from flwr.app import Context, Message, RecordDict

from fedsocial import flower_app, inputs
from fedsocial.cli import main
from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial.simulation.partition import write_split
from fedsocial_client.federation import finalise, site
from fedsocial_common.errors import InputError
from fedsocial_common.kits import provision
from fedsocial_common.privacy import noise
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Refusal, Refused
from fedsocial_common.settings.data import Simulation
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.tasks import plan
from fedsocial_common.tasks.registry import task_for
from tests.harness.superlink import APP, flwr_run, stock_runtime
from tests.support import small_ratings

DEFAULTS = tomllib.loads((APP / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]

# No setting of a deployed client switches its noise off. But a SuperNode runs whatever code a bundle holds.
NOISELESS = """
import numpy
from fedsocial import flower_app
from fedsocial_common.privacy import release
from fedsocial_common.tasks import plan

release.discrete_gaussian = lambda deviation, size, source: numpy.zeros(size, numpy.int64)
plan.LARGEST_RELEASE = 1  # there, each message takes seconds
client = flower_app.client
server = flower_app.server
"""


@pytest.fixture(autouse=True)
def own_logging(monkeypatch):
    """The apps set up logging for a process of their own, and this one is shared with other tests."""
    log = logging.getLogger("fedsocial")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)


@pytest.fixture(autouse=True)
def files_read_once(monkeypatch):
    """Each message reads the client's files again, which would be most of these tests' time."""
    read, tables = inputs.read_client_data, {}

    def once(data, given, task):
        if (key := repr((data, given, task))) not in tables:
            tables[key] = read(data, given, task=task)
        return tables[key]

    monkeypatch.setattr(inputs, "read_client_data", once)


def lay_out(folder, count):
    names = [f"client-{number + 1}" for number in range(count)]
    write_split(small_ratings(), Simulation(clients=count), 0, folder / "data")
    provision(["127.0.0.1"], names, folder / "kits")
    return names


def node_config(folder, name):
    files = {"data": folder / "data" / name / "ratings.csv", "friends": folder / "data" / name / "friends.csv"}
    return {key: str(path) for key, path in (files | {"kit": folder / "kits" / name, "out": folder / name}).items()}


def run_config(folder):
    files = {"kit": folder / "kits" / "server", "out": folder / "server", "catalogue": folder / "data/catalogue.txt"}
    return DEFAULTS | {key: str(path) for key, path in files.items()} | {"scale": "1,5"}


def context(run=None, node=None):
    return Context(run_id=1, node_id=1, node_config=node or {}, state=RecordDict(), run_config=run or {})


def on_a_supernode(config):
    """Keeps nothing from one message to the next."""
    return lambda message, _: flower_app.client(message, context(node=config))


def assert_same_model_as_in_process(folder, names):
    spec = RunFolder(folder / "server").spec()
    configs = {name: node_config(folder, name) for name in names}
    parts = {name: inputs.read_client_data(config["data"], config, task=None) for name, config in configs.items()}
    task = task_for(spec)
    expected = task.final(federate(task, simulated_sites(task, parts)).progress.shared)
    found, _ = storage.read_arrays(folder / "server" / "shared.safetensors")
    np.testing.assert_equal(found, expected)
    assert not np.array_equal(found["weights"], task.initial()["weights"])


def test_the_manifest_names_every_setting_of_a_server():
    fields = [name.replace("_", "-") for group in flower_app.RUN_GROUPS for name in group.model_fields]
    assert dict.fromkeys(fields, "") == DEFAULTS, f"List each setting in {APP / 'pyproject.toml'}"


def test_exact_sums_give_the_model_of_our_grid_and_each_client_concludes(tmp_path, monkeypatch):
    names, started = lay_out(tmp_path, 3), []
    monkeypatch.setattr(flower_app, "_start", started.append)
    own = {"allow": "secure", "share-with-friends": True, "columns": "user,item,rating", "max-epsilon": 2}
    grid = LocalGrid({name: on_a_supernode(node_config(tmp_path, name) | own) for name in names})
    flower_app.server(grid, context(run_config(tmp_path) | {"privacy": "secure", "rounds": 2, "seed": 0}))
    assert_same_model_as_in_process(tmp_path, names)
    assert len(started) == len(names)
    for words in started:
        assert main(words) == 0
    assert all(storage.read_json(tmp_path / name / "summary.json")["rounds"] == 2 for name in names)


def test_the_personal_stage_and_the_next_messages_do_not_stand_in_each_others_way(tmp_path, monkeypatch):
    names, started, replies = lay_out(tmp_path, 2), [], []
    monkeypatch.setattr(flower_app, "_start", started.append)
    config = run_config(tmp_path) | {"rounds": 1, "round-timeout": 1, "linger": 1}

    def submit():
        grid = LocalGrid({name: on_a_supernode(node_config(tmp_path, name)) for name in names})
        flower_app.server(grid, context(config))

    def fit_during_a_second_submission(*arguments, fit_site=finalise.fit_site):
        with monkeypatch.context() as patch:
            patch.setattr(flower_app, "_report", replies.append)
            submit()
        return fit_site(*arguments)

    submit()
    with storage.exclusive(tmp_path / "kits" / names[0]):  # as the answer to a message does
        assert main(started[0]) == 0
    monkeypatch.setattr(finalise, "fit_site", fit_during_a_second_submission)
    assert main(started[1]) == 0
    assert replies == [] and len(started) == 4


@pytest.mark.parametrize(
    ("setting", "said"),
    [({"epsilom": 1}, "no setting 'epsilom'"), ({"epsilon": -1}, "epsilon -1"), ({"kit": ""}, 'needs kit="')],
)
def test_a_bad_run_setting_is_refused_before_anything_is_written(tmp_path, setting, said):
    with pytest.raises(InputError, match=said):
        flower_app.server(LocalGrid({}), context(run_config(tmp_path) | setting))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("fault", ["max-epsilom", "data", "kit", "out", "code"])
def test_a_fault_is_told_to_the_operator_and_the_server_gets_a_fixed_code(tmp_path, monkeypatch, capsys, fault):
    [name] = lay_out(tmp_path, 1)
    config, secret = node_config(tmp_path, name), "max_epsilom" if fault == "max-epsilom" else "secret"
    if fault == "code":
        monkeypatch.setattr(site, "read_spec", partial(lambda key, *_: {}[key], secret))
    else:
        config[fault] = str(tmp_path / "data" / "catalogue.txt" / secret)
    grid = LocalGrid({name: on_a_supernode(config)})
    [reply] = grid.send_and_receive([Message(messages.invitation("{}"), *grid.get_node_ids(), messages.JOIN)])
    assert reply.content.object_id == Refused(code=Refusal.FAILED).pack().object_id
    assert secret in capsys.readouterr().err


@pytest.mark.slow
def test_a_private_run_on_a_stock_superlink_gives_the_same_model_with_noise_off(tmp_path, monkeypatch):
    names, bundle = lay_out(tmp_path, 2), tmp_path / "noiseless"
    bundle.mkdir()
    (bundle / "noiseless.py").write_text(NOISELESS)
    manifest = (APP / "pyproject.toml").read_text()
    (bundle / "pyproject.toml").write_text(manifest.replace("fedsocial.flower_app:", "noiseless:"))

    with stock_runtime(tmp_path, names) as environment:
        submit = partial(subprocess.run, env=environment, capture_output=True, text=True, timeout=600)
        refused = submit(flwr_run(tmp_path, epsilom=1))
        assert refused.returncode and "'epsilom' is not present" in (tmp_path / "superlink.log").read_text()
        shortest = {"task": "ranking", "without": "vectors", "rounds": 1}
        done = submit(flwr_run(tmp_path, bundle, seed=0, epsilon=3.0, round_timeout=300, **shortest))
        assert "Privacy spent: ε = 2.9" in done.stdout, done.stdout + done.stderr
        deadline = time.monotonic() + 180
        while not all((tmp_path / name / "summary.json").exists() for name in names):
            assert time.monotonic() < deadline, (tmp_path / f"{names[0]}.log").read_text()
            time.sleep(0.2)

    monkeypatch.setattr(noise, "discrete_gaussian", lambda deviation, size, source: np.zeros(size, np.int64))
    monkeypatch.setattr(plan, "LARGEST_RELEASE", 1)
    assert_same_model_as_in_process(tmp_path, names)
    spent = storage.read_json(tmp_path / "server" / "summary.json")["privacy"]["rho"]
    for name in names:
        [account] = json.loads((tmp_path / "kits" / name / "ledger.json").read_text())["runs"].values()
        assert sum(account["rho"].values()) == pytest.approx(spent)
