"""The empirical ε agrees with a sound client, and refutes the claim of one with a planted fault."""

from functools import cache

import numpy as np
import pytest

from fedsocial.experiments.audit.canaries import gaussian_epsilon, lower_bounds, measure_epsilon
from fedsocial.experiments.audit.recording import record
from fedsocial.experiments.modes import offered_task
from fedsocial.simulation.partition import divide
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.privacy import clipping, noise
from tests.support import scenario, small_ratings


@cache
def sound_run(epsilon):
    made = scenario(small_ratings(users=30), epsilon=epsilon)
    task = offered_task(made.spec)
    return task, [each.request for each in record(task, divide(made.whole, made.simulation, 0))], made.whole


@pytest.fixture
def run():
    return sound_run(4)


def refuted(run):
    measured = measure_epsilon(*run, trials=100_000)
    return measured.lower_bound > measured.claimed


@pytest.mark.parametrize("epsilon", [1, 4])
def test_worst_case_canaries_reach_half_the_claim_and_never_pass_it(epsilon):
    measured = measure_epsilon(*sound_run(epsilon))
    assert 0.95 * epsilon < measured.claimed <= epsilon
    assert measured.claimed / 2 <= measured.lower_bound <= measured.claimed
    assert measured.claimed / (2 if epsilon == 4 else 4) <= measured.plain_lower_bound <= measured.claimed


def test_the_smaller_test_that_the_faults_face_clears_a_sound_client(run):
    assert not refuted(run)


def test_no_clipping_is_caught(run, monkeypatch):
    factors = clipping.Contributions.factors
    monkeypatch.setattr(clipping.Contributions, "factors", lambda self, clip: factors(self, clip=False))
    assert refuted(run)


def test_clipping_before_a_users_rows_are_merged_is_caught(run, monkeypatch):
    monkeypatch.setattr(clipping.Contributions, "merged", lambda self, rows: self)
    assert refuted(run)


def test_a_quarter_of_the_noise_is_caught(run, monkeypatch):
    share_of = noise.share_of
    monkeypatch.setattr(noise, "share_of", lambda deviation, **group: share_of(deviation / 4, **group))
    assert refuted(run)


def test_noise_that_makes_no_allowance_for_a_colluder_is_caught(run, monkeypatch):
    share_of = noise.share_of
    monkeypatch.setattr(noise, "share_of", lambda whole, fewest, colluders: share_of(whole, fewest=fewest, colluders=0))
    assert refuted(run)


def test_the_same_noise_in_two_rounds_is_caught(run, monkeypatch):
    generator, last = noise.generator, len(run[1])
    monkeypatch.setattr(noise, "generator", lambda seed: generator((*seed[:-1], seed[-1] - (seed[-1] == last))))
    assert refuted(run)


def test_a_release_left_off_the_ledger_is_caught(run, monkeypatch):
    charge = Ledger.charge

    def forgetful(ledger, name, attempt, digest, keyholders, purpose, rho):
        charge(ledger, name, attempt, digest, keyholders, purpose, 0 if purpose == run[1][0].purpose else rho)

    monkeypatch.setattr(Ledger, "charge", forgetful)
    assert refuted(run)


def test_a_ledger_that_forgets_a_deleted_user_is_caught(run, monkeypatch):
    join = Ledger.join

    def tidy(ledger, spec, candidates, limit):
        here = ledger.lists.hashes(candidates)
        for earlier in ledger.runs:
            ledger.lists.write(earlier, np.intersect1d(ledger.lists.read(earlier), here))
        return join(ledger, spec, candidates, limit=limit)

    monkeypatch.setattr(Ledger, "join", tidy)
    assert refuted(run)


def test_a_ledger_that_admits_users_past_their_limit_is_caught(run, monkeypatch):
    monkeypatch.setattr(Ledger, "can_afford", lambda ledger, spec, hashes, limit: np.ones(len(hashes), bool))
    assert refuted(run)


@pytest.mark.parametrize("mu", [0.1, 0.86, 3])
def test_a_gaussians_epsilon_is_dp_accountings(mu):
    theirs = pytest.importorskip("dp_accounting.gaussian_mechanism").get_epsilon_gaussian(1 / mu, 1e-5)
    assert gaussian_epsilon(mu=mu, delta=1e-5) == pytest.approx(theirs, rel=1e-6)


@pytest.mark.parametrize("mu", [0, 1])
def test_the_bounds_hold_with_their_confidence(mu):
    random, true = np.random.default_rng(0), gaussian_epsilon(mu=mu, delta=1e-5)
    found = [max(lower_bounds(*random.normal([[mu / 2], [-mu / 2]], 1, (2, 2000)), 1e-5)) for _ in range(200)]
    assert np.mean(np.array(found) > true) <= 0.05 and np.mean(found) >= 0.75 * true
