"""Node classification: what it learns, the privacy rules that it keeps, and its commands."""

import csv
import json
import logging
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsocial import inputs
from fedsocial.experiments.modes import simulate_into
from fedsocial.runtimes.demo import free_ports
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.simulation.partition import write_client_data, write_split
from fedsocial.simulation.scenario import Scenario
from fedsocial_client.contributions.classification import ClassificationContributor
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import Outcome, RemoteFriends
from fedsocial_client.encoders.labels import LabelledSubgraph, batch_from, label_loss
from fedsocial_client.inference.personal_stage import fit_site
from fedsocial_common.data.ids import Ids, as_names
from fedsocial_common.data.records import Labels, Links
from fedsocial_common.errors import InputError
from fedsocial_common.privacy.clipping import UNIT, bounded_sum
from fedsocial_common.settings.data import Simulation
from fedsocial_common.tasks import classification
from fedsocial_common.tasks.classification import MOMENTS, SIZES, Classification
from fedsocial_common.tasks.features import standardised
from fedsocial_common.tasks.plan import GRADIENTS
from tests.harness.planted_labels import communities, second_hop
from tests.support import command, run, summary_of

SMALL, _ = communities(users=60, kinds=3, features=5)
FORMS = [{"model": m, "variant": v} for m in ("geniepath", "geniepath-lazy") for v in ("tuned", "published")]


@pytest.fixture(autouse=True)
def fewer_rounds(monkeypatch):
    monkeypatch.setattr(classification, "_ROUNDS", 40)


def task_of(whole, **given):
    return Classification(inputs.draw_up({"task": "classification", "seed": 0} | given, whole))


def shaken(task, seed=0):
    """Shared parameters such as a server might send."""
    random, shared = np.random.default_rng(seed), task.initial()
    shared["weights"] = shared["weights"] + random.normal(0, 0.3, task.network.size).astype(np.float32)
    return shared | {"common": random.random(task.features) < 0.7}


def only(whole, kept):
    """The users `kept`, with their rows and the links between them."""
    names = whole.users()[kept]
    inside = (whole.links.users.within(names) >= 0) & (whole.links.friends.within(names) >= 0)
    rows = whole.rows.take(whole.rows.users.within(names) >= 0)
    return ClientData(rows, whole.links.take(inside), whole.features.take(kept))


def exact_sum(task, whole, purpose, shared):
    parts = ClassificationContributor(task, whole, ()).contributions(purpose, shared, 0)
    return bounded_sum(parts, task.layout(purpose, shared), clip=True) / UNIT


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    form=st.sampled_from(FORMS),
    multi_label=st.booleans(),
    purpose=st.sampled_from([SIZES, MOMENTS, GRADIENTS]),
    user=st.integers(0, 59),
    size=st.sampled_from([0, 1e-30, 1, 1e3, 1e30]),
    unit=st.sampled_from([1, 1, 1, 0, 1e-38]),
)
def test_one_user_adds_a_bounded_term_of_their_own_and_moves_nobody_elses(form, multi_label, purpose, user, size, unit):
    task, one = task_of(SMALL, multi_label=multi_label, **form), np.arange(60) == user
    values = SMALL.features.values * np.where(one, size, 1).astype(np.float32)[:, None]
    whole, shared = replace(SMALL, features=replace(SMALL.features, values=values)), shaken(task, user)
    shared["units"][0, 0] *= unit
    everyone, others, own = (exact_sum(task, only(whole, kept), purpose, shared) for kept in (one | ~one, ~one, one))
    assert others.any()
    assert np.linalg.norm(own) <= 1
    np.testing.assert_array_equal(everyone - others, own)


@pytest.mark.parametrize("purpose", [SIZES, MOMENTS, GRADIENTS])
def test_links_and_validation_labels_reach_no_private_release(purpose):
    task = task_of(SMALL)
    other = replace(SMALL, links=Links.none(), valid=SMALL.valid.take(np.arange(1)))
    np.testing.assert_array_equal(*(exact_sum(task, whole, purpose, shaken(task)) for whole in (SMALL, other)))


