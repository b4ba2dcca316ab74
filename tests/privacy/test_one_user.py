"""Rules 1 and 2: one user moves a release by no more than its bound, and no other user's term by a single bit."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.contributions.trial import InexactError, require_exact_sums
from fedsocial_client.data.client_data import ClientData
from fedsocial_common.models import exact, geniepath
from fedsocial_common.privacy.clipping import UNIT, ClientSum, Contributions, Layout, OuterProducts, bounded_sum
from fedsocial_common.privacy.release import Total
from fedsocial_common.tasks.plan import GRADIENTS
from fedsocial_common.tasks.registry import task_for
from fedsocial_common.tasks.state import TrainingState
from tests.harness.planted_labels import communities
from tests.support import scenario, small_plays, small_ratings, trained_parameters

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WHOLE = small_ratings(users=40, items=45)
# More users than a vector register holds numbers, so that some stand in a tensor's tail and some don't.
DATA = {
    "rating": small_ratings(users=140, items=45),
    "ranking": small_plays(users=140, items=45, timed=True),
    "classification": communities(users=140, kinds=3, features=5)[0],
}
MODELS = [(task, model) for task in ("rating", "ranking") for model in ("fesog", "fedgnn", "fedmf")]
MODELS += [(task, model) for task in DATA for model in ("geniepath", "geniepath-lazy")]
CASES = [("rating", "fesog"), ("ranking", "fesog"), ("rating", "geniepath")]


@cache
def trained(task, model, epsilon):
    """With weights far from their start, where much is zero and would hide a fault."""
    made = scenario(WHOLE, task=task, model=model, epsilon=epsilon, clients=1, rounds=1)
    shared = trained_parameters(made)
    weights = shared["weights"] + np.random.default_rng(0).normal(0, 0.3, len(shared["weights"])).astype(np.float32)
    return task_for(made.spec), shared | {"weights": weights}


def only(client_data, kept):
    """Those users' rows and features, and the links among them."""
    rows, links, features = client_data.rows, client_data.links, client_data.features
    inside = np.isin(links.users.texts(), kept) & np.isin(links.friends.texts(), kept)
    features = features and features.take(np.isin(features.users, kept))
    return ClientData(rows.take(np.isin(rows.users.texts(), kept)), links.take(inside), features)


def total(task, client_data, purpose, told):
    parts = contributor_for(task.settings.task)(task, client_data, ()).contributions(purpose, told, 3)
    return bounded_sum(parts, task.layout(purpose, told), clip=True)


def before_noise(task, shared, client_data, lies=None):
    for stage in task.plan(shared):
        told = {name: (lies or {}).get(name, shared[name]) for name in task.inputs(stage.purpose)}
        yield total(task, client_data, stage.purpose, told) / UNIT


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def hostile(weights, kind, random):
    shaken = weights + random.normal(0, 0.3, len(weights))
    magnified = np.where(random.random(len(weights)) < 0.1, 2.0 ** random.integers(4, 33), 1)
    return (shaken * {"shaken": 1, "magnified": magnified, "saturated": 12}[kind]).astype(np.float32)


@pytest.mark.parametrize("variant", ["tuned", "published"])
@pytest.mark.parametrize(("task", "model"), MODELS)
@settings(derandomize=True, deadline=None, max_examples=4, database=None)
@given(seed=st.integers(0, 2**32))
def test_every_release_is_the_exact_sum_of_bounded_terms_that_each_user_has_alone(task, model, variant, seed):
    random, whole = np.random.default_rng([seed, len(model), len(task), len(variant)]), DATA[task]
    given = {"width": int(random.choice([1, 2, 5, 8, 19, 32])), "heads": int(random.choice([1, 2, 3, 5]))}
    given |= {"layers": int(random.integers(1, 3)), "epsilon": float(random.choice([4, 400])), "rounds": 1}
    given |= {"scale": None, "multi_label": bool(random.integers(2))} if task == "classification" else {}
    given |= {"without": "vectors"} if task != "classification" and random.random() < 0.2 else {}
    task = task_for(scenario(whole, task=task, model=model, variant=variant, **given).spec)
    users = random.permutation(whole.users())[: random.integers(20, 141)]
    groups = [only(whole, kept) for kept in (users, users[:1], *np.split(users[1:], [random.integers(1, 18)]))]
    state, kind = TrainingState(task.initial()), random.choice(["shaken", "magnified", "saturated"])
    while step := state.next_step(task):
        told, purpose = state.inputs(task, step), step.stage.purpose
        told |= {name: hostile(told[name], kind, random) for name in told.keys() & {"weights"}}
        told |= {name: hostile(told[name], "shaken", random) for name in told.keys() & {"head"}}
        sums = []
        for group in groups:
            with threads(int(random.choice([1, 2, 3]))):
                sums.append(total(task, group, purpose, told))
        assert np.linalg.norm(sums[1]) <= UNIT
        assert np.array_equal(sums[0], sum(sums[1:])), (purpose, given, kind)
        state.apply(task, step, Total.of(sums[0].view(np.uint64), task.layout(purpose, told), 0.01))


