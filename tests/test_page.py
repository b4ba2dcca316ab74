"""The page of `fedsocial serve`: its search, and the page itself in a browser against real servers."""

import os
import re
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

import fedsocial
from fedsocial.serving.name_search import NameSearch
from fedsocial.serving.profiles import rating_choices
from tests.browser import chromium, watched_page
from tests.support import command, frames

expect.set_options(timeout=30_000)

TOKEN, WRITE_TOKEN = "a token+that is/long enough", "another that is long enough"
HOSTILE_USER, HOSTILE_ITEM, HOSTILE_TITLE = (
    "<b>ann</b> &#=+%",
    "<img src=x onerror=alert(1)>",
    "<script>alert(2)</script>",
)
TITLES = {"item-02": "Björk", "item-03": "Air", "item-04": "Air Supply", "item-05": "Twin", "item-06": "Twin"}
UNHEARD = "item-99"  # in the catalogue, and nobody has it
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("bjork", "Björk"),
        ("BJÖRK ", "Bjo\u0308rk"),
        ("björk", "Bjork"),
        ("royksopp", "Røyksopp"),
        ("strasse", "Straße"),
        ("istanbul", "İstanbul"),
        ("αθηνα", "ΑΘΉΝΑ"),
        ("acdc", "AC/DC"),
        ("guns n  roses", "Guns N’ Roses"),
        ("２", "2"),
        ("!!!", "!!!"),
    ],
)
def test_search_ignores_case_accents_and_punctuation(typed, name):
    longer = [f"{name}{number}x" for number in range(30)]
    assert NameSearch([*longer, "other", name], {}).find(typed, 20) == [name, *longer[:19]]


def test_search_puts_whole_names_before_beginnings_before_words_before_parts():
    titles = {
        "1": "Corsair",
        "2": "Liquid Air",
        "3": "Airbourne",
        "4": "Air Supply",
        "air": "Zoo",
        "5": "AIR",
        "6": "x",
    }
    assert NameSearch(list(titles), titles).find("Air", 20) == ["5", "air", "3", "4", "2", "1"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("aAäb2 .*\\ß字", min_size=1, max_size=4).filter(str.strip), unique=True), st.text("ab2.*\\字"))
def test_search_finds_each_name_first_and_all_that_hold_the_text(ids, typed):
    search = NameSearch(ids, {})
    assert [search.find(each, 3)[0] for each in ids] == ids
    found = search.find(typed, len(ids) + 1)
    assert len(found) == len(set(found)) and set(found) >= {each for each in ids if typed in each}
    assert search.find("z", 5) == []


def test_search_finds_ids_with_odd_spaces():
    ids = ["ann lee", "ann  lee", " ann", "ann ", "ann", "ann\tlee", "ann\nlee"]
    assert [NameSearch(ids, {}).find(each, 1)[0] for each in ids] == ids


@pytest.mark.parametrize(
    ("limits", "ratings", "choices"),
    [
        ((1, 5), [1, 4], [1, 2, 3, 4, 5]),
        ((0.5, 4), [3.5], [0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4]),
        ((-1, 1), [-1, 1], [-1, 0, 1]),
        ((0, 1), [0.37], [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]),
        ((1, 100), [37], [1, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100]),
    ],
)
def test_the_ratings_on_offer_span_the_scale(limits, ratings, choices):
    assert rating_choices(limits, np.array(ratings, float)) == choices


@contextmanager
def serving(folder, rows, friends, **options):
    run = fedsocial.simulate(rows, friends=friends, clients=2, rounds=2, seed=0, out=folder / "run", **options)
    titles = {f"item-{number:02}": f"Extraordinary Concertos {number}" for number in range(100)}
    titles |= TITLES | {HOSTILE_ITEM: HOSTILE_TITLE}
    pd.DataFrame({"item": list(titles), "name": list(titles.values())}).to_csv(folder / "names.csv", index=False)
    words = command("serve", run.folder, "--port", 0, "--item-names", folder / "names.csv")
    environment = os.environ | {"FEDSOCIAL_TOKEN": TOKEN, "FEDSOCIAL_WRITE_TOKEN": WRITE_TOKEN}
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"http://127.0.0.1:\d+", line)))
            headers = {"Authorization": f"Bearer {TOKEN}"}
            with httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=60) as api:
                api.get("/explain", params={"user": "2"})  # loads PyTorch, which a page shouldn't have to wait for
                yield SimpleNamespace(run=run, address=address, api=api, titles=titles, rows=rows, friends=friends)
        finally:
            process.terminate()


