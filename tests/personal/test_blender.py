"""The blender, against scikit-learn and SciPy, and the promise that joining never loses to going alone."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge

from fedsocial.experiments.modes import simulate
from fedsocial.simulation.figures import figures_of
from fedsocial.simulation.generated import social_ratings
from fedsocial.simulation.holdout import read_test
from fedsocial.simulation.partition import divide
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.inference.blender import Bernoulli, Categorical, Gaussian, blend
from fedsocial_client.inference.personal_stage import fit_site
from fedsocial_client.inference.top_k import Best, TopKIndex
from fedsocial_client.scorers.base import Prior
from fedsocial_common.summary import in_words
from fedsocial_common.tasks.registry import task_for
from tests.harness.spoiler import summary_with_spoiler
from tests.support import scenario

RANDOM = np.random.default_rng(0)
SCORES, TRUE = RANDOM.normal(size=(400, 1, 3)), np.array([1.0, -0.5, 0.3])
FREE, FOLD = [Prior(0, 0.5, signed=True)] * 3, np.arange(400)
TASKS = pytest.mark.parametrize("task", ["rating", "ranking"])


def test_ratings_are_blended_by_ridge_regression():
    truth = SCORES @ TRUE + RANDOM.normal(size=(400, 1))
    expected = Ridge(alpha=2 / 0.5**2, fit_intercept=False).fit(SCORES[:, 0], truth[:, 0]).coef_
    assert blend(Gaussian(SCORES, truth, FOLD, 2.0), FREE).weights == pytest.approx(expected, abs=1e-6)


def test_labels_are_blended_by_logistic_regression():
    truth = 1.0 * (SCORES @ TRUE + RANDOM.logistic(size=(400, 1)) > 0)
    expected = LogisticRegression(C=0.5**2, fit_intercept=False, tol=1e-8).fit(SCORES[:, 0], truth[:, 0]).coef_[0]
    assert blend(Bernoulli(SCORES, truth, FOLD), FREE).weights == pytest.approx(expected, abs=2e-3)
    # A choice between two options is the same model, and an option that isn't offered changes nothing.
    scores, chosen = np.hstack([SCORES, 0 * SCORES, 9 * SCORES]), np.hstack([truth, 1 - truth, np.nan * truth])
    assert blend(Categorical(scores, chosen, FOLD), FREE).weights == pytest.approx(expected, abs=2e-3)


def test_a_weight_that_may_not_be_negative_is_the_best_that_is_not():
    scores = RANDOM.normal(size=(400, 5, 3)) + RANDOM.normal(size=(400, 5, 1))
    truth = np.eye(5)[np.argmax(scores @ TRUE + RANDOM.gumbel(size=(400, 5)), axis=1)]

    def loss(weights):
        return -np.sum(truth * np.log(softmax(scores @ weights, axis=1))) + np.sum((weights - 0.2) ** 2) / (2 * 0.5**2)

    expected = scipy.optimize.minimize(loss, np.ones(3), bounds=[(0, None)] * 3).x
    assert expected[1] == 0
    assert blend(Categorical(scores, truth, FOLD), [Prior(0.2, 0.5)] * 3).weights == pytest.approx(expected, abs=5e-3)


def test_with_no_cases_the_weights_are_the_priors_and_rivals_keep_their_sum():
    priors = [Prior(0.7, 0.5, rival=True), Prior(0.3, 0.5, rival=True), Prior(0.1, 0.5)]
    cases = Gaussian(SCORES, SCORES @ [0.2, 0.2, 0.9], FOLD, 1.0)
    assert blend(cases.where(FOLD < 0), priors).weights == pytest.approx([0.7, 0.3, 0.1])
    assert blend(cases, priors).weights[:2].sum() == pytest.approx(1, abs=1e-3)


def test_fair_scores_gain_nothing_from_scorers_that_are_noise():
    cases = Gaussian(RANDOM.normal(size=(90, 1, 25)), RANDOM.normal(size=(90, 1)), FOLD[:90], 1.0)
    found, nothing = blend(cases, [Prior(0, 3, signed=True)] * 25), cases.losses(0 * cases.truth).sum()
    assert cases.losses(cases.scores @ found.weights).sum() < nothing < cases.losses(found.fair_scores(cases)).sum()


def three_sites(task):
    whole = social_ratings(users=1200, items=150, ratings_each=14)
    whole = whole if task == "rating" else replace(whole, rows=replace(whole.rows, ratings=None))
    return scenario(*read_test(0.2, whole, {}), task=task, rounds=None)


@TASKS
def test_alone_is_what_a_site_gets_from_a_run_of_its_own(task):
    made = three_sites(task)
    printed = simulate(made).summary["clients"]["client-2"]
    part = divide(made.whole, made.simulation, 0)["client-2"]
    test = made.test.take(made.test.users.within(part.users()) >= 0)
    own = simulate(scenario(part, test, task=task, privacy="secure", clients=1, rounds=None)).summary
    assert own["test"] == own["alone"]
    assert next(iter(printed["alone"].values())) == pytest.approx(next(iter(own["test"].values())), rel=2e-3)


@TASKS
@pytest.mark.parametrize("damage", ["shuffled", "huge"])
def test_with_spoilt_sums_a_site_serves_its_own_model_and_says_so(task, damage):
    made = three_sites(task)
    made = replace(
        made, spec=replace(made.spec, settings=made.spec.settings.model_copy(update={"privacy": "secure", "rounds": 2}))
    )
    shared = dict(
        simulate(replace(made, simulation=made.simulation.model_copy(update={"clients": 1})))
        .outcomes["client-1"]
        .shared
    )
    for name in shared.keys() & {"bias", "evidence", "count", "fit_count", "vectors", "fit_vectors"}:
        shared[name] = RANDOM.permutation(shared[name]) * np.float32(1e25 if damage == "huge" else 5)
    part = divide(made.whole, made.simulation, 0)["client-2"]
    fit = fit_site(task_for(made.spec), part, (), Outcome(shared))
    assert fit.served == "spoilt" and not any(scorer.federated for scorer in fit.joined.model.scorers.values())
    summary = {"task": task, "model": "fesog", "rounds": 2, "privacy": {"mode": "secure", "epsilon": None}}
    for figures in (fit.figures(), figures_of({"client-2": fit}, None)):
        assert figures["test"] == figures["alone"]
        assert "seem spoilt" in in_words(summary | figures)


@TASKS
def test_with_one_site_that_scales_its_uploads_joining_is_no_worse_even_for_that_site(task):
    whole = social_ratings(users=450, items=150, ratings_each=14)
    whole = whole if task == "rating" else replace(whole, rows=replace(whole.rows, ratings=None))
    made = scenario(*read_test(0.2, whole, {}), task=task)
    spoilt, clean = summary_with_spoiler(made, 1000), summary_with_spoiler(made, 1)
    assert spoilt["clients"]["client-1"]["served"] == "spoilt" and spoilt["gain_interval"][1] > 0
    assert "spoilt" not in {site["served"] for site in clean["clients"].values()}


@pytest.mark.parametrize("users_each", [1, 2])
def test_a_tiny_site_is_not_fooled_by_items_that_only_its_held_out_rows_name(users_each):
    whole = social_ratings(users=24, items=400, ratings_each=20)
    whole = replace(whole, rows=replace(whole.rows, ratings=None))
    summary = simulate(scenario(whole, task="ranking", clients=24 // users_each, privacy="secure", rounds=1)).summary
    assert summary["alone"]["ndcg"] < 0.2


@pytest.mark.parametrize("seed", range(6))
def test_the_index_finds_exactly_what_scoring_every_item_finds(seed):
    random = np.random.default_rng(seed)
    count, k = [5, 900, 5000][seed % 3], [1, 20][seed % 2]
    factors = (random.standard_normal((count, 6)) * [3, 1, 0.3, 0.1, 0.1, 0.1]).astype(np.float32)
    users = (random.standard_normal((40, 6)) + np.eye(6)[0]).astype(np.float32)
    bonus = scipy.sparse.random_array((40, count), density=0.02, rng=random, format="coo") * 8
    bonus.data[::3], allowed = -np.inf, random.random(count) < 0.8
    best = Best.empty(40, k)
    TopKIndex(np.arange(count), factors, np.argsort(-factors[:, 0]), count).search(users, best, bonus, allowed=allowed)
    every = np.where(allowed, users @ factors.T + bonus.toarray(), -np.inf)
    every = np.pad(every, ((0, 0), (0, k)), constant_values=-np.inf)
    np.testing.assert_allclose(best.scores, -np.sort(-every, axis=1)[:, :k], atol=1e-4)
    found = np.isfinite(best.scores)
    np.testing.assert_allclose(np.take_along_axis(every, best.items, axis=1)[found], best.scores[found], atol=1e-4)
