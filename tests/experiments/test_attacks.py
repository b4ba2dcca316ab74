"""Each attack succeeds where there is something to find. Only then does its failure under `private` mean anything."""

import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from fedsocial.experiments.audit import attacks
from fedsocial.experiments.audit.attacks.membership import most_auc
from fedsocial.experiments.audit.evidence import Attack
from fedsocial.experiments.audit.recording import LyingServer, RecordingGrid, first_of, record
from fedsocial.experiments.audit.scoring import auc, score
from fedsocial.experiments.audit.sums import ISOLATED, KNOWN, WHOLE, Replica
from fedsocial.experiments.audit.targets import draw_targets, left_out
from fedsocial.experiments.audit.trials import run_trial
from fedsocial.experiments.modes import offered_task
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial.simulation.partition import divide
from fedsocial_common.data.tables import write_names
from fedsocial_common.privacy import release
from fedsocial_common.privacy.accounting import rho_of
from fedsocial_common.protocol import messages
from tests.support import scenario, small_plays, small_ratings

ATTACKS = ("items", "ratings", "friends", "membership")


def attacked(whole=None, trials=1, targets=15, **given):
    whole, given = whole or small_ratings(users=80, items=400), {"clients": 4, "rounds": 1} | given
    rows = score([run_trial(scenario(whole, seed=seed, **given), targets) for seed in range(trials)])
    return {row["attack"]: row for row in rows}


once = cache(attacked)


def variant(row, name):
    [found] = [each for each in row["variants"] if each["variant"] == name]
    return found


@pytest.mark.parametrize("attack", ATTACKS)
def test_the_published_protocol_gives_everything_away(attack):
    row = once(privacy="paper", rounds=10)[attack]
    assert row["score"] >= 0.85 and row["chance"] <= 0.55


def test_one_round_of_it_gives_most_items_away_and_several_give_more():
    one, several = (variant(once(privacy="paper", rounds=10)["items"], n) for n in ("one round", "rounds intersected"))
    assert one["chance"] + 0.4 < one["score"] < several["score"]


@pytest.mark.parametrize("attack", ["items", "ratings", "membership"])
def test_exact_sums_give_a_user_away_to_one_who_knows_the_others(attack):
    row = once(privacy="secure")[attack]
    assert (row["variant"], row["score"]) == (KNOWN, 1) and row["chance"] <= 0.55


@pytest.mark.parametrize("attack", ["items", "ratings"])
def test_lone_rows_leak_from_an_exact_sum_and_more_so_from_a_difference_of_groups(attack):
    whole, isolated = (variant(once(privacy="secure")[attack], name) for name in (WHOLE, ISOLATED))
    assert whole["chance"] + 0.1 < whole["score"] < isolated["score"]


def test_exact_gradients_give_away_friends_on_the_same_client():
    row = attacked(small_ratings(users=80, items=100), privacy="secure", clients=1)["friends"]
    assert row["score"] > 0.6 > row["chance"] + 0.3


def test_private_runs_stay_at_chance():
    found = attacked(trials=3, targets=20)
    assert all(abs(found[attack]["score"] - found[attack]["chance"]) <= 0.05 for attack in ATTACKS[:3])
    # Sixty targets measure an AUC to about 0.05.
    assert 0.6 < found["membership"]["score"] < most_auc(rho=rho_of(epsilon=4, delta=1e-5)) + 0.05


def test_a_private_run_that_lost_its_noise_is_found_out(monkeypatch):
    noise = release.discrete_gaussian
    monkeypatch.setattr(release, "discrete_gaussian", lambda deviation, *rest: noise(deviation / 1000, *rest))
    found = attacked()
    assert all(found[attack]["score"] > found[attack]["chance"] + 0.3 for attack in ("items", "ratings", "membership"))


def test_with_a_huge_epsilon_clipping_alone_hides_no_rating():
    row = attacked(epsilon=1e6)["ratings"]
    assert row["score"] > row["chance"] + 0.25


def test_ranking_has_no_ratings_to_attack_and_no_links_means_no_friends():
    whole = small_ratings(users=60)
    plays = type(whole)(replace(whole.rows, ratings=None))
    found = attacked(plays, targets=5, task="ranking", scale=None, privacy="secure")
    assert {attack: row["score"] for attack, row in found.items()} == {"items": 1, "membership": 1}


