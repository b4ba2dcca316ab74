"""A finished run's metrics on later rows, and its vectors."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from sklearn import metrics

import fedsocial
from tests.serving.sites import FEATURES, FRIENDS, ITEMS, RATINGS, USER, output_of

TEST = RATINGS.groupby("user").nth(3)
TRAIN = RATINGS.drop(TEST.index)
STORED = Path(__file__).parents[1] / "fixtures/0.1.0"


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_evaluate_gives_what_simulate_does_and_what_the_answers_earn(task, tmp_path):
    run = fedsocial.simulate(TRAIN, friends=FRIENDS, test=TEST, task=task, clients=1, rounds=1, seed=0)
    pd.concat([TEST, TRAIN[:50]]).to_csv(tmp_path / "later.csv", index=False)  # rows that it has are left out
    found = json.loads(output_of("evaluate", run.folder, tmp_path / "later.csv"))
    assert {name: found[name] for name in run.summary["test"]} == pytest.approx(run.summary["test"])
    assert (found["alone"], found["cases"]) == (pytest.approx(run.summary["alone"]), len(TEST))
    if task == "rating":
        mean, by_item = TRAIN.rating.mean(), TRAIN.groupby("item").rating
        damped = TEST.item.map((by_item.sum() + 5 * mean) / (by_item.size() + 5))
        assert found["popularity"]["rmse"] == pytest.approx(metrics.root_mean_squared_error(TEST.rating, damped))
        return
    short = run.evaluate(TEST, k=3)
    assert short["recall"] == pytest.approx(len(run.recommend(k=3).merge(TEST)) / len(TEST))
    counts = TRAIN.item.value_counts()
    rivals = [
        (counts.drop(TRAIN.item[TRAIN.user == user]), counts[item]) for user, item in TEST[["user", "item"]].values
    ]
    surely, perhaps = np.mean([[np.sum(others >= own) <= 3, np.sum(others > own) < 3] for others, own in rivals], 0)
    assert 0 < surely <= short["popularity"]["recall"] <= perhaps


def test_rows_that_cant_measure_a_run_are_refused(runs):
    for rows, words in ((RATINGS, "Every row"), (TEST.assign(user="other " + TEST.user), "shares no user")):
        with pytest.raises(fedsocial.InputError, match=words):
            runs["ranking"].evaluate(rows)


def test_a_classifier_is_evaluated_without_going_alone():
    run, labels = fedsocial.Run(STORED / "classification"), pd.read_csv(STORED / "labels.csv", dtype=str)
    found = run.evaluate(labels)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels.label, run.predict(labels).label))
    assert found["alone"] is None


def test_dot_products_are_the_scores_but_for_the_scorers_that_are_named(each, tmp_path):
    each.add_events([{"user": user, "item": ITEMS[9], "rating": 5} for user in (USER, "=zoe()")])
    named = each.export(tmp_path / "out")
    users, items = (
        pyarrow.parquet.read_table(tmp_path / f"out/{name}.parquet").to_pandas() for name in ("users", "items")
    )
    assert sorted(users.id) == sorted([*RATINGS.user.unique(), "=zoe()"])
    assert sorted(items.id) == sorted(2 * FEATURES.item.tolist())
    assert named == (["friends' items"] if each.summary["task"] == "ranking" else [])
    assert (tmp_path / "out/users.parquet").stat().st_mode & 0o777 == 0o600
    for user in users[users.id.isin([USER, "=zoe()", *RATINGS.user[:40]])].itertuples():
        model, position = each._finished.model_of(user.id)
        theirs = items[items.client == user.client]
        rest = replace(model, weights=model.weights | dict.fromkeys(named, 0))
        scores = rest.score(np.full(len(theirs), position), model.locate(theirs.id.to_numpy()))
        np.testing.assert_allclose(np.stack(theirs.vector) @ user.vector, scores, atol=1e-4)


def test_a_real_clients_export_has_only_ids_and_vectors(tmp_path):
    run = fedsocial.Run(shutil.copytree(STORED / "client-1", tmp_path / "run"))
    output_of("export", run.folder, "--out", tmp_path / "out")
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["items.parquet", "users.parquet"]
    users, items = (pd.read_parquet(tmp_path / f"out/{name}.parquet").set_index("id") for name in ("users", "items"))
    assert list(users) == list(items) == ["vector"]
    best = run.recommend(k=1).query("1 < score < 5")
    products = np.sum(np.stack(users.vector[best.user]) * np.stack(items.vector[best.item]), axis=1)
    np.testing.assert_allclose(products, best.score, atol=1e-4)
