"""Predicting, recommending, explaining and updating, through the Python API."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fedsocial
from tests.personal.conftest import SETTINGS
from tests.support import run


def pairs(users, items):
    return pd.DataFrame([(user, item) for user in users for item in items], columns=["user", "item"])


def test_recommendations_are_the_best_predictions_among_items_the_user_lacks(trained, tables):
    ratings = tables[0]
    users = [*ratings.user.unique()[:30], "a stranger"]
    every = trained.predict(pairs(users, ratings.item.unique()))
    lacking = every.merge(ratings, how="left").query("rating.isna()")
    best = trained.recommend(users, k=5)
    assert best.merge(ratings).empty
    for user, rows in best.groupby("user"):
        assert rows["rank"].tolist() == [1, 2, 3, 4, 5]
        assert np.allclose(rows.score, lacking[lacking.user == user].prediction.nlargest(5), atol=1e-5)


def test_strangers_and_unknown_items_get_a_finite_answer(trained, tables):
    answers = trained.predict(pairs(["nobody", tables[0].user[0]], ["nothing", tables[0].item[0]]))
    assert np.isfinite(answers.prediction).all()
    assert answers.item.tolist() == ["nothing", tables[0].item[0]] * 2


def test_an_explanation_names_the_users_items_and_friends_and_adds_up(trained, tables):
    ratings, friends = tables
    for user in friends.user.unique()[:8]:
        parts, best = trained.explain(user), trained.recommend(user, k=1).iloc[0]
        items, named = parts[parts.kind == "item"], parts[parts.kind == "friend"]
        assert set(parts.item) == {best["item"]}
        assert parts.share.sum() == pytest.approx(best.score, abs=1e-5)
        assert set(items.name) == set(ratings.item[ratings.user == user])
        assert set(named.name) == set(friends.friend[friends.user == user])
        assert (items.attention.sum(), named.attention.sum()) == pytest.approx((1, 1), abs=1e-5)


def test_a_newcomer_gets_what_their_friends_and_items_suggest(trained, tables):
    ratings = tables[0]
    liked, friends = ratings.item.unique()[:3], ratings.user.unique()
    plain, social = trained.recommend_new(liked, k=8), trained.recommend_new(liked, friends[:4], k=8)
    assert len(plain) == 8
    assert not set(plain.item) & set(liked)
    assert not np.allclose(plain.score, social.score)
    assert not np.allclose(plain.score, trained.recommend_new(k=8).score)
    with pytest.raises(fedsocial.InputError, match="not a user"):
        trained.recommend_new(liked, ["nobody"])


def test_polars_and_shuffled_rows_give_the_same_run(tables):
    ratings, friends = tables
    shuffled = [pl.from_pandas(table.sample(frac=1, random_state=1)) for table in tables]
    first = fedsocial.simulate(ratings, friends=friends, **SETTINGS)
    second = fedsocial.simulate(shuffled[0], friends=shuffled[1], **SETTINGS)
    pd.testing.assert_frame_equal(first.recommend(k=3), second.recommend(k=3))
    assert first.history["round"].tolist() == [1, 2, 3, 4, 5, 6]
    assert "ε = " in repr(first)


def test_a_catalogue_may_be_a_frame_and_a_start_a_run(tables):
    items = pd.DataFrame({"item": [*tables[0].item.unique(), "unrated"]})
    first = fedsocial.simulate(tables[0], catalogue=items, **SETTINGS)
    assert "unrated" in first.recommend("user-001", k=1000).item.tolist()
    second, from_folder = (fedsocial.simulate(tables[0], start_from=each, **SETTINGS) for each in (first, first.folder))
    assert second.summary == from_folder.summary != first.summary


def test_a_frame_is_not_taken_for_the_ids_of_its_columns(trained, tables):
    with pytest.raises(fedsocial.InputError, match="one column"):
        trained.recommend(tables[0][["user"]])


def test_an_unknown_setting_is_refused_by_name(tables):
    with pytest.raises(fedsocial.InputError, match="'epsilom'"):
        fedsocial.simulate(tables[0], epsilom=2)


def test_importing_is_quiet_and_light():
    code = "import sys, fedsocial; assert not {'torch', 'flwr', 'numpy'} & set(sys.modules); fedsocial.simulate"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout + done.stderr == ""


def test_the_commands_answer_as_the_api_does(copy, tables, tmp_path):
    user = tables[0].user[0]
    (tmp_path / "more.csv").write_text(f"user,item,rating\n{user},=cmd(),5\n")
    assert run("update", copy.folder, tmp_path / "more.csv").returncode == 0
    lines = run("explain", copy.folder, "--user", user).stdout.splitlines()
    assert lines[0] == "user,item,kind,name,attention,share"
    assert len(lines) - 1 == len(fedsocial.Run(copy.folder).explain(user))
    assert any(",item,'=cmd()," in line for line in lines)
