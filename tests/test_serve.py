"""The HTTP API and its page, as a real process."""

import os
import re
import subprocess
from contextlib import contextmanager

import httpx
import pandas as pd
import pytest

import fedsocial
from tests.browser import page  # noqa: F401
from tests.support import command, frames, run

USER, ITEM, TITLE = "<b>ann</b>", "<img src=x onerror=alert(1)>", "</text><script>alert(2)</script>"
TOKEN = "a token that is long enough"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    ratings, friends = frames()
    user, item = ratings.user[0], ratings.item[0]
    ratings, friends = ratings.replace({user: USER, item: ITEM}), friends.replace({user: USER})
    folder = tmp_path_factory.mktemp("served")
    pd.DataFrame({"item": [ITEM], "name": [TITLE]}).to_csv(folder / "names.csv", index=False)
    return fedsocial.simulate(ratings, friends=friends, clients=1, rounds=3, seed=0, out=folder / "run")


@contextmanager
def serving(trained, token=""):
    words = command("serve", trained.folder, "--port", 0, "--item-names", trained.folder.parent / "names.csv")
    with subprocess.Popen(
        words, stderr=subprocess.PIPE, text=True, env=os.environ | {"FEDSOCIAL_TOKEN": token}
    ) as process:
        try:
            address = re.search(r"http://127.0.0.1:\d+", process.stderr.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()
        assert (process.wait(30), process.stderr.read()) == (0, "")


@pytest.fixture(scope="module")
def guarded(trained):
    with serving(trained, TOKEN) as client:
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield client


def test_the_routes_answer_as_the_python_api_does(guarded, trained):
    best = guarded.get("/recommend", params={"user": USER, "k": 5}).json()
    assert [row["item"] for row in best] == trained.recommend(USER, k=5).item.tolist()
    questions = [{"user": USER, "item": row["item"]} for row in best]
    predictions = [row["prediction"] for row in guarded.post("/predict", json=questions).json()]
    assert predictions == pytest.approx([row["score"] for row in best], abs=1e-5)
    assert guarded.get("/predict", params=questions[1]).json()[0]["prediction"] == predictions[1]
    why = guarded.get("/explain", params=questions[1]).json()
    assert sum(part["share"] for part in why["parts"]) == pytest.approx(predictions[1])
    assert why["titles"] == {ITEM: TITLE}
    new = guarded.post("/newcomer", json={"items": [{"item": ITEM, "rating": 2}], "friends": [USER], "k": 3}).json()
    assert [{part["name"] for part in each["parts"]} >= {ITEM, USER} for each in new] == [True] * 3
    assert {"/recommend", "/predict", "/explain", "/health"} <= set(guarded.get("/openapi.json").json()["paths"])


@pytest.mark.parametrize(
    ("method", "path", "extra", "status"),
    [
        ("GET", "/recommend?user=x&k=0", {}, 422),
        ("GET", "/recommend?user=x&k=1001", {}, 422),
        ("GET", "/recommend", {}, 422),
        ("GET", "/predict?user=x", {}, 400),
        ("POST", "/predict", {"json": []}, 200),
        ("POST", "/predict", {"content": b"{not json"}, 422),
        ("POST", "/predict", {"content": b" " * 1_000_001}, 413),
        ("POST", "/predict", {"content": iter([b"[]"])}, 411),
        ("POST", "/newcomer", {"json": {"friends": ["nobody"]}}, 400),
        ("POST", "/newcomer", {"json": {"items": [{"item": "x", "rating": 9}]}}, 400),
        ("POST", "/newcomer", {"content": b'{"items": [{"item": "x", "rating": NaN}]}'}, 422),
        ("POST", "/predict", {"content": b'[{"user": "\\ud800", "item": "x"}]'}, 422),
        ("GET", "/explain?user=nobody&item=nothing", {}, 200),
    ],
)
def test_odd_requests_get_a_clear_status(guarded, method, path, extra, status):
    assert guarded.request(method, path, headers={"Content-Type": "application/json"}, **extra).status_code == status


def test_no_data_leaves_without_the_token(guarded):
    paths = set(guarded.get("/openapi.json").json()["paths"]) - {"/health"}
    for offered in ("", "Bearer wrong", TOKEN):
        assert {guarded.get(path, headers={"Authorization": offered}).status_code for path in paths} == {401}
    assert guarded.get("/health", headers={"Authorization": ""}).json() == {"status": "ok"}
    assert guarded.get("/about").headers["Cross-Origin-Resource-Policy"] == "same-origin"


def test_a_foreign_host_is_refused_and_an_update_is_picked_up(trained, tmp_path):
    trained.save(tmp_path / "run")
    (tmp_path / "names.csv").write_text("item,name\nx,y\n")
    copy = fedsocial.Run(tmp_path / "run")
    with serving(copy) as client:
        hosts = {
            "localhost:1": 200,
            "[::1]:1": 200,
            "evil.example": 400,
            "localhost.evil.example": 400,
            "10.0.0.1": 400,
        }
        assert {host: client.get("/about", headers={"Host": host}).status_code for host in hosts} == hosts
        copy.update(pd.DataFrame({"user": ["zoe"], "item": [ITEM], "rating": [5]}))
        assert client.get("/users", params={"containing": "ZO"}).json() == [{"id": "zoe", "title": "zoe"}]


def test_another_address_needs_a_token(trained, monkeypatch):
    monkeypatch.delenv("FEDSOCIAL_TOKEN", raising=False)
    refused = run("serve", trained.folder, "--host", "0.0.0.0", "--port", 0)
    assert (refused.returncode, "FEDSOCIAL_TOKEN" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_the_page_shows_why_and_keeps_html_as_text(guarded, page):  # noqa: F811
    page.on("dialog", lambda dialog: pytest.fail(f"a script ran: {dialog.message}"))
    page.goto(str(guarded.base_url))
    page.fill("#token", TOKEN)
    page.click("#unlock button")
    page.wait_for_selector("#drawing path", state="attached")
    page.fill("#user", USER)
    page.click("#known button")
    page.locator("#why-title", has_text=USER).wait_for()
    assert page.locator("#recommendations li").count() == 12

    page.click("#new-tab")
    page.fill("#item", ITEM)
    page.click("#add-item button")
    page.fill("#friend", USER)
    page.click("#add-friend button")
    page.locator("#drawing title", has_text=USER).wait_for(state="attached")
    assert sorted(page.locator("#drawing title").all_text_contents()) == sorted([TITLE, USER])
    assert page.locator("main img, main b, main script").count() == 0