@pytest.mark.parametrize("form", FORMS)
def test_leaving_out_users_far_from_any_label_changes_no_loss(form):
    whole, _ = communities(users=600, kinds=3, features=5)
    task = task_of(whole, privacy="secure", **form)
    contributor = ClassificationContributor(task, replace(whole, rows=whole.rows.take(np.arange(3))), ())
    data, shared = contributor.data, shaken(task)
    weights = torch.tensor(shared["weights"])
    batch = batch_from(standardised(data.features, shared["units"]), contributor.friendships)
    subgraph = LabelledSubgraph.of(data, contributor.friendships, shared["units"], task.network, multi=False)
    expected = label_loss(task.network.embed(weights, batch)[data.fit], subgraph.labels, multi_label=False)
    assert len(subgraph.batch.own) < 300
    torch.testing.assert_close(subgraph.loss(task.network, weights, labelled=1e6, seed=0, step=0), expected)


def test_private_training_beats_the_clients_alone_and_needs_the_links():
    whole, _ = communities(users=6000)
    odd = np.arange(len(whole.rows.users)) % 2 == 1  # 2,500 test users, so that chance can't decide
    whole, test = replace(whole, rows=whole.rows.take(~odd)), whole.rows.take(odd)
    linked = summary_of(whole, test, seed=0, clients=8, partition="community")
    unlinked = summary_of(replace(whole, links=Links.none()), test, seed=0, clients=1)
    assert linked["model"] == "geniepath"
    assert linked["privacy"]["epsilon"] <= 4
    assert linked["test"]["accuracy"] > max(linked["alone"]["accuracy"], unlinked["test"]["accuracy"]) + 0.02


def test_several_labels_are_learnt_from_the_second_hop():
    whole, test = second_hop(users=1500, topics=4)
    near, far = (summary_of(whole, test, seed=0, clients=1, privacy="secure", layers=n, rounds=80) for n in (1, 2))
    assert far["test"]["micro_f1"] > near["test"]["micro_f1"] + 0.03


def test_the_size_and_origin_of_a_feature_hardly_matter():
    whole, test = communities(users=1500, kinds=3, features=6)
    plain = (whole.features.values - whole.features.values.mean(axis=0)) / whole.features.values.std(axis=0)
    odd = (plain + np.array([0, 0, 400, 0, -9, 3])) * np.array([1e-6, 1e7, 5, 1, 1e3, 0.01])
    tables = (
        ClientData(whole.rows, features=replace(whole.features, values=v.astype(np.float32))) for v in (plain, odd)
    )
    first, second = (summary_of(each, test, seed=0, clients=2, privacy="secure")["test"]["accuracy"] for each in tables)
    assert first > 0.6
    assert second == pytest.approx(first, abs=0.04)


def test_a_deployed_client_warns_of_what_doesnt_fit_the_run_and_goes_on(caplog):
    task = task_of(SMALL, rounds=1)
    rows = Labels(Ids.of(["user-00", "user-01", "user-01"]), Ids.of(["odd", "label-0", "label-1"]))
    features = replace(SMALL.features, columns=as_names([*SMALL.features.columns[1:], "unheard"]))
    with caplog.at_level(logging.WARNING, "fedsocial"):
        data = ClassificationContributor(task, ClientData(rows, features=features), ()).data
    assert all(word in caplog.text for word in ("'odd'", "--multi-label", "'feature-0'", "'unheard'"))
    assert data.known.tolist() == [1]
    np.testing.assert_array_equal(data.features, np.pad(SMALL.features.values[:, :-1], ((0, 0), (1, 0))))


@pytest.mark.parametrize("privacy", ["private", "secure"])
@pytest.mark.parametrize("users", [0, 1, 60])
def test_a_client_without_labels_takes_part_and_labels_its_users(privacy, users):
    task, whole = task_of(SMALL, privacy=privacy), only(SMALL, np.arange(60) < users)
    whole, shared = replace(whole, rows=whole.rows.take(np.arange(0))), shaken(task)
    assert not exact_sum(task, whole, GRADIENTS, shared).any()
    chosen = fit_site(task, whole, (), Outcome(shared)).joined.model.chosen
    assert chosen.sum(axis=1).tolist() == [1] * (users + 1)


