"""What an application asks: filters, pages, many users, similar items, people, names, and the marks of a guess."""

import asyncio
import logging

import numpy as np
import pandas as pd
import pytest

import fedsocial
from fedsocial.serving.batching import Batcher
from fedsocial.serving.filters import ItemFilter
from fedsocial.serving.lists import Page, Wish
from fedsocial.serving.served import Served
from fedsocial_client.inference import top_k
from tests.serving.sites import FEATURES, FRIENDS, ITEMS, RATINGS, TITLES, USER, USERS, table_of

JAZZ, FOLK = (set(FEATURES.item[FEATURES.genre.str.contains(word)]) for word in ("Jazz", "Folk"))


def random_wish(random):
    only, exclude = (tuple(random.choice([*ITEMS, "unheld", "nothing"], random.integers(30)).tolist()) for _ in "12")
    features = [(), ("genre=Jazz",), ("folk", "Jazz")][random.integers(3)]
    wanted = ItemFilter(only if random.random() < 0.5 else None, exclude, features)
    return Wish(Page(int(random.integers(1, 9)), int(random.integers(3))), wanted, random.choice([0, 0.6]))


def allowed_by(wanted):
    items = set(FEATURES.item if wanted.only is None else wanted.only) - set(wanted.exclude)
    return items.intersection(*(JAZZ if "Jazz" in feature else FOLK for feature in wanted.features))


def test_requests_that_are_searched_together_each_get_their_page_of_their_whole_list_filtered(each, monkeypatch):
    monkeypatch.setattr(top_k, "_BOX", 8)
    each.add_events([{"user": user, "item": ITEMS[5], "rating": 5} for user in (USERS[3], "zoe")])
    random, served = np.random.default_rng(0), Served(each.folder)
    users = [*USERS[:20], "zoe", "nobody", USERS[3]]
    wishes = [random_wish(random) for _ in users]

    async def together():
        batcher = Batcher(lambda: served)
        mistake = batcher.list_of(USER, Wish(Page(100), ItemFilter(features=("Polka",))))
        return await asyncio.gather(*map(batcher.list_of, users, wishes), mistake, return_exceptions=True)

    *answers, mistake = asyncio.run(together())
    assert "No item has the feature 'Polka'" in str(mistake)
    for user, wish, answer in zip(users, wishes, answers, strict=True):
        whole, found = each.recommend(user, 1000, diversity=wish.diversity), answer.table(wish.page)
        expected = whole[whole.item.isin(allowed_by(wish.items))][wish.page.offset : wish.page.end]
        np.testing.assert_allclose(found["score"], expected.score, atol=1e-4)
        assert set(found["item"]) <= allowed_by(wish.items) & set(whole.item)
        assert found["rank"].tolist() == list(range(wish.page.offset + 1, wish.page.offset + 1 + len(expected)))


def test_the_command_python_and_http_give_the_same_lists(runs, api, tmp_path):
    run, users = runs["rating"], [USER, "nobody"]
    (tmp_path / "only").write_text("\n".join(ITEMS[:40]))
    (tmp_path / "not").write_text("\n".join(ITEMS[3:12]))
    pd.DataFrame({"item": list(TITLES), "name": list(TITLES.values())}).to_csv(tmp_path / "names.csv", index=False)
    asked = {"k": 30, "offset": 2, "only": ITEMS[:40], "exclude": ITEMS[3:12], "feature": ["Jazz"]}
    flags = ["-k", 30, "--offset", 2, "--only", tmp_path / "only", "--exclude", tmp_path / "not", "--feature", "Jazz"]
    flags += ["--item-names", tmp_path / "names.csv"]
    forms = {
        "recommend": [
            run.recommend(users, **asked, diversity=0.5, item_names=TITLES),
            run.recommend(
                users, **asked | {"only": tmp_path / "only"}, diversity=0.5, item_names=tmp_path / "names.csv"
            ),
            table_of("recommend", run.folder, "--user", USER, "--user", "nobody", "--diversity", 0.5, *flags),
            api.get("/recommend", params=asked | {"user": users, "diversity": 0.5}).json(),
            api.post("/recommend", json=asked | {"users": users, "diversity": 0.5}).json(),
        ],
        "similar": [
            run.similar(ITEMS[1], **asked, item_names=TITLES),
            table_of("similar", run.folder, "--item", ITEMS[1], *flags),
            api.get("/similar", params=asked | {"item": ITEMS[1]}).json(),
        ],
        "people": [
            run.people(USER, 4, offset=1),
            table_of("people", run.folder, "--user", USER, "-k", 4, "--offset", 1),
            api.get("/people", params={"user": USER, "k": 4, "offset": 1}).json(),
        ],
    }
    for first, *others in forms.values():
        assert len(first) > 2
        for other in others:
            pd.testing.assert_frame_equal(first, pd.DataFrame(other), check_dtype=False, atol=1e-5)
    assert list(forms["similar"][1]) == ["item", "similar", "rank", "score", "title"]
    assert list(forms["people"][1]) == ["user", "friend", "rank", "score"]
    assert set(forms["similar"][0].similar) <= JAZZ & set(ITEMS[:3] + ITEMS[12:40])
    assert run.recommend("nobody", only=ITEMS[:2], item_names=TITLES).sort_values("item").title.tolist() == [
        TITLES[ITEMS[0]],
        ITEMS[1],
    ]


