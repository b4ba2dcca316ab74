"""The contract of a scorer. Every one in `SCORERS` is put through it."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial.simulation.generated import social_ratings
from fedsocial.simulation.partition import divide
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.inference import personal_stage
from fedsocial_client.inference.stored_models import read_models, write_models
from fedsocial_client.inference.task_views import ItemView, LabelView
from fedsocial_client.scorers.context import Change
from fedsocial_client.scorers.ranking_network import FederatedRankingNetwork, OwnRankingNetwork
from fedsocial_client.scorers.registry import SCORERS
from fedsocial_common.data.ids import Ids
from fedsocial_common.data.records import ItemFeatures
from fedsocial_common.errors import FedsocialError
from fedsocial_common.tasks.registry import task_for
from tests.harness.planted_labels import communities
from tests.support import scenario

EVERY = [(task, kind) for task, kinds in SCORERS.items() for kind in kinds]
each_scorer = pytest.mark.parametrize(("task", "kind"), EVERY, ids=[f"{task}: {kind.name}" for task, kind in EVERY])


def some_features(items):
    """A common word, a rare one and a number for each item."""
    words = Ids.of(word for n in range(len(items)) for word in (f"genre={n % 3}", f"maker={n // 2}", "year"))
    value = np.where(words.texts() == "year", np.arange(len(words)), 1.0)
    return ItemFeatures(items, words.names, words.names == "year", np.arange(len(words)) // 3, words.codes, value)


@cache
def site(task, model=None):
    """The view and the context of one site, which has friends elsewhere and an item outside the catalogue."""
    if task == "classification":
        made = scenario(communities(users=200, kinds=3, features=4)[0], task=task, scale=None, privacy="secure")
    else:
        whole = social_ratings(users=500, items=400, ratings_each=14, friends_each=4)
        whole = replace(whole, rows=replace(whole.rows, times=1.0 + np.arange(len(whole.rows.users)) % 1009))
        made = scenario(whole, task=task, clients=2, privacy="secure", model=model or "fesog", rounds=5)
        catalogue = made.spec.catalogue
        made = replace(made, spec=replace(made.spec, catalogue=catalogue[1:], item_features=some_features(catalogue)))
    shared_task = task_for(made.spec)
    sites = simulated_sites(shared_task, divide(made.whole, made.simulation, 0), shares_with_friends=True)
    federate(shared_task, sites)
    own = sites["client-1"]
    contributor = contributor_for(task)(shared_task, own.client_data, own.others)
    view = (LabelView if task == "classification" else ItemView)(contributor, own.client_data, own.outcome)
    trainings = personal_stage.own_training(view, contributor), personal_stage.federated_training(view, contributor)
    return view, view.context(*trainings, final=True)


@cache
def fitted(task, kind, model=None):
    view, context = site(task, model)
    scorer, random = kind.fit(context), np.random.default_rng(0)
    items = np.arange(len(view.task.spec.catalogue))
    if task != "classification":
        items = view.model({}, {}).locate([*context.items, *view.task.spec.catalogue, "unheard of"])
    return scorer, context.people, random.integers(-1, len(view.users), 4000), random.choice(items, 4000)


def unexplained(scorer, people, user, item):
    """The largest score among some pairs, and the largest gap between a score and the sum of its shares."""
    scores = scorer.score(people, user, item)
    largest = [pair for pair in np.argsort(-np.abs(scores))[:12] if user[pair] >= 0]
    shares = [scorer.explain(people, user[pair], item[pair]) for pair in largest]
    sums = [each.base + sum(np.sum(part) for part in (each.items, each.friends) if part is not None) for each in shares]
    return np.abs(scores).max(), np.abs(sums - scores[largest]).max()


@each_scorer
def test_scores_add_up_to_their_explanation(task, kind):
    size, gap = unexplained(*fitted(task, kind))
    assert size > 0 and gap < 0.01 * size


@pytest.mark.parametrize("model", ["fedgnn", "fedmf", "geniepath"])
@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_any_networks_shares_account_for_its_score(task, model):
    [kind] = [kind for kind in SCORERS[task] if kind.name == f"federated {task} network"]
    scorer, people, user, item = fitted(task, kind, model)
    unlinked = type(people)(people.rows)  # further hops are left to the remainder
    size, gap = unexplained(scorer.embedding_all(unlinked), unlinked, user, item)
    assert size > 0 and gap < 0.02 * size


@each_scorer
def test_the_prior_is_a_gaussian_whatever_the_trust(task, kind):
    for trust in (0, 0.5, 1):
        prior = fitted(task, kind)[0].prior(site(task)[1], trust)
        assert np.isfinite(prior.mean) and 0 < prior.deviation < np.inf


@pytest.mark.parametrize("federated", [False, True])
def test_whatever_biases_a_network_has_learnt_a_stranger_gets_what_is_popular(federated):
    view, context = site("ranking")
    trained = context.trained(federated=federated)
    trained = replace(trained, shared=trained.shared | {"head": np.array([0] * 5 + [-3] * 3, np.float32)})
    kind = FederatedRankingNetwork if federated else OwnRankingNetwork
    scorer = kind.fit(replace(context, own=trained, federated=trained))
    best = view.model({kind.name: scorer}, {kind.name: 1.0}).best(np.array([-1]), 5).items[0]
    users = np.bincount(context.people.rows.item)
    assert users[best].min() > np.quantile(users, 0.9)


def test_a_run_with_a_scorer_that_is_not_known_names_it(tmp_path, monkeypatch):
    kind = SCORERS["ranking"][0]
    model = site("ranking")[0].model({kind.name: fitted("ranking", kind)[0]}, {kind.name: 1.0})
    write_models(tmp_path / "models", {"site": model})
    monkeypatch.setitem(SCORERS, "ranking", [])
    with pytest.raises(FedsocialError, match=kind.name):
        read_models(tmp_path / "models")


@each_scorer
def test_storing_and_loading_changes_nothing(task, kind, tmp_path):
    scorer, people, user, item = fitted(task, kind)
    write_models(tmp_path / "models", {"site": scorer})
    loaded, first = read_models(tmp_path / "models")["site"], np.arange(5)
    assert type(loaded) is kind
    np.testing.assert_array_equal(loaded.score(people, user, item), scorer.score(people, user, item))
    np.testing.assert_array_equal(loaded.fold_in(people, first), scorer.fold_in(people, first))
    np.testing.assert_equal(vars(loaded.explain(people, 3, 2)), vars(scorer.explain(people, 3, 2)))


@each_scorer
def test_only_a_federated_scorer_needs_the_federation(task, kind):
    scorer, people, user, item = fitted(task, kind)
    alone = kind.fit(replace(site(task)[1], federated=None, people=people.local))
    if kind.federated:
        assert alone is None
    else:
        np.testing.assert_allclose(alone.score(people.local, user, item), scorer.score(people, user, item), atol=1e-5)


@pytest.mark.parametrize(("task", "kind"), [each for each in EVERY if each[0] != "classification"])
def test_a_refit_with_nothing_changed_changes_no_score_and_an_exact_fold_in_is_the_fit(task, kind):
    (scorer, people, user, item), context = fitted(task, kind), site(task)[1]
    users = np.arange(people.rows.users)
    again = scorer.refit(context, Change(users, np.arange(len(context.items)), users[:0]))
    np.testing.assert_allclose(again.score(people, user, item), scorer.score(people, user, item), atol=1e-5)
    if kind.folds_in_exactly:
        np.testing.assert_allclose(scorer.fold_in(people, users[7:2:-1]), scorer.users[7:2:-1], atol=1e-4)


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_the_top_k_of_all_scorers_together_is_that_of_scoring_every_item(task):
    (view, _), random = site(task), np.random.default_rng(1)
    scorers = {kind.name: fitted(task, kind)[0] for kind in SCORERS[task]}
    model = view.model(scorers, {name: random.uniform(-0.3, 1) for name in scorers})
    users, items = np.arange(-1, 40), np.arange(model.unknown_item)
    every = model.score(np.repeat(users, len(items)), np.tile(items, len(users))).reshape(len(users), -1)
    had, allowed = model.history.rows.of_users(users), random.random(len(items) + 1) < 0.7
    every[had.user, had.item] = every[:, len(model.items) + model.catalogued[model.catalogued >= 0]] = -np.inf
    for mask in (None, allowed):
        expected = np.where(True if mask is None else mask[:-1], every, -np.inf)
        best = model.best(users, 15, mask)
        np.testing.assert_allclose(best.scores, -np.sort(-expected)[:, :15], atol=1e-4)
        np.testing.assert_allclose(np.take_along_axis(expected, best.items, 1), best.scores, atol=1e-4)


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_a_known_user_who_is_folded_in_with_the_same_rows_keeps_their_scores(task):
    scorers = {kind.name: fitted(task, kind)[0] for kind in SCORERS[task]}
    model = site(task)[0].model(scorers, dict.fromkeys(scorers, 0.5))
    user = int(np.bincount(model.friendships.user).argmax())
    friends = model.people.local.friendships.of_users(np.array([user])).friend
    small = model.folded_in(model.users[user], user, model.table_of(np.union1d(friends, [user])), model.users[friends])
    np.testing.assert_allclose(small.best(np.array([0]), 30).scores, model.best(np.array([user]), 30).scores, atol=1e-4)


def test_answering_from_a_stored_run_needs_no_torch(trained):
    code = (
        "import sys, pathlib; from fedsocial.serving.finished_run import FinishedRun; "
        "FinishedRun(pathlib.Path(sys.argv[1])).recommend(None, 3); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, trained.folder], check=True)