def tables():
    """Users are 2 to 150, so that many ids hold a 2, and the hostile one."""
    ratings, friends = frames()
    users = {f"user-{number:03}": str(number) for number in range(2, 151)} | {"user-001": HOSTILE_USER}
    more = pd.DataFrame({"user": "2", "friend": [HOSTILE_USER, *map(str, range(30, 42))]})
    friends = friends.replace(users)
    return ratings.replace(users | {"item-01": HOSTILE_ITEM}), pd.concat([friends[friends.user != "2"], more])


@pytest.fixture(scope="module")
def ranking(tmp_path_factory):
    ratings, friends = tables()
    catalogue = pd.DataFrame({"item": [*ratings.item.unique(), UNHEARD]})
    options = {"task": "ranking", "catalogue": catalogue}
    with serving(tmp_path_factory.mktemp("ranking"), ratings[["user", "item"]], friends, **options) as site:
        yield site


@pytest.fixture(scope="module")
def rating(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("rating"), *tables()) as site:
        yield site


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with watched_page(browser) as opened:
        yield opened


def visit(page, site, **fields):
    page.goto(f"{site.address}/#{urlencode(fields | {'token': TOKEN}, doseq=True)}")


def enter(page, box, text):
    page.fill(box, text)
    page.press(box, "Enter")


def listed(page):
    return page.locator("#recommendations > li > button .name")


def best_for(site, user):
    return [site.titles[item] for item in site.run.recommend(user, k=10).item]


def best_for_newcomer(site, items, friends=()):
    body = {"items": [{"item": item, "rating": rating} for item, rating in items.items()], "friends": list(friends)}
    return site.api.post("/newcomer", json=body).json()


def titles_of(site, explanations):
    return [site.titles[why["item"]] for why in explanations]


@pytest.mark.slow
def test_someone_new_is_described_by_names_and_nothing_is_ignored_in_silence(page, ranking):
    visit(page, ranking, view="new")
    picked, message = page.locator("#picked-items .name"), page.locator("#item-message")
    enter(page, "#item", "bjork")
    expect(picked).to_have_text(["Björk"])
    enter(page, "#item", "air ")
    expect(picked).to_have_text(["Björk", "Air"])
    enter(page, "#item", "Metallica")
    expect(message).to_contain_text("There is no item like “Metallica”")
    enter(page, "#item", "twin")
    expect(message).to_contain_text("Choose the item")
    page.get_by_role("option", name="Twin id item-06").click()
    page.fill("#friend", "14")
    expect(page.get_by_role("option").first).to_have_text("14")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.press("#friend", key)
    best = best_for_newcomer(ranking, dict.fromkeys(["item-02", "item-03", "item-06"]), ["140"])
    for _ in range(2):
        expect(page.locator("#basis")).to_have_text("Based on 3 likes and 1 friend.")
        expect(listed(page)).to_have_text(titles_of(ranking, best))
        expect(picked).to_have_text(["Björk", "Air", "Twin"])
        page.reload()
    page.get_by_role("button", name="Remove Air").click()
    expect(page.locator("#basis")).to_have_text("Based on 2 likes and 1 friend.")

    visit(page, ranking, view="new", item=[UNHEARD, "gone"], friend="nobody")
    expect(page.locator("#results")).to_contain_text("left out: gone and nobody")
    expect(page.locator("#results")).to_contain_text(f"Too little is known about {ranking.titles[UNHEARD]}")
    expect(listed(page)).to_have_count(0)


@pytest.mark.slow
def test_an_item_counts_with_the_rating_that_was_given_and_not_before(page, rating):
    visit(page, rating, view="new")
    enter(page, "#item", "Air")
    buttons = page.get_by_role("group", name="Rating of Air").get_by_role("button")
    expect(buttons).to_have_text(list("12345"))
    expect(page.locator("#results")).to_contain_text("give it a rating")
    scores = {
        stars: [f"{why['score']:.2f}" for why in best_for_newcomer(rating, {"item-03": stars})] for stars in (1, 5)
    }
    assert scores[1] != scores[5]
    for stars, expected in scores.items():
        buttons.nth(stars - 1).click()
        expect(page.locator("#recommendations > li > button .number")).to_have_text(expected)
        expect(buttons.nth(stars - 1)).to_be_focused()
    expect(page.locator(".sentence")).to_contain_text("Going by how others rate it")


