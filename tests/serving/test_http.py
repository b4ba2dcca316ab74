"""The HTTP API: its answers, refusals, tokens, health and metrics."""

import io
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import fedsocial
from fedsocial.serving import explaining
from fedsocial.serving.gate import Tokens
from tests.serving.sites import ITEMS, READ, TITLES, USER, WRITE, WRITING, as_a_process, in_process


def test_the_routes_answer_as_the_python_api_does(api, runs):
    best = api.get("/recommend", params={"user": USER, "k": 5}).json()
    assert [row["item"] for row in best] == runs["rating"].recommend(USER, k=5).item.tolist()
    questions = [{"user": USER, "item": row["item"]} for row in best]
    predictions = [row["prediction"] for row in api.post("/predict", json=questions).json()]
    assert predictions == pytest.approx([row["score"] for row in best], abs=1e-5)
    assert api.get("/predict", params=questions[1]).json()[0]["prediction"] == predictions[1]
    why = api.get("/explain", params=questions[1]).json()
    assert sum(part["share"] for part in why["parts"]) == pytest.approx(predictions[1])
    newcomer = {"items": [{"item": ITEMS[0], "rating": 2}], "friends": [USER], "k": 3}
    new, bare = (api.post("/newcomer", json=newcomer | {"reasons": reasons}).json() for reasons in (True, False))
    assert [{part["name"] for part in each["parts"]} >= {ITEMS[0], USER} for each in new] == [True] * 3
    assert new[0]["titles"] == TITLES
    assert [(each["item"], []) for each in new] == [(each["item"], each["parts"]) for each in bare]


def test_every_answer_says_whether_it_is_a_guess(api):
    def marks(answer):
        row = answer.json()[0] if isinstance(answer.json(), list) else answer.json()
        return [row.get(name) for name in ("known_user", "known_item", "only_popular")]

    assert marks(api.get(f"/recommend?user={USER}")) == [True, None, False]
    assert marks(api.get(f"/recommend?user={USER}%20")) == [False, None, True]
    assert marks(api.get(f"/predict?user={USER}&item=nothing")) == [True, False, None]
    assert marks(api.get(f"/explain?user={USER}")) == [True, True, False]
    assert marks(api.get("/explain?user=nobody&item=nothing")) == [False, False, True]
    assert marks(api.post("/newcomer", json={"items": [{"item": "nothing"}]})) == [False, True, True]


@pytest.mark.parametrize(
    ("method", "path", "extra", "status"),
    [
        ("GET", "/recommend?user=x&k=0", {}, 422),
        ("GET", "/recommend?user=x&k=1001", {}, 422),
        ("GET", "/recommend?user=x&k=1&k=2", {}, 422),
        ("GET", "/recommend?user=x&diversity=nan", {}, 422),
        ("GET", "/recommend?user=x&feature=Polka", {}, 400),
        ("GET", "/recommend", {}, 422),
        ("POST", "/recommend", {"json": {"users": []}}, 200),
        ("POST", "/recommend", {"json": {"users": ["x"], "user": "x"}}, 422),
        ("POST", "/recommend", {"json": {"users": ["x"] * 101, "k": 1000}}, 400),
        ("GET", "/similar?item=nothing", {}, 400),
        ("GET", "/people?user=nobody", {}, 400),
        ("GET", "/predict?user=x", {}, 400),
        ("POST", "/predict", {"json": []}, 200),
        ("POST", "/predict", {"content": b"{not json"}, 422),
        ("POST", "/predict", {"content": b" " * 1_000_001}, 413),
        ("POST", "/predict", {"content": iter([b"[]"])}, 411),
        ("POST", "/newcomer", {"json": {"friends": ["nobody"]}}, 400),
        ("POST", "/newcomer", {"json": {"items": [{"item": "x", "rating": 9}]}}, 400),
        ("POST", "/newcomer", {"content": b'{"items": [{"item": "x", "rating": NaN}]}'}, 422),
        ("POST", "/predict", {"content": b'[{"user": "\\ud800", "item": "x"}]'}, 422),
    ],
)
def test_odd_requests_get_a_clear_status(api, method, path, extra, status):
    assert api.request(method, path, headers={"Content-Type": "application/json"}, **extra).status_code == status


def routes_of(api):
    paths = api.get("/openapi.json").json()["paths"]
    return [(method, path, each.get("security")) for path in paths for method, each in paths[path].items()]


def test_every_route_refuses_a_parameter_that_it_doesnt_know(api):
    for method, path, security in routes_of(api):
        answer = api.request(method, f"{path}?count=3", headers=WRITING if security == [{"write_token": []}] else {})
        assert (answer.status_code, answer.json()["detail"][0]["loc"]) == (422, ["query", "count"]), path