@pytest.mark.parametrize(("task", "model"), MODELS)
@pytest.mark.parametrize(("width", "count"), [(190, 2), (196, 16)])
def test_a_user_who_is_alone_in_a_pass_of_a_wide_model_gets_the_same_bits_from_many_threads(task, model, width, count):
    """PyTorch shares a sum of over 32,768 numbers among its threads, if it has more of those than there are users."""
    whole, random = only(DATA[task], DATA[task].users()[:8]), np.random.default_rng(0)
    given = {"scale": None} if task == "classification" else {}
    task = task_for(scenario(whole, task=task, model=model, variant="published", width=width, layers=1, **given).spec)
    shared = task.initial()
    if "listed" in shared:
        shared["listed"] = ~shared["listed"]
        shared["vectors"] = random.normal(0, 0.1, task.shape("vectors", shared)).astype(np.float32)
    told = {name: shared[name] for name in task.inputs(GRADIENTS)}
    told["weights"] = hostile(told["weights"], "shaken", random)
    with threads(count):
        apart = sum(total(task, only(whole, [user]), GRADIENTS, told) for user in whole.users())
        assert apart.any() and np.array_equal(total(task, whole, GRADIENTS, told), apart)


@pytest.mark.parametrize("task", DATA)
def test_the_trial_before_joining_passes_and_catches_a_sigmoid_that_rounds_its_tail_otherwise(task, monkeypatch):
    given = {
        "model": "geniepath",
        "variant": "published",
        "width": 5,
        **({"scale": None} if task == "classification" else {}),
    }
    spec = scenario(DATA[task], task=task, **given).spec
    require_exact_sums(task_for(spec))

    def with_a_tail(x):
        tail = torch.arange(x.numel()).view(x.shape) >= x.numel() // 16 * 16
        return exact.sigmoid(x) * torch.where(tail, 1 + 2**-23, 1.0)

    monkeypatch.setattr(geniepath, "sigmoid", with_a_tail)
    with pytest.raises(InexactError, match="nothing was spent"):
        require_exact_sums(task_for(spec))


def test_a_model_from_outside_that_rounds_by_place_is_run_user_by_user():
    spec = scenario(model="tests.own_models:RoundsByPlace").spec
    assert not task_for(spec).network.broadcasts
    assert task_for(scenario(model="tests.own_models:Broadcasting").spec).network.broadcasts
    require_exact_sums(task_for(spec))


@pytest.mark.parametrize("seed", range(5))
def test_an_exact_product_is_close_to_the_true_one_and_the_same_for_a_row_alone(seed):
    torch.manual_seed(seed)
    rows, matrix = torch.randn(70, 300) * 10 ** torch.randn(70, 1), torch.randn(300, 11) * 10 ** torch.randn(11)
    product, true = exact.matmul(rows, matrix), rows.double() @ matrix.double()
    assert ((product - true).abs() <= 1e-5 * rows.norm(dim=1, keepdim=True) * matrix.norm(dim=0)).all()
    assert torch.equal(product, torch.cat([exact.matmul(row[None], matrix) for row in rows]))


