"""`forget` leaves no trace in what is in service, and says where else the user is."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import fedsocial
from fedsocial.serving import updating
from fedsocial_client.data.outcome import read_outcomes
from fedsocial_common.store import storage
from tests.serving.sites import FRIENDS, ITEMS, RATINGS, USER, USERS, WRITING, holders, in_process, output_of

STORED = Path(__file__).parents[1] / "fixtures/0.1.0"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_forgetting_leaves_the_same_files_as_replacing_the_data(each, tmp_path):
    """After which, as the tests of `update` show, they depend on the user only through the shared parameters."""
    each.save(tmp_path / "other")
    output_of("forget", each.folder, "--user", USER, USERS[0])
    fedsocial.Run(tmp_path / "other").update(RATINGS[~RATINGS.user.isin([USER, USERS[0]])], replace=True)
    assert contents(each.folder) == contents(tmp_path / "other")
    assert holders(each.folder, USER) == []


def test_over_http_it_cleans_the_served_model_the_one_before_and_the_events(ranking, tmp_path):
    for name in ("before", "oldest"):
        ranking.save(tmp_path / name)
    (tmp_path / "begun").mkdir()
    shutil.copy(tmp_path / "run/run.json", tmp_path / "begun")
    (tmp_path / "served").symlink_to("run")
    (tmp_path / "served.previous").symlink_to("before")
    events = [{"user": USER, "item": "theirs"}, {"user": "zoe", "friend": USER}, {"user": "zoe", "item": ITEMS[0]}]
    with in_process(tmp_path / "served") as api:
        api.post("/events", json=events, headers=WRITING)
        assert api.post("/forget", json={"users": [USER, "nobody"]}, headers=WRITING).json() == {
            "users": [USER],
            "unknown": ["nobody"],
            "cleaned": [str(tmp_path / "run"), str(tmp_path / "before")],
            "still_in": [str(tmp_path / "oldest")],
            "unchecked": [str(tmp_path / "begun")],
        }
        assert not api.get("/recommend", params={"user": USER}).json()[0]["known_user"]
        parts = api.get("/explain?user=zoe").json()["parts"]
        assert [part["name"] for part in parts if part["kind"] != "base"] == [ITEMS[0]]
        shutil.rmtree(tmp_path / "oldest")
        assert holders(tmp_path, USER) == holders(tmp_path, "theirs") == []

        models = (tmp_path / "run/models.safetensors").stat().st_mtime_ns
        fedsocial.Run(tmp_path / "run").forget("zoe")  # who has only events
        api.served.catch_up()
        assert not api.get("/recommend?user=zoe").json()[0]["known_user"]
        assert (holders(tmp_path, "zoe"), (tmp_path / "run/models.safetensors").stat().st_mtime_ns) == ([], models)


def test_the_vector_of_a_friend_on_another_client_goes_too(tmp_path):
    run = fedsocial.Run(shutil.copytree(STORED / "client-1", tmp_path / "run"))

    def remote():
        return read_outcomes(run.folder / "shared.safetensors")[0]["client-1"].remote_friends

    names, users = remote().names.tolist(), len(run.recommend(k=1))
    run.forget(friend := min(names))
    left = [name for name in names if name != friend]
    assert (remote().names.tolist(), len(remote().vectors)) == (left, len(left))
    assert (holders(run.folder, friend), len(run.recommend(k=1))) == ([], users)


def test_a_forget_that_was_cut_short_is_finished_by_the_same_command(ranking, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(updating, "write_outcomes", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        ranking.forget(USER)
    assert holders(ranking.folder, USER) == ["shared.safetensors"]
    ranking.forget(USER)
    assert holders(ranking.folder, USER) == []


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_a_clients_last_user_can_be_forgotten(task):
    rows = RATINGS[RATINGS.user.isin(USERS[:4])].assign(client=lambda rows: (rows.user == USERS[0]).map(str))
    run = fedsocial.simulate(rows, task=task, rounds=1, seed=0)
    run.forget(USERS[0])
    assert set(run.recommend(k=1).user) == set(USERS[1:4])
    run.forget(USERS[1:4])
    assert not run.recommend(USERS[1], 1).known_user.item()
    with in_process(run.folder) as api:
        assert api.get("/about").json()["users"] == 0


def test_what_cant_be_done_is_said_and_changes_nothing(ranking, tmp_path):
    ranking.update(pd.DataFrame(RATINGS[:1]), friends=FRIENDS[:1])
    before = contents(ranking.folder)
    with pytest.raises(fedsocial.InputError, match="holds nothing of 'nobody'"):
        ranking.forget("nobody")
    with storage.exclusive(ranking.folder), pytest.raises(fedsocial.InputError, match="Another process"):
        ranking.forget(USER)
    assert contents(ranking.folder) == before
    with pytest.raises(fedsocial.InputError, match="update --replace"):
        fedsocial.Run(shutil.copytree(STORED / "classification", tmp_path / "labels")).forget("x")
