"""The ranking model against its equations, and what it makes of times, strengths and item features."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import fedsocial
from fedsocial.experiments.modes import simulate
from fedsocial.simulation.generated import social_ratings
from fedsocial.simulation.holdout import read_test
from fedsocial_client.contributions.own_training import train_alone
from fedsocial_client.contributions.ranking import RankingContributor
from fedsocial_client.data.ranked_items import BIAS, GAIN, START_SLOPE, RankedItems, mix_of, mix_pace
from fedsocial_client.data.rows import Rows
from fedsocial_client.encoders import ranking, ranking_loss
from fedsocial_common.models.registry import build
from fedsocial_common.settings.training import Training
from fedsocial_common.tasks import least_squares, spectral
from fedsocial_common.tasks import ranking as ranking_task
from fedsocial_common.tasks.registry import task_for
from tests.support import scenario, small_plays


def rows_of(table):
    user, item = np.nonzero(table)
    return Rows(len(table), user, item, np.ones(len(user)), key=np.arange(len(user), dtype=np.uint64))


def test_the_solve_converges_to_the_ridge_solution_which_is_a_sum_of_the_users_items(monkeypatch):
    random = np.random.default_rng(0)
    has, vectors = random.random((9, 30)) < 0.3, random.normal(0, 0.15, (30, 5)).astype(np.float32)
    expected = np.array([np.linalg.solve(np.eye(5) + 7 * v.T @ v, 8 * v.sum(0)) for v in (vectors[row] for row in has)])
    histories = ranking.Histories(rows_of(has), torch.as_tensor(vectors))
    for steps, error in ((ranking._STEPS, 0.15), (5, 1e-4)):
        monkeypatch.setattr(ranking, "_STEPS", steps)
        solved, weights = histories.solve(8.0, histories.sum())
        assert np.linalg.norm(solved.numpy() - expected) < error * np.linalg.norm(expected)
        torch.testing.assert_close(histories.sum(weights), solved)


def test_exact_rounds_reach_the_loss_of_exact_alternating_least_squares(monkeypatch):
    monkeypatch.setattr(least_squares, "_RIDGE_GROWTH", 0)
    monkeypatch.setattr(ranking_task, "_FINAL_ROUNDS", 12)
    made = scenario(small_plays(users=300, items=80), task="ranking", privacy="secure", rounds=None, width=8)
    contributor = RankingContributor(task_for(made.spec), made.whole, ())
    whitened, rows = train_alone(contributor)["vectors"].astype(float), contributor.catalogued_rows
    has = rows.matrix(rows.value, len(whitened)).toarray() > 0
    shape = least_squares.Shape.of(len(has), has.sum(0))
    weight = np.where(has, shape.confidence, 1)

    def solved(weight, has, other):
        grams = np.einsum("ui,ij,ik->ujk", weight, other, other) + shape.ridge * np.eye(8)
        return np.linalg.solve(grams, ((weight * has) @ other)[..., None])[..., 0]

    def explained(items):
        users = solved(weight, has, items)
        loss = np.sum(weight * (users @ items.T - has) ** 2) + shape.ridge * (np.sum(users**2) + np.sum(items**2))
        return np.sum(weight * has) - loss

    items = np.random.default_rng(0).normal(0, 0.1, whitened.shape)
    for _ in range(30):
        items = solved(weight.T, has.T, solved(weight, has, items))
    ours = whitened @ least_squares.matrix_power(np.eye(8) - whitened.T @ whitened, -0.5) * shape.ridge**0.5
    assert explained(ours) == pytest.approx(explained(items), rel=2e-3)


@pytest.mark.parametrize("privacy", ["private", "secure"])
def test_the_written_out_gradient_is_autograds(privacy):
    random, settings = np.random.default_rng(0), Training(task="ranking", privacy=privacy)
    lot, count = random.random((6, 40)), random.uniform(1, 50, 40).astype(np.float32)
    lot[:, 0], lot[:, 1] = 0, 1
    had, wanted = lot < 0.3, lot > 0.92
    items = RankedItems.of(random.normal(0, 0.1, (40, 8)).astype(np.float32), count, 0, 4.0)
    network, head = build(8, 8, settings), random.normal(0, 0.3, ranking_task.HEAD).astype(np.float32)
    weights = torch.tensor(random.normal(0, 0.3, network.size), dtype=torch.float32, requires_grad=True)
    batch = ranking.RankingEncoder(items).edges(rows_of(had)).batch()
    loss = ranking_loss.RankLoss(items, head, settings, 0)
    by_weights, by_head, _ = loss.gradients(network, weights, batch, rows_of(had), rows_of(wanted))

    step = torch.zeros(len(head), requires_grad=True)
    mix = torch.tensor(mix_of(head, settings)) + step[:2] * torch.tensor(mix_pace(settings))
    embeddings = mix[0] * batch.own + mix[1] * network.embed(weights, batch)
    gains = torch.tensor(items.gains(head)) * (torch.tensor(items.gain_terms) @ step[GAIN]).exp()
    biases = (
        torch.tensor(START_SLOPE * items.log_count + items.biases(head)) + torch.tensor(items.bias_terms) @ step[BIAS]
    )
    total = 0
    for scores, rivals, chosen in zip(
        embeddings @ torch.tensor(items.vectors).T * gains + biases, ~had & ~wanted, wanted, strict=True
    ):
        rank = (ranking_loss._SHARPNESS * (scores[rivals] - scores[chosen, None])).sigmoid().sum(1)
        softmax = scores[rivals].logsumexp(0) - scores[chosen]
        total += (ranking_loss._CALIBRATION * softmax - (1 + rank / ranking_loss._KNEE) ** -0.5).mean()
    for ours, expected in zip((by_weights, by_head.sum(0)), torch.autograd.grad(total, (weights, step)), strict=True):
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)


def test_the_basis_is_scaled_by_its_real_cosine_with_the_truth(monkeypatch):
    monkeypatch.setattr(spectral, "_POPULARITY", 1)
    monkeypatch.setattr(spectral, "_DIAGONAL", 1)
    random = np.random.default_rng(0)
    true = np.linalg.qr(random.normal(size=(600, 3)))[0]
    gram = true * [200, 45, 26] @ true.T + random.normal(size=(600, 600))
    basis, _ = spectral.find_basis(gram, 1.0, 0.0, 1e6, 3)
    lengths = np.linalg.norm(basis, axis=0)
    assert lengths == pytest.approx(np.abs(np.sum(basis / lengths * true, axis=0)), abs=0.05)
    assert lengths[2] < 0.85


def test_shrinking_a_noisy_projection_brings_it_nearer_the_truth():
    random = np.random.default_rng(0)
    count = random.lognormal(1, 1, 2000)
    true = count[:, None] ** 0.75 * random.normal(size=(2000, 8)) * np.geomspace(1, 0.05, 8)
    noisy = true + random.normal(0, 2, true.shape)
    shrunk = spectral.shrink(noisy, 2, count, 0 * true)
    assert np.linalg.norm(shrunk - true) < 0.6 * np.linalg.norm(noisy - true)


@pytest.mark.slow
def test_less_noise_gives_a_better_ranking_up_to_that_of_exact_sums():
    whole = social_ratings(users=1500, items=300, ratings_each=14)
    tables = read_test(0.2, replace(whole, rows=replace(whole.rows, ratings=None)), {})
    modes = [{"epsilon": 1}, {"epsilon": 8}, {"epsilon": 1000}, {"privacy": "secure"}]
    runs = [simulate(scenario(*tables, task="ranking", clients=15, rounds=None, **mode)) for mode in modes]
    noisy, middle, quiet, exact = (run.summary["test"]["ndcg"] for run in runs)
    assert noisy < middle < quiet == pytest.approx(exact, rel=0.04), (noisy, middle, quiet, exact)


def two_tastes(column, users=500):
    """Each user has as many items of a passing taste as of a lasting one, and only `column` tells which is which."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        passing, lasting = random.choice(8, 2, replace=False)
        items = [
            *(passing * 20 + random.choice(20, 9, replace=False)),
            *(lasting * 20 + random.choice(20, 13, replace=False)),
        ]
        values = 1.7e9 + 86400 * np.arange(22) if column == "time" else np.repeat([1, 40], [9, 13])
        rows += [(user, item, value, place > 18) for place, (item, value) in enumerate(zip(items, values, strict=True))]
    table = pd.DataFrame(rows, columns=["user", "item", column, "test"])
    return (table[table.test == side].drop(columns="test") for side in (False, True))


