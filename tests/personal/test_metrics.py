"""Every metric, against scikit-learn, SciPy or an example worked by hand."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn import metrics

import fedsocial
from fedsocial_client.inference.metrics import K, Tally, gain_interval, label_tally, ranking_tally, rating_tally
from fedsocial_common.data.ids import as_names
from fedsocial_common.summary import gain, in_words
from tests.personal.conftest import SETTINGS

SEEDS = pytest.mark.parametrize("seed", range(3))
NONE = as_names([])


@SEEDS
def test_rmse_and_mae_also_when_sites_add_up(seed):
    random = np.random.default_rng(seed)
    user, (predicted, true) = np.sort(random.integers(20, size=200)), random.normal(3, 1, (2, 200))
    parts = [rating_tally(user[part], predicted[part], true[part]) for part in (user < 4, user < 0, user >= 4)]
    assert Tally.joined(parts).scores() == pytest.approx(
        {"rmse": metrics.root_mean_squared_error(true, predicted), "mae": metrics.mean_absolute_error(true, predicted)}
    )


@SEEDS
def test_ndcg(seed):
    random = np.random.default_rng(seed)
    scores, wanted = random.random((30, 90)), random.random((30, 90)) < random.random((30, 1)) / 2
    wanted[:, 0] = True
    hits = np.take_along_axis(wanted, np.argsort(-scores)[:, :K], axis=1)
    found = ranking_tally(hits, wanted.sum(axis=1), NONE, 90).scores()
    assert found["ndcg"] == pytest.approx(metrics.ndcg_score(wanted, scores, k=K))


def test_recall_and_coverage():
    first = ranking_tally(np.array([[True, False, True]]), np.array([4]), as_names("abc"), 10)
    second = ranking_tally(np.array([[False, True, False]]), np.array([1]), as_names("bcd"), 10)
    found = Tally.joined([first, second]).scores()
    assert (found["recall"], found["coverage"]) == pytest.approx(((2 / 4 + 1) / 2, 0.4))


@SEEDS
def test_accuracy_and_micro_f1(seed):
    predicted, true = np.random.default_rng(seed).random((2, 60, 3)) < 0.4
    assert label_tally(predicted, true).scores() == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(true, predicted),
            "micro_f1": metrics.f1_score(true, predicted, average="micro"),
        }
    )


@SEEDS
def test_the_interval_of_a_gain_is_a_paired_t_interval(seed):
    random = np.random.default_rng(seed)
    alone = random.random(40)
    joined = alone + random.normal(0.05, 0.1, 40)
    tallies = [Tally({"ndcg": np.stack([each, np.ones(40)])}, 40) for each in (joined, alone)]
    expected = scipy.stats.ttest_rel(joined, alone).confidence_interval()
    assert gain_interval(*tallies) == pytest.approx(np.array(expected) / alone.mean())


def test_the_interval_for_rmse_covers_the_true_gain_though_a_users_errors_go_together():
    random, user, covered = np.random.default_rng(0), np.repeat(np.arange(200), 10), []
    for _ in range(300):
        errors = random.normal(0, 1, (2, 200)).repeat(10, axis=1) * [[0.9], [1]]
        low, high = gain_interval(*(rating_tally(user, each, 0 * each) for each in errors))
        covered.append(low < 0.1 < high)
    assert 0.92 < np.mean(covered) < 0.99


def test_a_lower_rmse_and_a_higher_ndcg_are_gains():
    assert (gain({"rmse": 0.9}, {"rmse": 1.0}), gain({"ndcg": 0.1}, {"ndcg": 0.2})) == pytest.approx((0.1, -0.5))


def test_a_verdict_gives_its_interval_and_never_calls_a_large_difference_chance():
    summary = {"task": "rating", "model": "fesog", "rounds": 1, "privacy": {"mode": "secure", "epsilon": None}}
    summary |= {"measured_on": "rows", "cases": 40, "test": {"rmse": 3.87}, "alone": {"rmse": 0.94}}
    words = in_words(summary | {"gain_interval": [-3.5, -2.7]})
    assert "311.7% worse" in words and "-350.0% to -270.0%" in words
    assert "chance" not in words and "includes 0" not in words


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_a_summary_has_the_figures_of_the_runs_own_answers(tables, task):
    test = tables[0].groupby("user").nth(1)
    train = tables[0].drop(test.index)
    run = fedsocial.simulate(train, test=test, task=task, **SETTINGS)
    if task == "rating":
        expected = {"rmse": metrics.root_mean_squared_error(test.rating, run.predict(test).prediction)}
    else:
        lists = run.recommend(test.user)
        ranks = lists.merge(test)["rank"]
        expected = {"ndcg": np.sum(1 / np.log2(1 + ranks)) / len(test), "recall": len(ranks) / len(test)}
        expected["coverage"] = lists.item.nunique() / train.item.nunique()
    assert {name: run.summary["test"][name] for name in expected} == pytest.approx(expected)
    clients = pd.DataFrame(run.summary["clients"].values())
    assert (clients.users.sum(), clients.cases.sum()) == (150, len(test))
