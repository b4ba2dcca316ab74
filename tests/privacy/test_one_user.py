"""Rules 1 and 2: one user moves a release by no more than its bound, and moves no other user's contribution."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsocial_client.contributions.registry import contributor_for
from fedsocial_common.privacy.clipping import UNIT, bounded_sum
from fedsocial_common.tasks.plan import GRADIENTS
from fedsocial_common.tasks.registry import task_for
from tests.support import scenario, small_ratings, trained_parameters

WHOLE = small_ratings(users=40, items=45)
CASES = [("rating", "fesog"), ("ranking", "fesog"), ("rating", "geniepath"), ("ranking", "fedgnn")]


@cache
def trained(task, model, epsilon):
    """With weights far from their start, where much is zero and would hide a fault."""
    made = scenario(WHOLE, task=task, model=model, epsilon=epsilon, clients=1, rounds=1)
    shared = trained_parameters(made)
    weights = shared["weights"] + np.random.default_rng(0).normal(0, 0.3, len(shared["weights"])).astype(np.float32)
    return task_for(made.spec), shared | {"weights": weights}


def only(client_data, kept):
    """Those users' rows, and the links among them."""
    rows, links = client_data.rows, client_data.links
    inside = np.isin(links.users.texts(), kept) & np.isin(links.friends.texts(), kept)
    return replace(client_data, rows=rows.take(np.isin(rows.users.texts(), kept)), links=links.take(inside))


def before_noise(task, shared, client_data, lies=None):
    contributor = contributor_for(task.settings.task)(task, client_data, ())
    for stage in task.plan(shared):
        told = {name: (lies or {}).get(name, shared[name]) for name in task.inputs(stage.purpose)}
        parts = contributor.contributions(stage.purpose, told, 3)
        yield bounded_sum(parts, task.layout(stage.purpose, told), clip=True) / UNIT


@pytest.mark.parametrize("epsilon", [4, 400])
@pytest.mark.parametrize(("task", "model"), CASES)
@settings(derandomize=True, deadline=None, max_examples=8)
@given(users=st.lists(st.sampled_from(WHOLE.rows.users.names.tolist()), min_size=2, unique=True))
def test_one_user_adds_their_own_bounded_term_and_changes_nothing_else(task, model, epsilon, users):
    task, shared = trained(task, model, epsilon)
    sums = [before_noise(task, shared, only(WHOLE, kept)) for kept in (users, users[1:], users[:1])]
    for everyone, without, alone in zip(*sums, strict=True):
        assert np.linalg.norm(alone) <= 1
        assert np.linalg.norm(everyone - without) <= 1
        # torch's sigmoid rounds the last few numbers of a tensor differently from the rest.
        assert np.linalg.norm(everyone - without - alone) <= (2e-4 if model == "geniepath" else 0)


@pytest.mark.parametrize(("task", "model"), CASES[:2])
def test_a_client_that_has_answered_before_answers_as_a_new_one_would(task, model):
    """It keeps what it worked out from the last round's parameters."""
    task, shared = trained(task, model, 4)
    shared = {name: shared[name].copy() for name in task.inputs(GRADIENTS)}
    used = contributor_for(task.settings.task)(task, WHOLE, ())

    def answer(contributor):
        return bounded_sum(contributor.contributions(GRADIENTS, shared, 3), task.layout(GRADIENTS, shared), clip=True)

    for name, array in shared.items():
        before = answer(used)
        array[:] = np.roll(array, 1) if len(array) > 1 else 0
        after = answer(used)
        assert not np.array_equal(after, before), name
        assert np.array_equal(after, answer(type(used)(task_for(task.spec), WHOLE, ()))), name


@pytest.mark.parametrize(("rows", "users"), [(1, 100), (25, 100), (1000, 3), (30, 2)])
def test_however_users_are_chunked_each_stands_whole_in_one_chunk(rows, users):
    task, shared = trained("rating", "fesog", 4)
    whole = contributor_for("rating")(task, WHOLE, ()).training_rows(task.lasting(shared))
    chunks = list(whole.chunks(rows, users))
    assert np.array_equal(np.concatenate([chunk.counts for chunk in chunks]), whole.counts[whole.counts > 0])
    assert np.array_equal(np.concatenate([chunk.key for chunk in chunks]), whole.key)
    assert all(chunk.users <= users and len(chunk) - chunk.counts[-1] < rows for chunk in chunks)


@pytest.mark.parametrize(("task", "model"), CASES[:2])
def test_the_bound_is_reached_so_that_the_test_above_has_teeth(task, model):
    busiest = WHOLE.rows.users.names[np.bincount(WHOLE.rows.users.codes).argmax()]
    lengths = [np.linalg.norm(total) for total in before_noise(*trained(task, model, 4), only(WHOLE, [busiest]))]
    assert min(lengths) > 0.55
    assert lengths[-1] > 0.99


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, -1e30, 0.0])
@pytest.mark.parametrize(("task", "model"), CASES[:3])
def test_parameters_from_a_lying_server_raise_nothing_and_keep_the_bound(task, model, value):
    """An error that some data raises and other data doesn't would tell the server which it is."""
    task, shared = trained(task, model, 4)
    users = WHOLE.rows.users.names.tolist()[:6]
    for name in ("vectors", "weights", "count", "count_noise", "bias", "moments", "met_count"):
        if name in shared:
            lies = {name: shared[name].copy()}
            lies[name].flat[::3] = value
            sums = [before_noise(task, shared, only(WHOLE, kept), lies) for kept in (users, users[1:])]
            assert all(np.linalg.norm(everyone - without) <= 1.0002 for everyone, without in zip(*sums, strict=True))