@pytest.mark.slow
def test_an_unknown_user_gets_no_list_until_an_update_brings_them(page, rating):
    visit(page, rating, user="2 ")
    expect(page.locator("#results h2")).to_have_text("There is no user “2 ”")
    expect(listed(page)).to_have_count(0)
    enter(page, "#user", "2 ")
    expect(listed(page)).to_have_text(best_for(rating, "2"))
    enter(page, "#user", "0")
    expect(page.locator("#user-message")).to_contain_text("Choose the user")
    enter(page, "#user", "zoe")
    expect(page.locator("#user-message")).to_contain_text("There is no user like “zoe”")
    assert page.url.endswith("#user=2")

    rating.run.update(pd.DataFrame({"user": ["Zoë"], "item": ["item-03"], "rating": [5]}))
    for _ in range(300):
        if rating.api.get("/users", params={"containing": "Zoë"}).json():
            break
        time.sleep(0.1)
    enter(page, "#user", "zoe")
    expect(page.locator("#basis")).to_have_text("Based on 1 rating. No friends are on record.")


@pytest.mark.slow
def test_events_and_forgetting_show_at_once(page, ranking):
    def write(path, body):
        ranking.api.post(path, json=body, headers={"Authorization": f"Bearer {WRITE_TOKEN}"}).raise_for_status()

    visit(page, ranking)
    write("/events", [{"user": "Noël", "friend": "abroad"}])
    enter(page, "#user", "noel")
    expect(page.locator("#basis")).to_contain_text("Based on 0 likes and 0 of 1 friend.")
    expect(page.locator("#results")).to_contain_text("the same for anyone")
    write("/events", [{"user": "Noël", "item": "item-03"}, {"user": "Noël", "friend": "abroad", "trust": 0}])
    page.reload()
    expect(page.locator("#basis")).to_have_text("Based on 1 like. No friends are on record.")
    expect(page.locator("#results")).not_to_contain_text("the same for anyone")
    write("/forget", {"users": ["Noël"]})
    page.reload()
    expect(page.locator("#results h2")).to_have_text("There is no user “Noël”")
    expect(page.locator("#results")).not_to_contain_text("Did you mean")


@pytest.mark.slow
def test_the_address_leads_back_to_what_was_shown_and_the_token_is_kept_out_of_it(page, ranking):
    heading = page.locator("#results h2")
    page.goto(f"{ranking.address}/#user=3")
    enter(page, "#token", "wrong ö字")
    expect(page.locator("#token-problem")).to_contain_text("doesn't fit")
    enter(page, "#token", f"{ranking.address}/#{urlencode({'token': TOKEN})}")
    expect(heading).to_have_text("Recommended for user 3")
    visit(page, ranking, user="2")
    expect(heading).to_have_text("Recommended for user 2")
    listed(page).nth(2).click()
    third = f"Why {best_for(ranking, '2')[2]}?"
    page.reload()
    expect(page.locator("#why h3")).to_have_text(third)
    assert "token" not in page.url
    other_tab = page.context.new_page()
    other_tab.goto(page.url)
    expect(other_tab.locator("#why h3")).to_have_text(third)
    page.go_back()
    expect(listed(page)).to_have_text(best_for(ranking, "3"))


@pytest.mark.slow
def test_no_result_outlives_its_heading_when_a_request_is_slow_or_fails(page, ranking):
    visit(page, ranking, user="2")
    expect(page.locator(".sentence")).to_be_visible()
    held = []
    page.route(re.compile(r"/(explain|recommend\?user=3&)"), lambda route: held.append(route))
    with page.expect_request(re.compile("/explain")):
        listed(page).nth(1).click()
    expect(page.locator("#why")).to_have_text("Loading…")
    with page.expect_request(re.compile("/recommend")):
        enter(page, "#user", "3")
    expect(page.locator("#results")).to_have_text("Loading…")
    enter(page, "#user", "4")
    expect(listed(page)).to_have_text(best_for(ranking, "4"))
    page.unroute_all()  # lets the held requests go

    failures = {
        "doesn't answer": lambda route: route.abort(),
        "fault (502)": lambda route: route.fulfill(status=502, body="<html>"),
        "Use another mode.": lambda route: route.fulfill(status=400, json={"detail": "Use another mode."}),
    }
    for user, (words, failure) in zip("567", failures.items(), strict=True):
        page.route(re.compile("/recommend"), failure, times=1)
        enter(page, "#user", user)
        expect(page.locator("#results [role=alert]")).to_contain_text(words)
        expect(listed(page)).to_have_count(0)
    page.get_by_role("button", name="Try again").click()
    expect(listed(page)).to_have_text(best_for(ranking, "7"))