def test_lists_that_are_empty_or_past_their_end(runs):
    run = runs["ranking"]
    assert run.recommend(USER, only=[]).empty
    assert run.recommend([]).empty
    assert run.recommend(USER, 10**12, offset=10**30).empty
    assert run.similar(ITEMS[0], 10**12, offset=10**30).empty
    assert len(run.recommend_new(ITEMS[:2], k=10**12, exclude=ITEMS[2])) == len(FEATURES) - 3


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"diversity": 1.5}, "from 0 to 1"),
        ({"diversity": float("nan")}, "from 0 to 1"),
        ({"offset": -1}, "--offset"),
        ({"feature": "Polka"}, "genre=folk"),
        ({"exclude": pd.DataFrame({"item": [item.upper() for item in ITEMS]})}, "the run"),
    ],
)
def test_a_wish_that_cant_be_met_is_refused(runs, asked, words):
    with pytest.raises(fedsocial.InputError, match=words):
        runs["ranking"].recommend(USER, **asked)


def test_diversity_shows_rarer_items_with_the_models_own_scores(runs):
    run, holders = runs["ranking"], RATINGS.item.value_counts()
    lists = [run.recommend(k=5, diversity=share) for share in (0, 0.5, 1)]
    popularity = [each.item.map(holders).fillna(0).mean() for each in lists]
    assert popularity[0] > popularity[1] > popularity[2]
    np.testing.assert_allclose(lists[2].score, run.predict(lists[2]).prediction, atol=1e-4)


def test_guesses_are_marked_and_other_tables_keep_their_columns(each, caplog):
    asked = pd.DataFrame({"user": [USER, "nobody", USER], "item": [ITEMS[0], ITEMS[0], "nothing"]})
    with caplog.at_level(logging.INFO, "fedsocial"):
        found = each.predict(asked)
    assert (found.known_user.tolist(), found.known_item.tolist()) == ([True, False, True], [True, True, False])
    assert "'nobody'" in caplog.text and "'nothing'" in caplog.text
    assert list(each.predict(asked[:1])) == list(each.predict(asked, marks=False)) == ["user", "item", "prediction"]
    assert each.predict(asked[:1], marks=True).known_item.all()

    lists = each.recommend([USER, "nobody"], 1)
    assert (lists.known_user.tolist(), lists.only_popular.tolist()) == ([True, False], [False, True])
    assert list(each.recommend(USER)) == ["user", "item", "rank", "score"]
    assert not each.explain("nobody", "nothing")[["known_user", "known_item"]].any(axis=None)


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_a_list_is_called_only_popular_just_when_nothing_supports_a_taste(runs, task):
    plain = fedsocial.simulate(RATINGS, catalogue=FEATURES[["item"]], task=task, clients=1, rounds=1, seed=0)
    cases = [
        (plain, [], [], True),
        (plain, ["nothing"], [], True),
        (plain, ["unheld"], [], True),
        (runs[task], ["unheld"], [], False),  # there it has features
        (runs[task], [], [USER], False),
        (runs[task], ITEMS[:3], [], False),
    ]
    for run, items, friends, only_popular in cases:
        assert set(run.recommend_new(items, friends, marks=True).only_popular) == {only_popular}, (items, friends)


