"""Events count at once, are never lost, and reach the next update or training."""

import itertools
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from shutil import copytree

import numpy as np
import pandas as pd
import pytest

import fedsocial
from tests.harness.lab import Lab, until
from tests.serving.sites import (
    FRIENDS,
    ITEMS,
    RATINGS,
    READ,
    USER,
    USERS,
    WRITE,
    WRITING,
    as_a_process,
    holders,
    in_process,
    output_of,
    swap,
    table_of,
)


def named(run, user, kind):
    parts = run.explain(user)
    return set(parts.name[parts.kind == kind])


def waiting(folder):
    return fedsocial.Run(folder)._finished.waiting.count


def test_an_event_changes_the_next_answers_of_every_interface(each):
    with in_process(each.folder) as api:
        before, others = each.recommend(USER, 6), each.recommend(USERS[:3])
        api.get("/recommend", params={"user": USER})
        for number in range(2):  # the second must replace what the server has worked out for the first
            events = [{"user": user, "item": before.item[number], "rating": 5} for user in (USER, "zoe")]
            assert api.post("/events", json=events, headers=WRITING).json() == {"stored": 2}
            now = pd.DataFrame(api.get("/recommend", params={"user": USER, "k": 100}).json())
            assert not set(before.item[: number + 1]) & set(now.item)
        assert not np.allclose(now.set_index("item").score[before.item[2:]], before.score[2:], atol=1e-4)
        assert api.get("/recommend?user=zoe").json()[0]["known_user"]
    for scores in each.recommend(USER, 100).score, table_of("recommend", each.folder, "--user", USER, "-k", 100).score:
        np.testing.assert_allclose(scores, now.score, atol=1e-5)
    np.testing.assert_allclose(each.predict(now).prediction, now.score, atol=1e-5)
    assert each.explain(USER).share.sum() == pytest.approx(now.score[0], abs=1e-5)
    assert named(each, "zoe", "item") == set(before.item[:2])
    assert "zoe" in set(each.recommend(k=1).user)
    pd.testing.assert_frame_equal(each.recommend(USERS[:3]), others)


def test_events_that_repeat_what_the_model_has_change_no_score(each):
    before = each.recommend(k=3)
    each.add_events(RATINGS[::7])
    each.add_events(FRIENDS[::7])
    np.testing.assert_allclose(each.recommend(k=3).score, before.score, atol=1e-4)


def test_an_update_takes_in_the_events_as_it_would_the_same_rows_and_links(each, tmp_path):
    each.save(tmp_path / "other")
    other, homes, friends = (
        fedsocial.Run(tmp_path / "other"),
        each._finished.population.homes,
        named(each, USER, "friend"),
    )
    near = next(user for user in USERS if homes[user][0] == homes[USER][0] and user not in {USER, *friends})
    dropped = [next(each for each in sorted(friends) if homes[each][0] == home) for home in (0, 1)]
    rows = pd.DataFrame({"user": [USER, "zoe", "zoe"], "item": [ITEMS[7], ITEMS[7], "novel"], "rating": [5, 4, 1]})
    links = pd.DataFrame({"user": USER, "friend": [near, *dropped], "trust": [1, 0, 0]})
    each.add_events(pd.concat([rows.assign(rating=2), rows, links]))
    assert named(each, USER, "friend") == friends - set(dropped) | {near}
    output_of("update", each.folder)
    other.update(rows, friends=links)
    assert waiting(each.folder) == 0
    pd.testing.assert_frame_equal(fedsocial.Run(each.folder).recommend(k=3), other.recommend(k=3))


