"""`update` keeps what it isn't given, says what it changed, and leaves no trace of what it removes."""

import logging

import numpy as np
import pandas as pd
import pytest

import fedsocial
from fedsocial.serving import updating
from fedsocial_client.data.outcome import read_outcomes, write_outcomes
from fedsocial_client.scorers.network import NetworkScorer
from fedsocial_common.store import storage
from tests.harness.planted_labels import communities
from tests.personal.conftest import SETTINGS


def contents(run):
    return {file.name: file.read_bytes() for file in run.folder.iterdir()}


def friends_of(run, user):
    parts = run.explain(user)
    return set(parts.name[parts.kind == "friend"])


def test_update_adds_rows_and_users_and_spends_nothing(copy, tables):
    ratings, user = tables[0], tables[0].user[0]
    first, privacy = copy.recommend(user, k=1).item[0], copy.summary["privacy"]
    more = pd.DataFrame({"user": [user, "new", "new"], "item": [first, first, "novel"], "rating": [5, 4, 1]})
    copy.update(more, friends=pd.DataFrame({"user": ["new"], "friend": [user]}))
    assert first not in set(copy.recommend([user, "new"], k=100).item)
    assert "novel" in set(copy.explain("new").name)
    assert set(copy.recommend(k=1).user) == {*ratings.user, "new"}
    assert set(copy.explain(user).name) >= set(tables[1].friend[tables[1].user == user])
    assert copy.summary["privacy"] == privacy


def test_update_with_the_whole_file_equals_update_with_the_new_rows(copy, trained, tables, tmp_path):
    more = pd.DataFrame({"user": ["new"] * 3, "item": tables[0].item.unique()[:3], "rating": [5, 4, 1]})
    trained.save(tmp_path / "other")
    other = fedsocial.Run(tmp_path / "other")
    copy.update(more)
    other.update(pd.concat([tables[0], more]), friends=tables[1])
    pd.testing.assert_frame_equal(copy.recommend(k=3), other.recommend(k=3))


def test_update_with_nothing_new_keeps_the_predictions(copy, tables):
    before = copy.predict(tables[0])
    copy.update(tables[0][:1])
    assert np.allclose(before.prediction, copy.predict(tables[0]).prediction, atol=1e-4)


def test_replace_forgets_a_user(copy, tables):
    ratings, gone = tables[0], tables[0].user[0]
    copy.update(ratings[ratings.user != gone], replace=True)
    assert set(copy.recommend(k=1).user) == set(ratings.user) - {gone}
    assert not any(gone.encode() in file.read_bytes() for file in copy.folder.iterdir())


def test_a_failed_update_leaves_the_old_model_whole(copy, tables, monkeypatch):
    before = {file.name: file.read_bytes() for file in copy.folder.iterdir()}
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
    with pytest.raises(fedsocial.FedsocialError, match="No space"):
        updating.update(copy.folder, tables[0][:5], {})
    assert {name: (copy.folder / name).read_bytes() for name in before} == before


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_after_a_removal_the_folder_depends_on_that_user_only_through_the_shared_parameters(tables, task, tmp_path):
    """Two runs differ in one user's rows and links, and are given the same shared parameters."""
    (ratings, friends), gone = tables, tables[1].user.value_counts().index[0]
    theirs = ratings.user == gone
    other = pd.concat([ratings[~theirs], ratings[theirs][1:].assign(rating=lambda rows: 6 - rows.rating)])
    given = {"task": task, "catalogue": ratings[["item"]], "share_with_friends": True, "epsilon": 100, **SETTINGS}
    first = fedsocial.simulate(ratings, friends=friends, out=tmp_path / "first", **given)
    second = fedsocial.simulate(other, friends=friends.drop(friends.index[friends.user == gone][:1]), **given)
    outcomes, fields = read_outcomes(first.folder / "shared.safetensors")
    for outcome in (theirs := read_outcomes(second.folder / "shared.safetensors")[0]).values():
        outcome.shared.update(outcomes["client-1"].shared)
    for name, outcome in theirs.items():  # the friends' vectors follow from the shared parameters
        remote, same = outcome.remote_friends, outcomes[name].remote_friends
        kept = remote.names != gone
        remote.vectors[kept] = same.vectors[[same.names.tolist().index(each) for each in remote.names[kept]]]
    write_outcomes(second.folder / "shared.safetensors", theirs, fields)
    description = (second.folder / "run.json").read_text()
    run_ids = (each._finished.folder.spec().run for each in (second, first))
    (second.folder / "run.json").write_text(description.replace(*run_ids))
    released = {name: first.summary[name] for name in ("privacy", "history")}
    storage.write_json(second.folder / "summary.json", second.summary | released)
    assert contents(first) != contents(second)

    for run in (first, second):
        run.update(ratings[ratings.user != gone], replace=True)
    assert contents(first) == contents(second)
    assert not any(gone.encode() in content for content in contents(first).values())