def test_other_models_shared_friends_and_a_partial_catalogue_can_be_audited(tmp_path):
    whole = small_ratings(users=40)
    write_names(tmp_path / "items.txt", whole.rows.items.names[::2])
    given = {"model": "geniepath", "share_with_friends": True, "catalogue": tmp_path / "items.txt"}
    found = attacked(whole, targets=4, privacy="secure", **given)
    assert found["items"]["score"] == found["ratings"]["score"] == 1


def test_a_user_alone_on_a_client_is_bare_to_a_difference_of_groups():
    found = attacked(small_ratings(users=12), privacy="secure", clients=12)
    assert variant(found["items"], ISOLATED)["score"] == variant(found["ratings"], ISOLATED)["score"] == 1


def test_the_record_is_of_masked_uploads_and_sums_to_what_the_clients_added(monkeypatch):
    made, uploads, deliver = scenario(privacy="secure", rounds=1), [], LocalGrid._deliver

    def tapped(grid, sent, timeout):
        assert isinstance(grid, RecordingGrid)
        replies = list(deliver(grid, sent, timeout))
        uploads.extend(words for reply in replies for words in messages.arrays_of(reply.content).values())
        return replies

    monkeypatch.setattr(LocalGrid, "_deliver", tapped)
    task, parts = offered_task(made.spec), divide(made.whole, made.simulation, 0)
    sums = record(task, parts)
    # Three uploads and three openings for each step and for the probe.
    assert len(uploads) == 6 * (len(sums) + 1) and np.mean(np.concatenate(uploads) >> np.uint64(60)) == pytest.approx(
        7.5, 0.1
    )
    for each in first_of(sums).values():
        np.testing.assert_allclose(each.values, sum(Replica.of_client(task, parts, n).adds(each) for n in parts))
    assert LyingServer(task, parts, sums[:1]).sums_of("client-1") == []  # no deployed client sums with just one other


def test_a_target_is_left_out_with_all_their_rows_and_links():
    made = scenario()
    targets = draw_targets(divide(made.whole, made.simulation, 0), made.spec, 1000, 0)
    names = {target.name for target in targets}
    others = left_out(made.whole, names)
    assert len(names) == 150 // 4
    assert not names & {*others.rows.users.names, *others.links.users.names, *others.links.friends.names}
    assert len(others.rows.users) + sum(len(target.items) for target in targets) == len(made.whole.rows.users)


def test_auc_is_mann_and_whitneys():
    members, outsiders = np.random.default_rng(0).integers([[1], [0]], 6, (2, 50))
    assert auc(members, outsiders[:30]) == pytest.approx(mannwhitneyu(members, outsiders[:30]).statistic / (50 * 30))


def test_a_new_attack_takes_one_module_and_its_name(monkeypatch):
    def peek(record, findings):
        for target in record.targets:
            findings.mark_set("half right", [target.name, "nobody", "no one"], [target.name])

    module = SimpleNamespace(ATTACK=Attack("Who the targets are", "F1", peek, peek))
    monkeypatch.setitem(sys.modules, f"{attacks.__name__}.peek", module)
    monkeypatch.setattr(attacks, "NAMES", ("peek",))
    [row] = attacked(small_ratings(users=20), targets=2, privacy="secure", clients=1).values()
    assert (row["attack"], row["question"], row["score"], row["chance"]) == ("peek", "Who the targets are", 0.5, 0.5)


@pytest.mark.parametrize("mode", ["private", "secure"])
def test_under_ranking_links_move_exact_gradients_though_no_attack_reads_them_and_no_private_sum(mode):
    made = scenario(small_plays(users=40), task="ranking", scale=None, privacy=mode, clients=1, rounds=1)
    linked, unlinked = (
        record(offered_task(made.spec), {"site": each}) for each in (made.whole, type(made.whole)(made.whole.rows))
    )
    moved = {a.request.purpose for a, b in zip(linked, unlinked, strict=True) if (a.values != b.values).any()}
    assert moved == ({"gradients"} if mode == "secure" else set())
