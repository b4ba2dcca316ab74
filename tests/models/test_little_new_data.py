"""A run that starts from an earlier one, and has hardly any users with budget left, must keep what was known."""

from dataclasses import replace

import numpy as np
import pytest

from fedsocial.simulation.generated import social_ratings
from fedsocial_common.tasks.registry import task_for
from tests.support import scenario, trained_parameters


@pytest.mark.parametrize("task", ["rating", "ranking"])
@pytest.mark.parametrize("newcomers", [3, 40])
def test_a_run_of_a_few_users_leaves_the_shared_parameters_nearly_as_they_were(task, newcomers):
    whole = social_ratings(users=2000, items=80, ratings_each=14)
    whole = whole if task == "rating" else replace(whole, rows=replace(whole.rows, ratings=None))
    first = scenario(whole, task=task, rounds=4)
    before = task_for(first.spec).final(trained_parameters(first))
    few = replace(whole, rows=whole.rows.take(whole.rows.users.codes < newcomers))
    spec = replace(first.spec, settings=first.spec.settings.model_copy(update={"seed": newcomers}))
    after = trained_parameters(replace(first, whole=few, spec=spec), start=before)
    both = before["listed"] & after["listed"]
    assert both.sum() >= 0.95 * before["listed"].sum()
    pairs = {name: (before[name], after[name]) for name in before.keys() & {"count", "bias", "moments", "weights"}}
    pairs["vectors"] = before["vectors"][both[before["listed"]]], after["vectors"][both[after["listed"]]]
    for name, (then, now) in pairs.items():
        assert np.linalg.norm(now - then) < 0.1 * np.linalg.norm(then), name