@pytest.mark.slow
def test_the_lines_and_the_sentence_show_what_counted_and_all_friends_are_accounted_for(page, ranking):
    visit(page, ranking, user="2")
    parts = ranking.api.get("/explain", params={"user": "2"}).json()["parts"]
    parts.sort(key=lambda part: -abs(part["share"]))
    strongest = next(part for part in parts if part["kind"] != "base" and part["share"] > 0)
    expect(page.locator(".sentence strong").first).to_contain_text(
        ranking.titles.get(strongest["name"], strongest["name"])
    )
    lines = page.locator(".drawing path:not(.neutral)").all()
    widths, shares = [float(line.get_attribute("stroke-width")) for line in lines], [each["share"] for each in parts]
    assert len(lines) > 3
    assert widths == pytest.approx([max(1, widths[0] * abs(share / shares[0])) for share in shares[: len(lines)]])
    assert [line.get_attribute("class") == "up" for line in lines] == [share > 0 for share in shares[: len(lines)]]

    here, likes = sum(part["kind"] == "friend" for part in parts), (ranking.rows.user == "2").sum()
    expect(page.locator("#basis")).to_contain_text(
        f"Based on {likes} likes and {here} of 13 friends. The rest are elsewhere"
    )


@pytest.mark.slow
def test_users_text_stays_text_and_nothing_comes_from_elsewhere(page, ranking):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    visit(page, ranking, user="2")
    page.get_by_text("Their likes and friends").click()
    page.get_by_role("link", name=HOSTILE_USER).click()
    expect(page.locator("#results h2")).to_have_text(f"Recommended for {HOSTILE_USER}")
    markup = page.locator("body img, body b, body script")
    assert markup.count() == 0
    visit(page, ranking, view="new", item=[HOSTILE_ITEM, "<b>x</b>"], friend=HOSTILE_USER)
    expect(page.locator("#why table")).to_contain_text(HOSTILE_TITLE)
    expect(page.locator("#why table")).to_contain_text(HOSTILE_USER)
    page.fill("#item", "<")
    expect(page.get_by_role("option")).to_have_text([f"{HOSTILE_TITLE} id {HOSTILE_ITEM}"])
    assert markup.count() == 0
    assert [url for url in asked if not url.startswith(f"{ranking.address}/")] == []


# The words that are drawn under 14 px high, in pieces, or off the side of the screen.
_HARD_TO_READ = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), faults = [];
  while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(/[A-Za-z]+/g)) {
    const range = new Range();
    range.setStart(walker.currentNode, word.index);
    range.setEnd(walker.currentNode, word.index + word[0].length);
    const boxes = [...range.getClientRects()];
    if (boxes.length > 1 || boxes.some((box) => box.height < 14 || box.right > 390)) faults.push(word[0]);
  }
  return faults;
}"""


@pytest.mark.slow
def test_on_a_phone_all_is_legible_and_the_explanation_is_in_sight(browser, rating):
    with watched_page(browser, **PHONE) as page:
        visit(page, rating, user="2")
        expect(page.locator(".sentence")).to_be_in_viewport()
        listed(page).last.tap()
        expect(page.locator("#why h3")).to_have_text(f"Why {listed(page).last.inner_text()}?")
        expect(page.locator(".sentence")).to_be_in_viewport(ratio=1)
        for summary in page.locator("summary").all():
            summary.tap()
        assert page.evaluate(_HARD_TO_READ) == []

        page.get_by_role("link", name="Someone new").tap()
        page.fill("#item", "concertos 4")
        page.get_by_role("option").first.tap()
        page.get_by_role("button", name="4", exact=True).tap()
        expect(page.locator(".sentence")).to_be_visible()
        assert page.evaluate(_HARD_TO_READ) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.slow
def test_a_classification_run_shows_labels_and_offers_no_items(page, tmp_path):
    ratings, friends = tables()
    features = pd.crosstab(ratings.user, ratings.item).iloc[:, 1:9].reset_index()
    labels = pd.DataFrame({"user": features.user, "label": np.where(features["item-02"], "<b>fan</b>", "<b>not</b>")})
    friends = pd.concat([friends, pd.DataFrame({"user": list(map(str, range(30, 42))), "friend": "2"})])
    friends = pd.concat([friends, pd.DataFrame({"user": ["2"], "friend": ["abroad"]})])
    options = {"task": "classification", "features": features, "share_with_friends": True}
    with serving(tmp_path, labels, friends, **options) as site:
        visit(page, site, user="2", view="new")
        expect(page.locator("#labels li")).to_have_text(site.run.predict(pd.DataFrame({"user": ["2"]})).label.tolist())
        expect(page.locator("#basis")).to_contain_text(re.compile("1[23] of 14 friends"))
        expect(page.locator("#tabs")).to_be_hidden()
        visit(page, site, user="nobody")
        expect(page.locator("#results h2")).to_have_text("There is no user “nobody”")