@pytest.mark.parametrize("size", [0, 1e-3, 1, 1e8, 1e200, np.nan])
def test_an_outer_product_is_bounded_whatever_its_factors_hold(size):
    left = scipy.sparse.csr_array((size * np.array([1.0, 1, -2]), [0, 0, 3], [0, 3]), (1, 4))  # one entry comes twice
    right = np.array([[3.0, -4, 0]])
    found = bounded_sum([OuterProducts(left, right)], Layout(0, 4, 3), clip=True).reshape(4, 3) / UNIT
    assert np.linalg.norm(found) <= 1
    if 0 < size < 1e100:
        expected = np.outer(np.array([1, 0, 0, -1]) * min(2 * size, 0.5**0.5), [0.6, -0.8, 0])
        np.testing.assert_allclose(found, expected, atol=3e-3)


@pytest.mark.parametrize("seed", range(5))
def test_another_users_repeated_row_leaves_a_users_edges_in_their_order(seed):
    """The order decides how their length is rounded."""
    random = np.random.default_rng(seed)
    rows, values = np.r_[random.permutation(30), 4, 7, 4], random.normal(size=(33, 2))
    merged = Contributions.only_rows(2, np.repeat([0, 1], [30, 3]), rows, values).merged(30)
    assert merged.row.tolist() == rows[:32].tolist()
    np.testing.assert_allclose(merged.values, [*values[:30], values[30] + values[32], values[31]], atol=1e-6)


def test_a_sum_of_many_users_is_no_private_term():
    with pytest.raises(TypeError, match="each user's own term"):
        bounded_sum([ClientSum(np.ones(2))], Layout(2), clip=True)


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
        array[:] = np.roll(array, 1) if len(array) > 1 else 1e5 if name == "users" else array / 100
        after = answer(used)
        assert not np.array_equal(after, before), name
        assert np.array_equal(after, answer(type(used)(task_for(task.spec), WHOLE, ()))), name
        array[:] = 1 if name == "users" else array


@pytest.mark.parametrize(("rows", "users"), [(1, 100), (25, 100), (1000, 3), (30, 2)])
def test_however_users_are_chunked_each_stands_whole_in_one_chunk(rows, users):
    whole = contributor_for("rating")(trained("rating", "fesog", 4)[0], WHOLE, ()).catalogued_fit
    chunks = list(whole.chunks(rows, users))
    assert np.array_equal(np.concatenate([chunk.counts for chunk in chunks]), whole.counts[whole.counts > 0])
    assert np.array_equal(np.concatenate([chunk.key for chunk in chunks]), whole.key)
    assert all(chunk.users <= users and len(chunk) - chunk.counts[-1] < rows for chunk in chunks)


@pytest.mark.parametrize(("task", "model"), CASES[:2])
def test_the_bound_is_reached_so_that_the_test_of_it_has_teeth(task, model):
    busiest = WHOLE.rows.users.names[np.bincount(WHOLE.rows.users.codes).argmax()]
    lengths = [np.linalg.norm(total) for total in before_noise(*trained(task, model, 4), only(WHOLE, [busiest]))]
    assert sum(length > 0.98 for length in lengths) >= 3


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, -1e30, 0.0])
@pytest.mark.parametrize(("task", "model"), CASES)
def test_parameters_from_a_lying_server_raise_nothing_and_keep_the_bound(task, model, value):
    """An error that some data raises and other data doesn't would tell the server which it is."""
    task, shared = trained(task, model, 4)
    users = WHOLE.rows.users.names.tolist()[:6]
    for name in {name for stage in task.plan(shared) for name in task.inputs(stage.purpose)} - {"listed", "core"}:
        lies = {name: shared[name].copy()}
        lies[name].flat[::3] = value
        sums = [before_noise(task, shared, only(WHOLE, kept), lies) for kept in (users, users[1:])]
        assert all(np.linalg.norm(everyone - without) <= 1 for everyone, without in zip(*sums, strict=True))


def test_rows_without_times_or_strengths_count_as_rows_whose_times_and_strengths_are_all_alike():
    """Whether a table has strengths can depend on whether any other user repeats a row."""
    task, shared = trained("ranking", "fesog", 4)
    rows = replace(WHOLE.rows, ratings=None)
    filled = replace(rows, times=np.zeros(len(rows.users)), strengths=np.ones(len(rows.users)))
    for plain, full in zip(*(before_noise(task, shared, ClientData(each)) for each in (rows, filled)), strict=True):
        assert np.array_equal(plain, full)
