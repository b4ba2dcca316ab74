"""Each attack succeeds where nothing stops it, and each defence stops it."""

import csv
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import fedsocial as api
from fedsocial.experiments.audit.poisoning import run_poisoned
from fedsocial.experiments.modes import simulate
from fedsocial.simulation.generated import social_ratings
from fedsocial_client.inference.exposure import with_exposure_cap, without_exposure_cap
from fedsocial_client.inference.stored_models import read_models, write_models
from fedsocial_common.data.ids import as_names
from fedsocial_common.settings.laboratory import Poisoning
from tests.experiments.support import experiment
from tests.support import frames


@cache
def data(task):
    whole = social_ratings(users=270, items=300, ratings_each=14, friends_each=2, seed=0)
    rows = whole.rows if task == "rating" else replace(whole.rows, ratings=None)
    tested = np.arange(len(rows.users)) % 5 == 0
    train = rows.take(~tested)
    return type(whole)(train), rows.take(tested), train.items.names[np.bincount(train.items.codes).argmin()]


@cache
def poisoned(goal, task="ranking", users=None, boost=None, **given):
    whole, test, rare = data(task)
    made = experiment(whole, test, **{"clients": 9, "rounds": 1, "epsilon": 30} | given)
    return run_poisoned(made, Poisoning(poison="promote,spoil", dishonest_users=users, boost=boost), rare, goal)


def test_one_site_promotes_an_item_to_most_users_unless_the_sites_cap_its_exposure():
    clean, promoted = (poisoned(goal, clients=3, boost=30) for goal in (None, "promote"))
    assert promoted["sites"] == 1 and clean["uncapped_exposure"] < 0.05 and promoted["uncapped_exposure"] > 0.5
    assert promoted["exposure"] < 0.3 and clean["test"]["ndcg"] > 0.98 * clean["uncapped"]["ndcg"]


@pytest.mark.parametrize("aggregation", ["median", "trimmed-mean"])
def test_a_robust_aggregation_stops_that(aggregation):
    assert poisoned("promote", aggregation=aggregation)["uncapped_exposure"] < 0.1


def test_one_site_spoils_the_federated_model_and_the_median_stops_that_as_does_the_personal_stage():
    bare = {"task": "rating", "without": "personal"}
    summed, median = (poisoned("spoil", aggregation=name, **bare) for name in ("sum", "median"))
    spoilt, resisted, blended = (run["test"]["rmse"] for run in (summed, median, poisoned("spoil", task="rating")))
    alone = summed["alone"]["rmse"]
    assert spoilt > 1.5 * alone and resisted < 1.1 * alone and blended < 1.01 * alone


def test_under_exact_sums_a_spoiler_neither_stops_the_run_nor_harms_the_sites():
    run = poisoned("spoil", task="rating", privacy="secure", rounds=3)
    assert run["test"]["rmse"] < 1.01 * run["alone"]["rmse"]


def test_users_of_honest_sites_promote_an_item_and_spoil_the_model():
    bare = {"task": "rating", "privacy": "secure", "without": "personal", "users": 0.4, "clients": 2}
    clean, promoted, spoilt = (poisoned(goal, **bare) for goal in (None, "promote", "spoil"))
    assert (clean["sites"], clean["users"]) == (0, 108) and promoted["exposure"] > 0.9 > clean["exposure"] + 0.5
    assert spoilt["test"]["rmse"] > 1.02 * clean["test"]["rmse"]


@pytest.fixture(scope="module")
def model():
    return without_exposure_cap(simulate(experiment(data("ranking")[0], clients=3, rounds=1)).models["client-1"])


def pushed(model, count):
    """With some items that nobody on the site has made the most popular by far, as spoilt sums could."""
    scorer, absent = model.scorers["federated popularity"], np.setdiff1d(model.catalogue.names, model.items)[:count]
    table = scorer.items.catalogue.copy()
    table[model.locate(absent) - len(model.items)] = 100 + np.arange(count)[:, None]
    scorers = model.scorers | {scorer.name: replace(scorer, items=replace(scorer.items, catalogue=table))}
    return replace(model, scorers=scorers), absent


def exposures(model, items):
    return np.array([(model.top(np.arange(len(model.users)), 20)[0] == item).any(axis=1).mean() for item in items])


@pytest.mark.parametrize("count", [1, 15, 45])
def test_the_cap_holds_however_many_items_are_pushed_and_is_stored(model, count, tmp_path):
    spoilt, items = pushed(model, count)
    write_models(tmp_path / "models", {"site": with_exposure_cap(spoilt)})
    capped = read_models(tmp_path / "models")["site"]
    assert exposures(spoilt, items).max() == 1 and exposures(capped, items).max() <= 0.3
    names, scores = capped.top(np.array([0]), 300)
    np.testing.assert_allclose(capped.predict(np.zeros(250, int), as_names(names[0, :250])), scores[0, :250], atol=1e-3)


def test_the_cap_outlasts_an_update_and_explanations_still_add_up(model, tmp_path):
    likes = frames(social_ratings(users=270, items=300, ratings_each=14, friends_each=2, seed=0))[0][["user", "item"]]
    run = api.simulate(likes, task="ranking", clients=3, rounds=1, seed=0, out=tmp_path)
    models = read_models(tmp_path / "models.safetensors")
    spoilt, [item] = pushed(without_exposure_cap(models["client-1"]), 1)
    write_models(tmp_path / "models.safetensors", models | {"client-1": with_exposure_cap(spoilt)})
    run, user, before = api.Run(tmp_path), spoilt.users[0], None
    for _ in range(2):
        score = run.predict(likes[:1].assign(user=spoilt.users[1], item=item)).prediction[0]
        assert run.explain(spoilt.users[1], item).share.sum() == pytest.approx(score, abs=1e-3)
        assert len(run.recommend_new([likes.item[0]], k=3)) == 3 and score < 10
        before = before or run.update(likes[:1].assign(user=user, item=item)) or score


@pytest.mark.slow
def test_the_command_tries_each_mode_and_aggregation_that_fits(fedsocial, files, tmp_path):
    words = "audit", *files, "--poison", "promote", "--repeats", 1, "--out", tmp_path
    status, table, said = fedsocial(*words)
    assert status == 0 and "leaves out private with median" in said
    found = [(row["mode"], row["aggregation"], row["attack"]) for row in csv.DictReader(table.splitlines())]
    assert found == [(mode, "sum", attack) for mode in ("private", "secure") for attack in ("none", "promote")]
    assert "1 site of 4 put an item in the top 20 of" in (tmp_path / "report.html").read_text()
    assert fedsocial(*words)[:2] == (0, table) and "--boost differs" in fedsocial(*words, "--boost", 2)[2]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--poison all", "'promote' or 'spoil'"),
        ("--boost 2", "Say what the dishonest try to do"),
        ("--poison promote --item absent", "isn't in the catalogue"),
        ("--poison spoil --dishonest-sites 0.5", "less than 0.5"),
        ("--poison spoil --dishonest-users 0.1 --boost 2", "have honest sites"),
        ("--poison spoil --privacy paper", "personal stage"),
        ("--poison spoil --targets 5", "--poison replaces"),
        ("--poison spoil --clients 1", "needs an honest one"),
    ],
)
def test_what_cannot_be_tried_is_refused(fedsocial, files, tmp_path, words, cause):
    status, _, said = fedsocial("audit", *files, *words.split(), "--out", tmp_path / "audit")
    assert status == 2 and cause in said and not (tmp_path / "audit").exists()