@pytest.mark.parametrize(("rows_each", "group"), [(1, "a"), (2, "c")])
def test_in_a_simulation_the_client_that_knows_what_goes_with_an_item_says_what_is_similar(rows_each, group):
    random = np.random.default_rng(0)
    tastes = [
        (f"{group}-user-{number}", f"{group}-{item}", "varied")
        for group in "ab"
        for number in range(40)
        for item in random.choice(12, 6)
    ]
    only_these = [(f"user-{number}", item, "uniform") for number in range(200) for item in ["a-3", "c-0"][:rows_each]]
    rows = pd.DataFrame(tastes + only_these, columns=["user", "item", "client"])
    run = fedsocial.simulate(rows, task="ranking", epsilon=0.1, width=3, rounds=1, seed=0)
    best = run.similar("a-3").iloc[0]
    assert (best.similar[0], best.score > 0.3) == (group, True)


def test_in_a_simulation_an_item_has_similar_ones_if_any_client_has_a_vector_for_it():
    """Each client has one row of each rare item. The first client's are no likes, and give it no vector."""
    random, rare = np.random.default_rng(0), [f"rare-{number}" for number in range(60)]
    rows = [
        (f"{client}-{number % 20}", item, int(client != "a" or item != one), client)
        for client in "ab"
        for number, one in enumerate(rare)
        for item in (one, f"common-{random.integers(8)}")
    ]
    table = pd.DataFrame(rows, columns=["user", "item", "rating", "client"]).drop_duplicates()
    run = fedsocial.simulate(table, task="ranking", epsilon=0.1, width=3, rounds=1, seed=0)
    assert not [item for item in rare if run.similar(item).empty]


def test_similar_items_and_people_are_of_the_same_circle():
    random, circle = np.random.default_rng(0), lambda ids: ids.str[0].tolist()
    users = [f"{group}-user-{number}" for group in "abc" for number in range(25)]
    rows = pd.DataFrame([(user, f"{user[0]}-{item}") for user in users for item in random.choice(12, 6)])
    links = pd.DataFrame([("a-user-0", "b-user-1"), ("a-user-0", "b-user-2"), ("c-user-3", "b-user-1")])
    rows.columns, links.columns = ["user", "item"], ["user", "friend"]
    catalogue = pd.DataFrame({"item": [*rows.item.unique(), "unheld"]})
    run = fedsocial.simulate(
        rows, friends=links, catalogue=catalogue, task="ranking", privacy="secure", clients=1, width=3, rounds=1, seed=0
    )
    assert circle(run.similar("b-3", 5).similar) == ["b"] * 5
    assert "b-3" not in set(run.similar("b-3", 100).similar)
    assert run.similar("unheld").empty
    known = run.people("a-user-0", 5).friend
    assert (known[0], circle(known[1:])) == ("c-user-3", ["a"] * 4)  # a shared friend, and then taste
    run.add_events({"user": "a-user-0", "friend": "c-user-3"})
    assert not {"a-user-0", "b-user-1", "b-user-2", "c-user-3"} & set(run.people("a-user-0", 100).friend)
    for ask in run.similar, run.people:
        with pytest.raises(fedsocial.InputError, match="doesn't know"):
            ask("other")


def test_an_explanation_is_bounded_and_still_adds_up(runs, monkeypatch):
    monkeypatch.setattr("fedsocial.serving.explaining.MOST_PARTS", 2)
    run, had, named = runs["ranking"], np.sum(RATINGS.user == USER), np.sum(FRIENDS.user == USER)
    short, whole = run.explain(USER), run.explain(USER, all=True)
    assert [np.sum(short.kind == kind) for kind in ("item", "friend")] == [2, 2]
    assert {f"{had - 2} other items", f"{named - 2} other friends"} <= set(short.name)
    assert short.name[short.kind == "item"].tolist() == whole.name[whole.kind == "item"][:2].tolist()
    rest = [each.share[each.name.str.startswith("corrections")].item() for each in (short, whole)]
    assert (short.share.sum(), rest[0]) == pytest.approx((run.recommend(USER, 1).score[0], rest[1]), abs=1e-5)