def test_replace_keeps_the_links_unless_it_is_given_others(copy, tables):
    ratings, friends = tables
    user = friends.user[0]
    before = friends_of(copy, user)
    copy.update(ratings[1:], replace=True)
    assert friends_of(copy, user) == before != set()
    copy.update(ratings, friends=friends[friends.user != user], replace=True)
    assert not friends_of(copy, user)


def test_a_classifier_keeps_its_links_too(tmp_path):
    whole, _ = communities(users=150, kinds=3, features=4)
    labels = pd.DataFrame({"user": whole.rows.users.texts(), "label": whole.rows.labels.texts()})
    features = pd.DataFrame(whole.features.values, columns=whole.features.columns).assign(user=whole.features.users)
    friends = pd.DataFrame({"user": whole.links.users.texts(), "friend": whole.links.friends.texts()})
    run = fedsocial.simulate(labels, task="classification", features=features, friends=friends, clients=1, rounds=2)
    before = run.predict(features[["user"]])
    run.update(labels, features=features, replace=True)
    pd.testing.assert_frame_equal(run.predict(features[["user"]]), before)


@pytest.mark.parametrize("kept", ["two rows", "one row of each user"])
def test_removing_most_of_a_run_needs_confirming(copy, tables, kept):
    rows, before = tables[0][:2] if kept == "two rows" else tables[0].groupby("user").head(1), contents(copy)
    with pytest.raises(fedsocial.InputError, match=r"would remove .* of 150 users.*--confirm"):
        copy.update(rows, replace=True)
    assert contents(copy) == before
    copy.update(rows, replace=True, confirm=True)
    assert set(copy.recommend(k=1).user) == set(rows.user)
    assert copy.summary["cases"] <= len(rows)


@pytest.mark.parametrize(
    "spelt", [lambda ids: "other " + ids, lambda ids: ids.str.upper()], ids=["other data", "another case"]
)
def test_ids_that_share_nothing_with_the_run_are_refused(copy, tables, spelt):
    with pytest.raises(fedsocial.InputError, match="the run"):
        copy.update(tables[0].assign(user=spelt(tables[0].user), item=spelt(tables[0].item)))


def test_a_link_whose_trust_is_now_zero_goes_on_this_client_or_another(copy, tables):
    user = tables[1].user.value_counts().index[0]
    named = tables[1][tables[1].user == user]
    copy.update(tables[0][:1], friends=named.assign(trust=[1] + [0] * (len(named) - 1)))
    assert friends_of(copy, user) == {named.friend.iloc[0]}


def test_every_change_is_reported(copy, tables, caplog):
    ratings, friends = tables
    gone, last = ratings.user[0], ratings.iloc[-1]
    rows = pd.concat([ratings[ratings.user != gone][:-1], pd.DataFrame([{**last, "item": "novel"}])])
    with caplog.at_level(logging.INFO, "fedsocial"):
        copy.update(rows, replace=True)
    lost, unlinked = np.sum(ratings.user == gone) + 1, np.sum((friends == gone).any(axis=1))
    for words in ("149 users (1 removed)", "(1 new)", f"rows (1 new, {lost} removed)", f"links ({unlinked} removed)"):
        assert words in caplog.text


def test_a_few_new_rows_embed_only_their_users_and_those_who_name_them(copy, tables, monkeypatch):
    embedded, fold_in, user = [], NetworkScorer.fold_in, tables[0].user[0]
    monkeypatch.setattr(NetworkScorer, "fold_in", lambda *given: embedded.append(len(given[2])) or fold_in(*given))
    before = copy.recommend(user, k=3)
    copy.update(pd.DataFrame({"user": [user], "item": before.item[:1], "rating": 5}))
    assert 0 < max(embedded) <= 1 + np.sum(tables[1].friend == user)
    assert not np.allclose(copy.recommend(user, k=2).score, before.score[1:])


def test_a_user_is_embedded_again_once_their_friends_rows_have_changed_much(tables, monkeypatch):
    ratings, (user, friend) = tables[0], tables[0].user.value_counts().index[[5, 0]]
    link = pd.DataFrame({"user": [user], "friend": [friend]})
    run = fedsocial.simulate(ratings, friends=link, clients=1, rounds=1, seed=0)
    touched, refit = [], NetworkScorer.folding_in_touched
    monkeypatch.setattr(
        NetworkScorer, "folding_in_touched", lambda *given: touched.append(len(given[2].touched)) or refit(*given)
    )
    theirs = ratings[ratings.user == friend].assign(rating=lambda rows: rows.rating % 5 + 1)
    for rows, users in (theirs[:1], 1), (theirs, 2):
        run.update(rows)
        assert touched[-1] == users


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_rows_given_as_valid_are_never_recommended_back_also_after_an_update(tables, task):
    valid = tables[0].groupby("user").nth(2)
    run = fedsocial.simulate(tables[0].drop(valid.index), valid=valid, task=task, **SETTINGS)
    assert run.recommend(k=100).merge(valid).empty
    run.update(tables[0][:1])
    assert run.recommend(k=100).merge(valid).empty