def test_each_route_takes_its_own_token_and_no_other(api):
    routes = routes_of(api)
    assert {path for _, path, security in routes if not security} == {"/health"}
    assert {path for _, path, security in routes if security == [{"write_token": []}]} == {"/events", "/forget"}
    for method, path, security in filter(lambda route: route[2], routes):
        for offered in ("", "Bearer wrong", READ, f"Bearer {WRITE if security == [{'token': []}] else READ}"):
            assert api.request(method, path, headers={"Authorization": offered}).status_code == 401, path
    for path in ("/", "/?user=x", "/page.js", "/page.css", "/health"):
        assert api.get(path, headers={"Authorization": ""}).status_code == 200
    assert api.get("/about").headers["Cross-Origin-Resource-Policy"] == "same-origin"
    hosts = {"localhost:1": 200, "[::1]:1": 200, "evil.example": 400, "localhost.evil.example": 400}
    assert {host: api.get("/about", headers={"Host": host}).status_code for host in hosts} == hosts


def test_writing_is_off_without_a_token_of_its_own(ranking, monkeypatch):
    with in_process(ranking.folder, write_token=None) as api:
        for headers in ({}, WRITING, {"Authorization": "Bearer None"}, {"Authorization": "Bearer "}):
            assert {api.post(path, json=[], headers=headers).status_code for path in ("/events", "/forget")} == {403}
    assert not list(ranking.folder.glob("events*"))
    monkeypatch.setenv("FEDSOCIAL_TOKEN", READ)
    for token, words in ((READ, "must differ"), ("short", "16 characters")):
        monkeypatch.setenv("FEDSOCIAL_WRITE_TOKEN", token)
        with pytest.raises(fedsocial.InputError, match=words):
            Tokens.from_environment()


def test_serve_makes_a_token_and_prints_the_link_that_carries_it(ranking):
    with as_a_process(ranking.folder) as client:
        assert len(client.headers["Authorization"]) == len("Bearer ") + 32
        assert len(client.get("/recommend", params={"user": USER, "k": 3}).json()) == 3
        assert client.get("/about", headers={"Authorization": ""}).status_code == 401
        client.process.terminate()
        assert (client.process.wait(30), client.process.stderr.read()) == (0, "")


def test_an_update_is_picked_up_and_health_tells_when_the_folder_is_damaged_or_gone(ranking, runs):
    with in_process(ranking.folder) as api:
        ranking.update(pd.DataFrame({"user": ["zoe"], "item": [ITEMS[0]]}))
        assert api.get("/about").json()["users"] == len(ranking.recommend(k=1))
        before = api.get("/recommend?user=zoe").json()
        assert before[0]["known_user"]
        for spoil in (
            lambda: (ranking.folder / "models.safetensors").write_text("?"),
            lambda: shutil.rmtree(ranking.folder),
        ):
            spoil()
            assert api.get("/recommend?user=zoe").json() == before
            assert (api.get("/health").status_code, api.get("/health").json()["status"]) == (503, "failing")
        assert api.post("/events", json=[{"user": "a", "item": "b"}], headers=WRITING).status_code == 503
        runs["ranking"].save(ranking.folder)
        assert not api.get("/recommend?user=zoe").json()[0]["known_user"]
        assert api.get("/health").json() == {"status": "ok"}


def test_a_slow_explanation_blocks_no_other(api, monkeypatch):
    began, release, explain = threading.Event(), threading.Event(), explaining.explain

    def slow_for_one(model, user, *rest):
        if user == USER:
            began.set()
            assert release.wait(60)
        return explain(model, user, *rest)

    monkeypatch.setattr(explaining, "explain", slow_for_one)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(api.get, f"/explain?user={USER}")
        assert began.wait(60)
        assert (api.get("/explain?user=user-002").status_code, slow.done()) == (200, False)
        release.set()
        assert slow.result().status_code == 200


def test_metrics_and_the_log_count_requests_and_hold_no_ids(ranking):
    with in_process(ranking.folder, request_log=(log := io.StringIO())) as api:
        api.get(f"/recommend?user={USER}")
        api.get(f"/recommend?user={USER}", headers={"Authorization": ""})
        api.get(f"/users/{USER}")
        api.request(USER, "/about")
        api.post("/events", json=[{"user": USER, "item": item} for item in ITEMS[:2]], headers=WRITING)
        text = api.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    counts = {tuple(each.labels.values()): each.value for each in samples if each.name == "fedsocial_requests_total"}
    requests = [("GET", "/recommend", 200), ("GET", "/recommend", 401), ("GET", "other", 404)]
    assert [counts[method, route, str(status)] for method, route, status in requests] == [1, 1, 1]
    values = {each.name.removeprefix("fedsocial_"): each.value for each in samples}
    assert [values[name] for name in ("events_total", "waiting_events", "users", "healthy")] == [2, 2, 150, 1]
    lines = list(map(json.loads, log.getvalue().splitlines()))
    assert [(line["method"], line["route"], line["status"]) for line in lines[:3]] == requests
    assert not any(word.lower() in (text + log.getvalue()).lower() for word in (USER, ITEMS[0], READ))
