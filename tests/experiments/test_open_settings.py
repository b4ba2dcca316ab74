"""A setting either changes the run, or is refused."""

import json

import numpy as np
import pytest

import fedsocial as api
from fedsocial import flower_app, inputs
from fedsocial.experiments.modes import simulate
from fedsocial.experiments.sweep.grid import grid, read_varied
from fedsocial_common.errors import InputError
from fedsocial_common.settings.training import Training
from fedsocial_common.tasks.optimiser import adam, at_rate
from fedsocial_common.tasks.plan import Stage, with_shares
from tests.experiments.support import experiment, plays, trained
from tests.harness.planted_labels import communities
from tests.support import frames, scenario, small_ratings, summary_of, trained_parameters

IDLE = [
    *(({"privacy": mode}, {"epsilon": 1}) for mode in ("secure", "paper")),
    *(({"privacy": "secure"}, idle) for idle in ({"delta": 1e-6}, {"runs": 2}, {"shares": "counts=0.5"})),
    *(({"privacy": "secure"}, idle) for idle in ({"colluders": 2}, {"mechanism": "local"}, {"clip": 2})),
    *(({"privacy": "paper"}, idle) for idle in ({"variant": "tuned"}, {"min_rows": 2}, {"aggregation": "median"})),
    *(({}, idle) for idle in ({"layers": 3}, {"heads": 2}, {"k": 5}, {"ridge": 1}, {"client_groups": 3})),
    ({}, {"multi_label": True}),
    ({"task": "ranking"}, {"scale": [1, 5]}),
    ({"task": "ranking", "model": "ease"}, {"rounds": 3}),
    ({"without": "vectors"}, {"width": 4}),
]


@pytest.mark.parametrize(("mode", "idle"), IDLE)
def test_a_setting_that_would_be_ignored_is_refused_from_python_and_toml(fedsocial, tmp_path, mode, idle):
    refusal = f"-{next(iter(idle)).replace('_', '-')} changes nothing"
    with pytest.raises(InputError, match=refusal):
        api.simulate("unread.csv", **mode, **idle)
    (tmp_path / "run.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in (mode | idle).items()))
    status, _, said = fedsocial("simulate", "unread.csv", "--config", tmp_path / "run.toml", "--out", tmp_path / "run")
    assert status == 2 and refusal in said and not (tmp_path / "run").exists()


@pytest.mark.parametrize("command", ["simulate", "audit", "audit --poison spoil", "sweep --vary rounds=1,2"])
def test_and_from_every_commands_flags(fedsocial, tmp_path, command):
    status, _, said = fedsocial(*command.split(), "x.csv", "--privacy", "secure", "--epsilon", 1, "--out", tmp_path)
    assert status == 2 and "--epsilon changes nothing under --privacy secure" in said


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"privacy": "secure", "epsilon": 1}, "--epsilon changes nothing"),
        ({"without": "personal"}, "for simulations"),
        ({"mechanism": "central"}, "no setting 'mechanism'"),
    ],
)
def test_and_by_a_server_also_under_flwr_run(config, cause):
    with pytest.raises(InputError, match=cause):
        inputs.draw_up(flower_app._given({"kit": "k", "out": "o", "delta": ""} | config, "", *flower_app.RUN_GROUPS))


def test_a_run_that_was_begun_with_such_a_setting_goes_on_without_it():
    def spec(**given):
        return scenario(**given).spec

    assert not spec(privacy="secure").differences(spec(privacy="secure", epsilon=1))
    assert spec().differences(spec(epsilon=1))


def test_a_sweep_has_one_point_where_a_varied_setting_means_nothing():
    points = grid(read_varied(["epsilon=1,2", "mechanism=local,central"]), {"delta": 1e-6}, 1)
    assert len(points) == 5 and points[-1] == {"epsilon": None, "mechanism": None, "privacy": "secure"}
    points = grid(read_varied(["model=fesog,geniepath", "layers=1,2"]), {}, 1)
    assert [tuple(each.values()) for each in points] == [("fesog", None), ("geniepath", 1), ("geniepath", 2)]
    with pytest.raises(InputError, match="--layers changes nothing"):
        grid(read_varied(["model=fesog,fedmf"]), {"layers": 3}, 1)


def test_a_huge_scale_is_refused():
    with pytest.raises(InputError, match="--scale must lie within"):
        Training.pick({"scale": (0, 1e308)})