@pytest.mark.parametrize("privacy", ["private", "secure"])
def test_attention_learns_that_recent_items_matter(privacy):
    (train, test), given = two_tastes("time"), {"task": "ranking", "clients": 25, "privacy": privacy, "seed": 0}
    given |= {"epsilon": 16} if privacy == "private" else {}
    attending, even = (fedsocial.simulate(train, test=test, without=part, **given) for part in ((), ("attention",)))
    assert attending.summary["test"]["ndcg"] > 1.15 * even.summary["test"]["ndcg"]
    attention = attending.explain(0).set_index("name").attention[train.item[:19].astype(str)]
    assert attention[-4:].min() > attention[:9].max()


def test_the_held_out_rows_are_each_users_latest():
    made = scenario(small_plays(timed=True), task="ranking")
    graph = RankingContributor(task_for(made.spec), made.whole, ()).graph
    latest_fit = np.zeros(graph.fit.users)
    np.maximum.at(latest_fit, graph.fit.user, graph.fit.time)
    assert np.mean(graph.held.time >= latest_fit[graph.held.user]) > 0.99  # but for users whose times are all one
    assert 0.12 < len(graph.held) / len(graph.rows) < 0.18


def test_attention_sees_strength_and_recency_as_relative_to_the_users_own():
    rows = Rows(2, np.array([0, 0, 0, 1]), np.arange(4), np.array([1.0, 10, 100, 7]), np.array([5.0, 9, 9, 1]))
    items = RankedItems.of(np.ones((4, 2), np.float32), np.ones(4, np.float32), 0, 4.0)
    _, _, age, strength = ranking.RankingEncoder(items).edges(rows).features.T.numpy()
    assert np.expm1(age) == pytest.approx([2, 0.5, 0.5, 0])
    assert np.exp(strength) == pytest.approx([0.1, 1, 10, 1])


