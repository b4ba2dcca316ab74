"""A baseline's run, with its result in the form that other models give theirs. It is always scored by itself."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from fedsocial.experiments.baselines import cooccurrence, lightgcn
from fedsocial.simulation.scenario import Scenario
from fedsocial.simulation.simulate import Result, Trained, compared, sites_of
from fedsocial_client.contributions.ranking import RankingContributor
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.graph import Graph
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.federation.site import Site
from fedsocial_client.inference.metrics import Tally
from fedsocial_client.inference.personal_stage import Measured, SiteFit, fit_alone
from fedsocial_client.inference.task_views import ItemView
from fedsocial_client.scorers.base import Scorer, with_stranger
from fedsocial_client.scorers.fixed import FixedFactors
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_common.data.ids import positions
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError
from fedsocial_common.settings.deployment import Turnout
from fedsocial_common.settings.training import Training
from fedsocial_common.store.storage import Arrays
from fedsocial_common.summary import Summary, summarise
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.items import ItemParameters, positions_on
from fedsocial_common.tasks.ranking import Ranking
from fedsocial_common.tasks.registry import with_known_shares

Train = Callable[[Task, Scenario, Mapping[str, Site]], Trained]
Scorers = Callable[[Graph], dict[str, Scorer]]  # for a site
_TIE_BREAK = 1e-4  # popularity's most, beside EASE's scores, which are 0 for a user who has no listed item


def baseline_task(scenario: Scenario) -> Task:
    """Refuses what the baseline can't honestly serve. LightGCN makes no releases, so its task is never run."""
    settings = scenario.spec.settings
    model = f"--model {settings.model}"
    if settings.task != "ranking":
        raise InputError(f"{model} ranks items, and predicts no rating or label. Give --task ranking.")
    if ablations := set(settings.without) - {"personal"}:
        raise InputError(f"--without {min(ablations)}: {model} has no such part. Leave that option out.")
    if settings.model == "lightgcn" and settings.private:
        raise InputError(
            f"{model} can't be private: each of its steps sums the whole item table {2 * settings.layers} times, and "
            "no useful ε pays for that. Give --privacy secure."
        )
    as_one = scenario.turnout == Turnout() and scenario.laboratory.follows_protocol and settings.min_rows is None
    if settings.model == "lightgcn" and not as_one:
        raise InputError(
            f"{model} is computed as if every user were in every sum. Leave out --dropout, --sample, --min-rows and "
            "--aggregation."
        )
    if settings.model == "ease":
        return with_known_shares(cooccurrence.Ease(scenario.spec, scenario.laboratory))
    return cooccurrence.Popularity(scenario.spec)


def with_test_rows(scenario: Scenario) -> Scenario:
    """Without --test, the rows that other models hold out serve as test rows, and a baseline never learns from them."""
    whole, rows = scenario.whole, scenario.whole.rows
    if scenario.test is not None or whole.valid is not None:
        return replace(scenario, test=scenario.test or whole.valid)
    assert isinstance(rows, Interactions)
    held = np.isin(rows.row_keys(), np.asarray(Graph.of(whole.users(), rows, None, scenario.spec).held.key))
    return replace(scenario, whole=replace(whole, rows=rows.take(~held)), test=rows.take(held))


def run_baseline(task: Task, scenario: Scenario, parts: Mapping[str, ClientData], train: Train) -> Result:
    """The `scenario` has test rows. Going alone is with the default model, as the best that a site can do."""
    if task.settings.model == "lightgcn":
        summary, scorers = _lightgcn(scenario)
    else:
        summary, outcomes = train(task, scenario, sites_of(task, scenario, parts, cooccurrence.conduct))
        scorers = _from_sums(next(iter(outcomes.values())).shared)
    default, fits = Ranking(replace(task.spec, settings=Training(task="ranking", seed=task.settings.seed))), {}
    for name, part in parts.items():
        contributor = RankingContributor(default, part, elsewhere=parts.keys() - {name})
        view = ItemView(contributor, part, Outcome({}))
        own = scorers(view.graph)
        fits[name] = SiteFit(
            Measured(view.model(own, dict.fromkeys(own, 1.0)), Tally()), fit_alone(view, contributor), "joined"
        )
    return compared(scenario, summary, fits, {})


def _lightgcn(scenario: Scenario) -> tuple[Summary, Scorers]:
    spec, whole = scenario.spec, scenario.whole
    assert isinstance(whole.rows, Interactions)
    everyone = Graph.of(whole.users(), whole.rows, None, spec)
    if not len(rows := everyone.in_catalogue(everyone.rows)):
        raise InputError("No training row has an item of the catalogue. Check that --catalogue belongs to DATA.")
    users, items, losses = lightgcn.train(rows, len(spec.catalogue), spec.settings, scenario.laboratory.ridge)
    # Someone without rows gets the mean embedding, which ranks by popularity.
    users, table = np.vstack([users, users[rows.counts > 0].mean(axis=0)]), with_stranger(items)
    users[np.flatnonzero(rows.counts == 0)] = users[-1]

    def scorers(graph: Graph) -> dict[str, Scorer]:
        own = users[np.r_[positions(graph.users, everyone.users), -1]]
        return {"lightgcn": FixedFactors(own, ItemTable(None, table, graph.catalogued))}

    summary = summarise(spec.settings, rounds=len(losses), plan={}, spent=0, delta=spec.settings.delta)
    return summary | {"history": [{"round": step, "loss": loss} for step, loss in enumerate(losses, 1)]}, scorers


def _from_sums(shared: Arrays) -> Scorers:
    now = ItemParameters(shared)
    scale = _TIE_BREAK / max(float(now.count.max()), 1) if len(now.vectors) else 1
    counts, weights, places = (
        with_stranger(scale * now.count[:, None]),
        with_stranger(now.vectors),
        positions_on(now.listed),
    )

    def scorers(graph: Graph) -> dict[str, Scorer]:
        ones = np.ones((len(graph.users) + 1, 1), np.float32)
        found: dict[str, Scorer] = {"popularity": FixedFactors(ones, ItemTable(None, counts, graph.catalogued))}
        if len(now.vectors):
            rows = graph.rows.renumbered(places[graph.catalogued[graph.rows.item]])
            liked = with_stranger(rows.matrix(np.ones(len(rows), np.float32), len(now.vectors)).toarray())
            found["ease"] = FixedFactors(liked, ItemTable(None, weights, graph.catalogued, places))
        return found

    return scorers
