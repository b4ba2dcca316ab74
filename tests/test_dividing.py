"""How a simulation divides the users among clients, and the rows into those to learn from and those to score on."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedsocial import inputs
from fedsocial.experiments.modes import simulate
from fedsocial.simulation.generated import social_ratings
from fedsocial.simulation.partition import divide, write_split
from fedsocial.simulation.scenario import Scenario
from fedsocial_client.data.client_data import ClientData, fingerprint
from fedsocial_common.data.ids import Ids
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import Simulation
from fedsocial_common.store.run_folder import RunFolder
from tests.support import frames, scenario, small_ratings

RATINGS, FRIENDS = frames()
NUMBER = RATINGS.user.str[5:].astype(int)
SITES = RATINGS.assign(client=np.where(NUMBER <= 105, "Zürich", np.where(NUMBER <= 135, "site 10", "site 9")))
RELEASED = Path(__file__).with_name("fixtures") / "0.1.0"


def parts_of(data, test=None, **given):
    made = Scenario.read(data, test, given)
    return divide(made.whole, made.simulation, 0)


def sizes(parts):
    return {name: len(part.rows.users.names) for name, part in parts.items()}


def pairs(rows):
    return set(zip(rows.users.texts(), rows.items.texts(), strict=True))


@pytest.mark.parametrize("partition", ["random", "community", "taste"])
@pytest.mark.parametrize("shape", ["equal", "zipf"])
def test_every_user_has_one_client_and_every_client_its_share(partition, shape):
    whole = small_ratings(users=400)
    whole = replace(whole, rows=whole.rows.take(whole.rows.users.codes % 4 > 0))  # the others only name friends
    for count in (1, 7, 300):
        parts = divide(whole, Simulation(clients=count, partition=partition, sizes=shape), 3)
        assert sorted(user for part in parts.values() for user in part.users()) == whole.users().tolist()
        assert sum(len(part.rows.users) for part in parts.values()) == len(whole.rows.users)
        assert len(parts) == count and min(sizes(parts).values()) >= 1
        if count == 7:
            shares = 1 / np.arange(1, 8) ** (shape == "zipf")
            expected = len(whole.users()) * shares / shares.sum()
            assert [len(part.users()) for part in parts.values()] == pytest.approx(expected, abs=3, rel=0.05)


def test_communities_are_found_among_many_clients():
    whole = social_ratings(users=3000, items=50, ratings_each=2, friends_each=10)  # 12, which hold 90% of the links
    parts = divide(whole, Simulation(clients=12, partition="community"), 0)
    assert sum((part.links.clients.texts() == name).sum() for name, part in parts.items()) > 0.8 * len(
        whole.links.users
    )


def test_a_smaller_dirichlet_parameter_makes_clients_differ_more():
    draw = np.random.default_rng(0)
    user = np.repeat(np.arange(2000), 8)
    rows = Interactions(Ids.of(map(str, user)), Ids.of(f"{k % 10}-{draw.integers(20)}" for k in user), None)
    whole = ClientData(Interactions.joined([rows]))

    def purity(**given):
        parts = divide(whole, Simulation(clients=20, **given), 0).values()
        return np.mean([np.bincount(part.rows.users.names.astype(int) % 10).max() / 100 for part in parts])

    pure, mixed, even = (purity(partition="taste", dirichlet=alpha) for alpha in (0.001, 0.5, 1000))
    assert pure > 0.7 > 0.5 > mixed > 0.25 > 0.2 > max(even, purity())


def test_the_clients_that_data_names_are_kept():
    assert list(sizes(parts_of(SITES, friends=FRIENDS)).items()) == [("Zürich", 105), ("site 9", 15), ("site 10", 30)]
    assert sizes(parts_of(SITES, clients=3)) == sizes(parts_of(SITES))
    assert sizes(parts_of(SITES, clients=1)) == {"client-1": 150}
    assert len(parts_of(SITES, partition="random")) == 10
    moved = SITES.assign(client=SITES.client.mask(NUMBER == 1, "site 9"))
    first, second = (Scenario.read(data, None, {}).inputs() for data in (SITES, moved))
    assert (first["--clients"], first["DATA"] != second["DATA"]) == (3, True)


@pytest.mark.parametrize(
    ("client", "rows", "message"),
    [
        ("site 9", SITES.index == 0, "'user-001' the client 'Zürich' and 'site 9'"),
        ("", NUMBER == 1, "'user-001' the client ''"),
        ("../up", NUMBER == 1, "a name that a folder can have"),
        ("..", NUMBER == 1, "a name that a folder can have"),
    ],
)
def test_a_user_lives_on_one_client_with_a_plain_name(client, rows, message):
    data = SITES.assign(client=SITES.client.mask(rows, client))
    with pytest.raises(InputError, match=f"{message}.*--partition random"):
        parts_of(data)
    assert len(parts_of(data, partition="random")) == 10


@pytest.mark.parametrize("task", ["rating", "ranking", "classification"])
def test_the_folder_that_split_writes_is_the_same_federation(task, tmp_path):
    draw, users = np.random.default_rng(0), RATINGS.user.unique()
    data = RATINGS.assign(time=draw.uniform(1e9, 2e9, len(RATINGS)), plays=draw.normal(3, 3, len(RATINGS)))[NUMBER > 20]
    given = {"friends": FRIENDS, "clients": 11, "sizes": "zipf"}
    if task == "classification":
        data = pd.DataFrame({"user": users[20:], "label": draw.choice(["a", "b"], len(users) - 20)})
        given["features"] = pd.DataFrame({"user": users, "age": draw.random(len(users))})
    data, given["valid"] = data.drop(data.index[::9]), data[::9]
    write_split(inputs.read_client_data(data, given, task=None), Simulation.pick(given), 0, tmp_path)
    direct, from_folder = parts_of(data, task=task, **given), parts_of(tmp_path, task=task)
    assert list(direct) == list(from_folder)
    assert [part.fingerprints() for part in direct.values()] == [part.fingerprints() for part in from_folder.values()]
    with pytest.raises(InputError, match="holds the folders of clients"):
        inputs.read_client_data(*inputs.locate(tmp_path, {}), task=None)


def test_testing_on_the_future_leaks_none_of_it():
    days = [("ann", "a", 1), ("ann", "a", 9), ("ann", "b", 5), ("bob", "a", 2), ("bob", "a", 3), ("cy", "b", 8)]
    data = pd.DataFrame([(*pair, f"2025-01-0{day}") for *pair, day in days], columns=["user", "item", "date"])
    made = Scenario.read(data, None, {"task": "ranking", "test_from": pd.Timestamp("2025-01-05")})
    assert (pairs(made.whole.rows), made.whole.rows.strengths.tolist()) == ({("ann", "a"), ("bob", "a")}, [1, 2])
    assert made.whole.rows.times.max() < made.test.times.min()
    assert (pairs(made.test), made.spec.catalogue.tolist()) == ({("ann", "b"), ("cy", "b")}, ["a"])
    for date, message in (("2026-01-01", "from 2025-01-01 to 2025-01-09"), ("05/01/2025", "could mean two")):
        with pytest.raises(InputError, match=message):
            Scenario.read(data, None, {"task": "ranking", "test_from": date})


def test_with_times_a_share_is_each_users_latest():
    made = Scenario.read(RATINGS.assign(time=np.random.default_rng(0).uniform(1e9, 2e9, len(RATINGS))), 0.2, {})
    learnt, tested = (pd.Series(rows.times).groupby(rows.users.texts()) for rows in (made.whole.rows, made.test))
    assert (tested.min() - learnt.max()).min() > 0
    assert len(made.test.users) == pytest.approx(0.2 * len(RATINGS), rel=0.15)


def test_rows_that_are_learnt_from_are_never_scored_on():
    made = Scenario.read(RATINGS[:900], RATINGS[800:], {"valid": RATINGS[850:1000]})
    expected = (set(zip(rows.user, rows["item"], strict=True)) for rows in (RATINGS[900:1000], RATINGS[1000:]))
    assert (pairs(made.whole.valid), pairs(made.test)) == tuple(expected)


@pytest.mark.parametrize("respell", ["{}.0".format, "00{}".format, " {}".format])
@pytest.mark.parametrize("table", ["catalogue", "item_features", "valid", "test"])
def test_ids_that_are_spelt_otherwise_are_refused(table, respell):
    data = RATINGS.assign(item=RATINGS["item"].str[5:].str.lstrip("0"))
    other = data[::2].assign(item=[respell(item) if int(item) % 3 == 0 else item for item in data["item"][::2]])
    given = {table: other[["item"]].assign(genre="a") if table in ("catalogue", "item_features") else other}
    with pytest.raises(InputError, match=r"spells \d+ of its [\d,]+ item ids otherwise"):
        Scenario.read(data[1::2], given.pop("test", None), given)


def test_a_catalogue_may_lack_items_but_not_have_them_in_another_case():
    items = RATINGS["item"].unique()
    assert len(Scenario.read(RATINGS, None, {"catalogue": items[:5]}).spec.catalogue) == 5
    with pytest.raises(InputError, match="'item-01' for 'ITEM-01'"):
        Scenario.read(RATINGS, None, {"catalogue": [item.upper() for item in items]})


def test_item_features_bring_items_that_nobody_has():
    features = pd.DataFrame({"item": ["item-01", "unheard"], "genre": "fugue"})
    assert "unheard" in Scenario.read(RATINGS, None, {"item_features": features}).spec.catalogue


@pytest.mark.parametrize(("scale", "sliver"), [((0, 100), True), ((0, 20), True), ((-50, 6), True), ((0, 10), False)])
def test_ratings_that_use_a_sliver_of_the_scale_are_refused(scale, sliver):
    if sliver:
        with pytest.raises(InputError, match="--scale 1 5"):
            Scenario.read(RATINGS, None, {"scale": scale})
    assert Scenario.read(RATINGS[:9] if sliver else RATINGS, None, {"scale": scale}).spec.settings.scale == scale


def test_the_tables_of_a_released_run_are_recognised():
    def stored(name):
        return json.loads((RELEASED / name / "run.json").read_text())["inputs"]

    given = {"task": "ranking", "friends": RELEASED / "friends.csv", "clients": 2, "share_with_friends": True}
    RunFolder(RELEASED / "ranking").check(Scenario.read(RELEASED / "ratings.csv", None, given).inputs())
    with pytest.raises(InputError, match="--dropout differs"):
        RunFolder(RELEASED / "ranking").check(
            Scenario.read(RELEASED / "ratings.csv", None, given | {"dropout": 0.1}).inputs()
        )
    site = RELEASED / "sites/client-1"
    held = inputs.read_client_data(site / "ratings.csv", {"friends": site / "friends.csv"}, task=None)
    assert held.fingerprints().items() <= stored("client-1").items()


def test_fingerprints_follow_what_the_table_says():
    rows = small_ratings().rows
    ones = np.ones(len(rows.users))
    changed = [rows, replace(rows, times=2 * ones), replace(rows, strengths=2 * ones)]
    assert len(set(map(fingerprint, changed))) == 3
    from_zero = RATINGS.assign(rating=RATINGS.rating - 1)
    assert len({fingerprint(ClientData.read(from_zero, task=task).rows) for task in (None, "rating")}) == 1


def test_with_one_user_on_each_client_a_user_who_has_only_links_gets_one_too():
    whole = small_ratings(users=12)
    whole = replace(whole, rows=whole.rows.take(whole.rows.users.codes > 0))
    parts = divide(whole, Simulation(clients=12), 0)
    assert [len(part.users()) for part in parts.values()] == [1] * 12
    assert len(simulate(scenario(whole, task="ranking", clients=12, rounds=1)).models) == 12