def test_a_like_keeps_a_larger_count_and_events_have_times_where_the_run_has(tmp_path):
    plays = RATINGS.rename(columns={"rating": "plays"}).assign(plays=9, time=1.7e9 + np.arange(len(RATINGS)))
    run = fedsocial.simulate(plays, task="ranking", clients=1, rounds=1, seed=0)
    had = plays.item[plays.user == USER].tolist()
    events = [
        {"item": had[0], "time": "2026-01-01"},
        {"item": had[1], "strength": 0},
        {"item": "unheld", "time": 1.8e9},
    ]
    run.add_events([{"user": USER} | event for event in events])
    for _ in "before the update", "after":
        model, position = run._finished.model_of(USER)
        rows = model.table_of(np.array([position]))
        found = dict(zip(rows.items.texts(), zip(rows.strengths, rows.times, strict=True), strict=True))
        assert (found[had[0]], found[had[1]][0]) == ((9, 1767225600), 0)
        run.update()
    assert found["unheld"] == (1, 1.8e9)


@pytest.mark.parametrize(
    ("event", "status"),
    [
        ({"item": "x"}, 400),
        ({"item": "x", "rating": 6}, 400),
        ({"item": "x", "rating": 3, "strength": 2}, 400),
        ({"item": "x", "friend": "y"}, 422),
        ({"item": "x", "rating": 3, "trust": 1}, 422),
        ({"item": "x", "rating": 3, "time": "soon"}, 422),
        ({"item": "x", "stars": 3}, 422),
        ({"item": "two\nlines", "rating": 3}, 422),
        ({"item": "x\n", "rating": 3}, 422),
        ({"item": "", "rating": 3}, 422),
        ({"friend": "zoe"}, 422),
        ({}, 422),
    ],
)
def test_one_bad_event_stores_none(api, event, status):
    events = [{"user": "zoe", "item": ITEMS[0], "rating": 3}, {"user": "zoe"} | event]
    assert api.post("/events", json=events, headers=WRITING).status_code == status
    with pytest.raises(fedsocial.InputError, match="No event was stored"):
        fedsocial.Run(api.served.folder).add_events(events)
    assert waiting(api.served.folder) == 0


def test_no_event_is_lost_when_the_served_folder_is_swapped_forward_or_back(ranking, runs, tmp_path):
    link, first = tmp_path / "served", [{"user": "zoe", "item": ITEMS[0]}]
    ranking.add_events(first)  # before there is a link
    runs["ranking"].save(tmp_path / "later")
    link.symlink_to("run")
    with in_process(link) as api:

        def items_of_zoe():
            return {part["name"] for part in api.get("/explain?user=zoe").json()["parts"] if part["kind"] == "item"}

        swap(link, "later")
        api.post("/events", json=[{"user": "zoe", "item": ITEMS[1]}], headers=WRITING)
        assert items_of_zoe() == set(ITEMS[:2])
        output_of("update", tmp_path / "later")  # by its own name
        assert (items_of_zoe(), waiting(link)) == (set(ITEMS[:2]), 0)
        swap(link, "run")
        assert (items_of_zoe(), waiting(link)) == (set(ITEMS[:2]), 2)
    fedsocial.Run(link).save(tmp_path / "kept")
    assert waiting(tmp_path / "kept") == 2


def test_replace_erases_the_events_of_those_it_removes_and_keeps_the_waiting_ones_of_others(ranking):
    ranking.add_events({"user": USERS[1], "item": "superseded"})
    ranking.update()
    ranking.add_events(
        [{"user": USER, "item": "theirs"}, {"user": "zoe", "friend": USER}, {"user": "zoe", "item": "new"}]
    )
    ranking.update(RATINGS[RATINGS.user != USER], replace=True)
    assert [holders(ranking.folder, text) for text in (USER, "theirs", "superseded")] == [[], [], []]
    assert named(ranking, "zoe", "item") == {"new"}


def test_a_run_of_format_1_takes_events(tmp_path):
    run = fedsocial.Run(copytree(Path(__file__).parents[1] / "fixtures/0.1.0/ranking", tmp_path / "run"))
    before = run.recommend(k=2)
    run.add_events({"user": before.user[0], "item": before.item[0]})
    after = run.recommend(k=2)
    assert before.item[0] not in set(after.item[:2])
    pd.testing.assert_frame_equal(after[2:], before[2:], atol=1e-5)


