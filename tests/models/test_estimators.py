"""The small estimators that training rests on, each against its textbook form."""

import numpy as np
import pytest
import torch

from fedsocial_client.data.residuals import residuals
from fedsocial_client.data.rows import Rows
from fedsocial_client.scorers.belief_propagation import posterior
from fedsocial_common.privacy.release import Total
from fedsocial_common.tasks.counts import denoise
from fedsocial_common.tasks.optimiser import adam
from fedsocial_common.tasks.plan import Stage, Step
from fedsocial_common.tasks.registry import task_for
from tests.support import scenario

RANDOM = np.random.default_rng(0)


def test_adam_is_pytorchs():
    theirs, ours = torch.ones(5, requires_grad=True), {"x": np.ones(5, np.float32)}
    optimiser = torch.optim.Adam([theirs], lr=0.1, betas=(0.8, 0.99), eps=0.3)
    for step, gradient in enumerate(RANDOM.normal(size=(6, 5))):
        theirs.grad = torch.tensor(gradient, dtype=torch.float32)
        optimiser.step()
        ours = adam(ours, "x", gradient, rate=0.1, step=step, floor=0.3)
    np.testing.assert_allclose(ours["x"], theirs.detach(), atol=1e-5)


def test_denoised_counts_are_nearly_as_good_as_with_the_true_prior():
    support, chances = np.array([0.2, 1, 4, 15]), np.array([0.8, 0.12, 0.06, 0.02])
    true = RANDOM.choice(support, 50_000, p=chances)
    noisy = true + RANDOM.normal(0, 2, len(true))
    odds = chances * np.exp(-((noisy[:, None] - support) ** 2) / 8)
    best = odds @ support / odds.sum(axis=1)
    assert np.std(denoise(noisy, 2.0)[0] - true) < 1.1 * np.std(best - true)


def test_what_is_said_of_a_row_does_not_depend_on_that_row():
    group, values = np.repeat(np.arange(4), 3), RANDOM.normal(size=12)
    mean, _ = posterior(group, 4, np.full(12, 2.0), 2 * values, 1.5)
    others = np.bincount(group, values)[group] - values
    assert mean.left_out == pytest.approx(2 * others / (2 * 2 + 1.5))
    rows, moved = Rows(4, group, np.arange(12), values), values + np.eye(12)[5]
    assert (residuals(rows, moved).value - residuals(rows, values).value)[5] == pytest.approx(1)


def test_item_biases_are_the_posterior_means_of_their_sums():
    task = task_for(scenario(privacy="secure").spec)
    shared, gain = task.initial(), np.geomspace(0.5, 50, len(task.spec.catalogue))
    evidence = gain * RANDOM.normal(0, 0.5, len(gain)) + RANDOM.normal(0, gain**0.5)
    total = Total(np.zeros(0), np.column_stack([evidence, gain]), 0)
    found = task.server_update(Step(Stage("biases", 1), 0, None), shared, total)
    assert found["bias_variance"][0] == pytest.approx(0.5**2, rel=0.5)
    assert found["bias"] == pytest.approx(evidence / (gain + 1 / found["bias_variance"]), abs=1e-5)
