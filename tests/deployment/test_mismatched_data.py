"""A site whose ids, scale or feature names are not the run's spends nothing on it, and the server can't tell."""

from dataclasses import replace

import numpy as np
import pytest

import fedsocial
from fedsocial.simulation.federation import simulated_sites
from fedsocial_client.data.public_lists import Public
from fedsocial_client.federation.admission import without
from fedsocial_client.federation.matching import match, public_of
from fedsocial_common.data.ids import Ids, as_names
from fedsocial_common.tasks.registry import task_for
from tests.deployment.outcomes import finish, refusal
from tests.harness.planted_labels import communities
from tests.support import scenario, small_ratings

WHOLE = small_ratings(users=60)
NUMBERS = as_names(str(number) for number in range(len(WHOLE.rows.items.names)))


def spelt(names, ratings=WHOLE.rows.ratings):
    return replace(WHOLE, rows=replace(WHOLE.rows, items=Ids(as_names(names), WHOLE.rows.items.codes), ratings=ratings))


@pytest.mark.parametrize(
    ("catalogue", "spell"),
    [
        (NUMBERS, "{}.0".format),
        (NUMBERS, "{:0>3}".format),
        (NUMBERS + "00000", lambda name: f"{float(name):e}"),
        ("00" + NUMBERS, lambda name: str(int(name))),
        ("Film-" + NUMBERS, str.upper),
        ("é" + NUMBERS, lambda name: "e\u0301" + name[1:]),
        (NUMBERS, "'{}".format),
    ],
)
def test_another_spelling_is_named_and_its_users_are_held_back(catalogue, spell):
    public = Public.given(catalogue, (1, 5), None)
    right, wrong = match(spelt(catalogue), public), match(spelt(map(spell, catalogue)), public)
    assert (right.problem, right.share, right.held_back.any()) == (None, 1, False)
    assert "otherwise than the catalogue" in wrong.problem
    assert wrong.held_back.all()


def test_another_spelling_of_only_some_ids_fails_too_and_a_sites_own_items_do_not():
    public = Public.given(NUMBERS, (1, 5), None)
    padded, own = (
        match(spelt(name if int(name) % 2 else mark + name for name in NUMBERS), public) for mark in ("0", "x")
    )
    assert 0.3 < padded.share == own.share < 0.7
    assert padded.problem and padded.held_back.mean() > 0.7
    assert own.problem is None and not own.held_back.any()
    assert "shares no id" in match(spelt("x" + NUMBERS), public).problem


@pytest.mark.parametrize(
    ("factor", "scale", "fails", "held_back"),
    [
        (1, (0, 100), True, 1),
        (2, (0, 100), True, 1),
        (1, (-100, 100), True, 1),
        (1, (0, 20), True, None),
        (20, (0, 100), False, 0),
        (1, (1, 10), False, 0),
    ],
)
def test_ratings_in_a_sliver_of_the_scale(factor, scale, fails, held_back):
    found = match(spelt(NUMBERS, factor * WHOLE.rows.ratings), Public.given(NUMBERS, scale, None))
    assert ("a sliver of the run's scale" in (found.problem or "")) == fails
    assert held_back in (None, found.held_back.mean())


@pytest.mark.parametrize(("rename", "problem"), [(str, None), (str.upper, "otherwise"), ("x{}".format, "shares no id")])
def test_feature_names(rename, problem):
    whole, _ = communities(users=30)
    public = public_of(scenario(whole, task="classification", scale=None).spec)
    found = match(
        replace(whole, features=replace(whole.features, columns=as_names(map(rename, whole.features.columns)))), public
    )
    assert (
        found.held_back.all() and problem in found.problem if problem else not (found.problem or found.held_back.any())
    )


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_server_names_no_user_decides_whether_another_takes_part(seed):
    """A site that stayed out as a whole would let one user move the sum by everyone's contributions."""
    random, spec = np.random.default_rng(seed), scenario(WHOLE, min_rows=seed + 1).spec
    settings = spec.settings.model_copy(update={"scale": [(1, 4), (0, 30)][seed % 2]})
    catalogue = np.where(random.random(len(NUMBERS)) < 0.2, "0" + NUMBERS, NUMBERS)[: 20 + 10 * seed]
    task, whole = task_for(replace(spec, settings=settings, catalogue=catalogue)), spelt(NUMBERS)

    def admitted(client_data):
        return set(simulated_sites(task, {"site": client_data})["site"].enrol().users)

    everyone = admitted(whole)
    assert 0 < len(everyone) < 60
    for share in 0.02, 0.5, 0.95:
        gone = whole.users()[random.random(60) < share]
        assert admitted(without(whole, gone)) == everyone - set(gone)


def test_by_default_such_a_site_spends_nothing_looks_like_any_other_and_gets_no_wrong_model(lab):
    ratings = lab.data / "client-1/ratings.csv"
    right = ratings.read_text()
    ratings.write_text(right.replace("item-", "ITEM-"))
    assert "'ITEM-" in refusal(lab.client("client-1", "--catalogue", lab.data / "catalogue.txt"), 2)
    (server := lab.server("--rounds", 1)).await_words("Listening")
    assert "Rows: 0.0% will count" in (check := lab.client("client-1", "--check", out=None), refusal(check, 2))[0].said
    finish(lab.client("client-1", "--check", "--as-is", out=None))
    assert "connected" not in server.said

    misspelt, *others = lab.clients()
    finish(server, *others)
    assert "Round 1 of 1, with 3 clients" in server.said and "refused" not in server.said
    assert "the 50 users who were left out have spent nothing" in refusal(misspelt, 2)
    ledger = lab.ledger("client-1")
    assert [account.users for account in ledger.runs.values()] == [0]
    with pytest.raises(fedsocial.InputError, match="isn't finished"):
        fedsocial.Run(lab.sites / "client-1/run")

    ratings.write_text(right)
    finish(lab.client("client-1"))
    assert fedsocial.Run(lab.sites / "client-1/run").recommend(k=1)["item"].str.startswith("item-").all()


def test_a_client_that_was_given_a_catalogue_joins_no_run_with_another(lab):
    (own := lab.data / "own.txt").write_text((lab.data / "catalogue.txt").read_text() + "one-more\n")
    lab.server()
    assert "--catalogue differ, as in 'one-more'" in refusal(lab.client("client-1", "--catalogue", own), 2)
    assert lab.ledger("client-1").runs == {}