@pytest.mark.parametrize("value", [0, -5])
def test_a_strength_of_zero_or_less_is_no_like_and_is_not_recommended_back(value):
    train, _ = two_tastes("plays", users=60)
    disliked = pd.DataFrame({"user": range(50), "item": "dull", "plays": value})
    run = fedsocial.simulate(pd.concat([train, disliked]), task="ranking", clients=1, privacy="secure", seed=0)
    lists = run.recommend(k=1000)
    shown = lists[lists.item == "dull"]
    assert set(shown.user) == set(map(str, range(50, 60)))
    assert np.allclose(shown.score, run.predict(shown[["user"]].assign(item="nobody has it")).prediction, atol=1e-5)


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_item_features_reach_an_item_that_nobody_has(task):
    (train, _), items = two_tastes("plays", users=200), np.arange(160)
    train = train.assign(rating=np.where(train.plays > 1, 5, 1)).drop(columns="plays")
    train = train if task == "rating" else train[train.rating == 5]
    features = pd.DataFrame({"item": [*items, "new 2", "new 5"], "composer": [f"c{n}" for n in (*items // 20, 2, 5)]})
    run = fedsocial.simulate(train, item_features=features, task=task, clients=10, seed=0)
    liked = dict.fromkeys(range(40, 46), 5) | (dict.fromkeys(range(100, 106), 1) if task == "rating" else {})
    ranks = run.recommend_new(liked, k=200).set_index("item")["rank"]
    assert ranks["new 2"] < 40 < ranks["new 5"]