def test_a_log_that_is_damaged_or_newer_is_an_error_and_not_empty(ranking):
    ranking.add_events({"user": "zoe", "item": ITEMS[0]})
    file = ranking.folder / "events.sqlite"
    assert file.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 9")
    with pytest.raises(fedsocial.InputError, match="newer fedsocial"):
        fedsocial.Run(ranking.folder)
    file.write_text("?" * 1000)
    with pytest.raises(fedsocial.FedsocialError, match="log of events"):
        fedsocial.Run(ranking.folder)


@pytest.mark.slow
def test_every_event_that_was_answered_outlives_swaps_and_kill_9(ranking, runs, tmp_path):
    runs["ranking"].save(tmp_path / "later")
    (link := tmp_path / "served").symlink_to("run")
    stored, numbers = [], itertools.count()
    with as_a_process(link, FEDSOCIAL_TOKEN=READ, FEDSOCIAL_WRITE_TOKEN=WRITE) as client, ThreadPoolExecutor() as pool:
        assert READ not in client.said

        def send_until_killed():
            for user in (f"new-{number}" for number in numbers):
                client.post("/events", json=[{"user": user, "item": ITEMS[0]}], headers=WRITING).raise_for_status()
                stored.append(user)
                assert client.get("/recommend", params={"user": user}).raise_for_status().json()[0]["known_user"]

        senders = [pool.submit(send_until_killed) for _ in range(3)]
        try:
            for target in ["later", "run"] * 4:
                enough = len(stored) + 10
                until(lambda enough=enough: len(stored) > enough or any(each.done() for each in senders))
                swap(link, target)
            time.sleep(0.05)
            assert not any(each.done() for each in senders), [each.exception() for each in senders if each.done()]
        finally:
            client.process.kill()
    assert set(stored) <= set(fedsocial.Run(link).recommend(k=1).user)


@pytest.mark.slow
def test_training_takes_in_the_events_of_the_run_in_service_and_is_scored_on_test_rows(tmp_path):
    def train(out, *options):
        parties = (
            lab.server("--rounds", 1, "--runs", 3, "--min-rows", 1, out=out),
            lab.client("client-1", *options, out=out),
        )
        assert [party.wait() for party in parties] == [0, 0], parties[1].said
        return fedsocial.Run(site / out)

    with Lab(tmp_path, clients=1) as lab:
        site, rows = lab.sites / "client-1", pd.read_csv(lab.data / "client-1/ratings.csv")
        rows.drop(rows.index[::9]).to_csv(lab.data / "client-1/ratings.csv", index=False)
        rows[::9].to_csv(tmp_path / "test.csv", index=False)
        first = train("january", "--test", tmp_path / "test.csv")
        scored = first.evaluate(tmp_path / "test.csv")
        assert (first.summary["measured_on"], first.summary["cases"]) == ("the test rows", len(rows[::9]))
        assert first.summary["test"]["rmse"] == pytest.approx(scored["rmse"])
        for name in ("alone", "popularity"):
            assert first.summary[name] == pytest.approx(scored[name], abs=1e-3)

        (link := site / "served").symlink_to("january")
        fedsocial.Run(link).add_events({"user": "zoe", "item": rows.item[1], "rating": 5})
        second = train("february")
        fedsocial.Run(link).add_events({"user": "yan", "item": rows.item[1], "rating": 5})
        assert lab.client("client-1", out="february").wait() == 0  # the same command finds the same rows
        assert {"zoe", "yan"} & set(second._finished.population.homes) == {"zoe"}
        assert lab.ledger("client-1").runs[second._finished.spec.run].users == len(second._finished.population.homes)
        swap(link, "february")
        assert waiting(link) == 1
        assert {"zoe", "yan"} <= set(train("march")._finished.population.homes)
        assert fedsocial.Run(link).forget("zoe").still_in == [str(site / "march")]
        assert holders(site / "february", "zoe") == []