def test_friends_on_other_clients_count():
    whole, _ = communities(users=1200, kinds=3, features=2)
    task = task_of(whole, privacy="secure")
    contributor = ClassificationContributor(task, replace(whole, links=Links.none()), ())
    everyone, labels = np.arange(len(contributor.users)), contributor.data.labels.astype(np.float32)
    knowing = RemoteFriends(Ids(contributor.users, everyone), everyone, contributor.users, labels)
    fit = fit_site(task, replace(whole, links=Links.none()), (), Outcome(task.initial(), remote_friends=knowing))
    assert fit.alone.held_out.scores()["accuracy"] < 0.9 * fit.joined.held_out.scores()["accuracy"]


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"model": "fesog"}, "learns from the items"),
        ({"model": "fedmf"}, "Choose geniepath"),
        ({"privacy": "paper"}, "protocol for ratings"),
        ({"without": "vectors"}, "no item vectors"),
    ],
)
def test_what_isnt_offered_is_refused_with_the_reason(given, reason):
    with pytest.raises(InputError, match=reason):
        task_of(SMALL, **given)


def test_a_server_without_feature_names_says_what_to_give(tmp_path):
    (tmp_path / "labels.txt").write_text("a\nb\n")
    with pytest.raises(InputError, match="--feature-names FILE"):
        task_of(None, catalogue=tmp_path / "labels.txt")


def read_scenario(folder, **given):
    files = {name: folder / f"{name}.csv" for name in ("features", "friends")}
    return Scenario.read(folder / "labels.csv", None, {"task": "classification", "seed": 0, **files, **given})


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("labels.csv", "user-03,odd", "not one of"),
        ("labels.csv", "nobody,label-0", "has no features"),
        ("features.csv", "new,1,2,many,4,5", "many"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, name, line, message):
    write_client_data(SMALL, tmp_path)
    (tmp_path / "list.txt").write_text("label-0\nlabel-1\nlabel-2\n")
    lines = [*(tmp_path / name).read_text().splitlines(), line]
    (tmp_path / name).write_text("\n".join(lines))
    with pytest.raises(InputError, match=rf"{name}\D+{len(lines)}\b.*{message}"):
        read_scenario(tmp_path, catalogue=tmp_path / "list.txt")


@pytest.mark.parametrize("multi", [False, True])
def test_predict_labels_every_user_in_the_order_asked(tmp_path, multi):
    whole, test = second_hop(users=200, topics=3) if multi else communities(users=200, kinds=3, features=5)
    write_client_data(whole, tmp_path)
    simulate_into(tmp_path / "run", read_scenario(tmp_path, clients=2, rounds=3, share_with_friends=True))
    asked = [*test.users.names[::-1], "stranger", test.users.names[-1]]
    (tmp_path / "asked.csv").write_text("\n".join(["user", *asked]))
    finished = FinishedRun(tmp_path / "run")
    answers = finished.predict(tmp_path / "asked.csv")
    users = list(answers["user"])
    assert [user for user, before in zip(users, [None, *users], strict=False) if user != before] == asked
    assert (len(users) > len(asked)) == multi
    assert set(answers["label"]) <= set(whole.rows.labels.names)
    with pytest.raises(InputError, match="labels users"):
        finished.recommend(None, 5)


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["private", "secure"])
def test_real_processes_train_a_classifier(tmp_path, privacy):
    whole, test = communities(users=1800, kinds=3, features=8)
    write_split(whole, Simulation(clients=3, partition="community"), 0, tmp_path)
    names, address = [f"client-{number}" for number in (1, 2, 3)], f"127.0.0.1:{free_ports(1)[0]}"
    assert (
        run("provision", "--host", "127.0.0.1", "--clients", ",".join(names), "--out", tmp_path / "kits").returncode
        == 0
    )
    public = "--catalogue catalogue.txt --feature-names feature-names.txt"
    lines = [
        f"server --kit kits/server --listen {address} --task classification {public} --privacy {privacy} --out run"
    ]
    lines += [
        f"client {name}/labels.csv --features {name}/features.csv --friends {name}/friends.csv --kit kits/{name} "
        f"--server {address} --allow secure --out {name}/run"
        for name in names
    ]
    processes = [subprocess.Popen(command(*line.split()), cwd=tmp_path) for line in lines]
    try:
        assert [process.wait(400) for process in processes] == [0] * 4
    finally:
        for process in processes:
            process.kill()
    assert json.loads((tmp_path / "client-1/run/summary.json").read_text())["privacy"]["mode"] == privacy
    answers = run("predict", tmp_path / "client-1/run", tmp_path / "client-1/features.csv").stdout.splitlines()
    truth = dict(zip(test.users.texts(), test.labels.texts(), strict=True))
    assert (
        np.mean([row["label"] == truth[row["user"]] for row in csv.DictReader(answers) if row["user"] in truth]) > 0.6
    )