def test_a_factor_on_the_rate_is_adam_at_that_rate():
    before, gradient = {"w": np.ones(3, np.float32)}, np.array([1.0, -2.0, 0.1])
    usual, faster = (adam(before, "w", gradient, rate=rate, step=0, floor=0.5) for rate in (0.1, 0.3))
    found = at_rate(before, usual | {"alias": usual["w"]}, 3)
    for name in ("w", "alias", "w.mean"):
        np.testing.assert_allclose(found[name], faster.get(name, faster["w"]), rtol=1e-6)


def test_the_learning_rate_reaches_the_federation_and_the_papers_protocol():
    whole = small_ratings(users=30)
    start, usual, double = (
        trained_parameters(scenario(whole, rounds=1, learning_rate=rate))["weights"] for rate in (1e-9, 1, 2)
    )
    assert np.abs(usual - start).max() > 1e-4
    np.testing.assert_allclose(double - start, 2 * (usual - start), atol=1e-6)
    errors = {simulate(scenario(whole, privacy="paper", learning_rate=x)).summary["test"]["rmse"] for x in (1, 5)}
    assert len(errors) == 2


def test_named_shares_are_spent_and_the_others_divide_the_rest():
    plan = [Stage("counts", 0.2), Stage("a", 0.1), Stage("b", 0.3), Stage("c", 0.4)]
    assert [each.share for each in with_shares(plan, {"c": 0.6})] == pytest.approx([0.2, 0.05, 0.15, 0.6])
    privacy = simulate(scenario(small_ratings(users=30), shares={"counts": 0.4, "gradients": 0.3})).summary["privacy"]
    assert [privacy["plan"][name] / 0.98 for name in ("counts", "gradients")] == pytest.approx([0.4, 0.3])
    assert privacy["plan"]["reserve"] == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("shares", "cause"),
    [("counts=0.7,biases=0.7", "can't pass 1"), ("counts=0", "at least"), ("counts", "PURPOSE="), ("x=0.1", "goes to")],
)
def test_bad_shares_are_refused(shares, cause):
    with pytest.raises(InputError, match=cause):
        simulate(scenario(shares=shares))


@pytest.mark.parametrize("colluders", [0, 5])
def test_the_noise_allows_for_the_colluders(colluders):
    made = (experiment(small_ratings(users=24), clients=12, rounds=1, colluders=t) for t in (1, colluders))
    usual, allowing = (trained(each)[1]["count_noise"][0] for each in made)
    assert (allowing / usual) ** 2 == pytest.approx((12 - 1) / (12 - colluders))


def test_the_cut_off_and_the_figures_by_activity_are_those_of_the_runs_own_lists():
    likes = frames(small_ratings(users=50))[0].drop(columns="rating")
    test, train = likes[::5], likes.drop(likes[::5].index)
    run = api.simulate(train, test=test, task="ranking", k=3, clients=2, rounds=1, seed=0)
    lists = run.recommend(k=3).merge(test.assign(hit=1), how="left").fillna({"hit": 0})
    lists = lists[lists.user.isin(test.user)]
    by_user, rows = (lists.hit / lists["rank"]).groupby(lists.user).max(), train.user.value_counts()
    assert "NDCG@3" in repr(run) and "coverage" in repr(run) and len(run.summary["by_activity"]) > 1
    for group in [run.summary, *run.summary["by_activity"]]:
        own = by_user[rows[by_user.index].between(group.get("fewest_rows", 0), group.get("most_rows", 99))]
        coverage = lists[lists.user.isin(own.index)].item.nunique() / train.item.nunique()
        found = [group["test"][name] for name in ("mrr", "hit_rate", "coverage")]
        assert found == pytest.approx([own.mean(), (own > 0).mean(), coverage])
    with pytest.raises(InputError, match="Give --test too"):
        api.simulate(train, task="ranking", k=3)


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_without_the_personal_stage_only_federated_scorers_serve_and_alone_is_as_before(task):
    whole = small_ratings(users=40) if task == "rating" else plays(users=40)
    bare, whole = (simulate(experiment(whole, clients=2, rounds=1, without=part)) for part in ("personal", ()))
    assert all(len(m.scorers) == 2 and all(s.federated for s in m.scorers.values()) for m in bare.models.values())
    assert bare.summary["alone"] == whole.summary["alone"] and bare.summary["test"] != whole.summary["test"]
    assert whole.summary["personal_stage"] and not bare.summary["personal_stage"]


@pytest.mark.slow
def test_a_classifier_can_be_scored_by_itself_too():
    whole, test = communities(users=900, kinds=2, features=4)[:2]
    summary = summary_of(whole, test, clients=2, rounds=15, privacy="secure", without="personal", seed=0)
    assert not summary["personal_stage"] and summary["test"]["accuracy"] > 0.6
