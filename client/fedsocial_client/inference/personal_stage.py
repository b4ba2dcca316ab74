"""After the last round, a site fits its scorers, blends them, and measures that against going alone."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedsocial_client.contributions.base import Contributor
from fedsocial_client.contributions.classification import ClassificationContributor
from fedsocial_client.contributions.items import ItemContributor
from fedsocial_client.contributions.own_training import train_alone
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.data.rows import Flags, People
from fedsocial_client.inference.blender import blend, judge
from fedsocial_client.inference.exposure import with_exposure_cap
from fedsocial_client.inference.metrics import Tally, gain_interval
from fedsocial_client.inference.stored_models import Predictor, write_models
from fedsocial_client.inference.task_views import ItemView, LabelView, TaskView
from fedsocial_client.scorers.base import Scorer
from fedsocial_client.scorers.biases import sums_mislead
from fedsocial_client.scorers.context import Context, ItemContext, Trained
from fedsocial_client.scorers.registry import SCORERS
from fedsocial_common.store.storage import Arrays
from fedsocial_common.summary import Served, gain
from fedsocial_common.tasks.base import Task

log = logging.getLogger("fedsocial")


@dataclass(frozen=True)
class Measured:
    """A model, and how one made in the same way did on rows that it hadn't seen."""

    model: Predictor
    held_out: Tally


@dataclass(frozen=True)
class SiteFit:
    joined: Measured  # what the site serves, which may be the same as going alone
    alone: Measured
    served: Served

    def write(self, path: Path, client: str) -> None:
        write_models(path, {client: self.joined.model})

    def figures(self) -> dict[str, Any]:
        """The part of the client's summary that is about accuracy."""
        compared = comparison(self.joined.held_out, self.alone.held_out)
        return {"measured_on": "this client's held-out rows", **compared, **self.serving()}

    def serving(self) -> dict[str, Any]:
        return {"served": self.served, "weights": self.joined.model.weights}


def comparison(joined: Tally, alone: Tally) -> dict[str, Any]:
    ours, theirs = joined.scores(), alone.scores()
    gains = {"gain": gain(ours, theirs) if ours else None, "gain_interval": gain_interval(joined, alone)}
    return {"cases": joined.cases, "test": ours, "alone": theirs, **gains}


def fit_site(
    task: Task, client_data: ClientData, elsewhere: Collection[str], outcome: Outcome, *, sole: bool = False
) -> SiteFit:
    """`sole` says that the federation was this site alone, with exact sums, and so has trained its own network."""
    contributor = contributor_for(task.settings.task)(task, client_data, elsewhere)
    view = view_of(contributor, client_data, outcome)
    outside = int(np.sum(view.graph.catalogued < 0)) if isinstance(view, ItemView) else 0
    if outside:
        log.info("%d items aren't in the catalogue. They stay on this client, which can recommend them.", outside)
    return fit_view(view, contributor, sole=sole and not outside)


def view_of(contributor: Contributor[Any], client_data: ClientData, outcome: Outcome) -> TaskView:
    if isinstance(contributor, ClassificationContributor):
        return LabelView(contributor, client_data, outcome)
    assert isinstance(contributor, ItemContributor)
    return ItemView(contributor, client_data, outcome)


def fit_view(view: TaskView, contributor: Contributor[Any], *, sole: bool = False) -> SiteFit:
    if view.is_magnified:
        alone = fit_alone(view, contributor)
        return SiteFit(alone, alone, "spoilt")
    federated = federated_training(view, contributor)
    return _blended(view, federated, None) if sole else _blended(view, own_training(view, contributor), federated)


def fit_alone(view: TaskView, contributor: Contributor[Any]) -> Measured:
    return _blended(view, own_training(view, contributor), None).alone


def _blended(view: TaskView, own: Trained | None, federated: Trained | None) -> SiteFit:
    context, held = view.context(own, federated, final=not view.held_apart), view.held_out()
    rated = view.task.settings.task == "rating"
    misled = rated and federated and isinstance(context, ItemContext) and sums_mislead(context)
    scorers = _fitted((kind for kind in SCORERS[view.task.settings.task] if not (misled and kind.federated)), context)
    local = np.array([not scorer.federated for scorer in scorers])

    ours = [scorer for scorer in scorers if not scorer.federated]
    priors = [scorer.prior(context, 0) for scorer in ours]
    cases = held.cases(ours, np.array([each.mean for each in priors]))
    alone = joined = blend(cases, priors)
    alone_tally = joined_tally = held.tally(alone.fair_scores(cases))
    served: Served = "joined"
    if not local.all():
        alone, priors = alone.among(local), [scorer.prior(context, view.trust) for scorer in scorers]
        cases = held.cases(scorers, np.array([each.mean for each in priors]))
        joined = blend(cases, priors)
        verdict = judge(cases, priors, joined, alone)
        if verdict.joins:
            joined_tally = held.tally(joined.fair_scores(cases))
        else:
            joined, served = alone, "spoilt" if verdict.spoilt else "alone"
    elif federated is not None:
        served = "spoilt"

    names = [scorer.name for scorer in scorers]
    if view.held_apart:
        used: Flags = (joined.weights != 0) | (alone.weights != 0)
        kinds = [type(scorer) for scorer, kept in zip(scorers, used, strict=True) if kept]
        scorers = _fitted(kinds, view.context(own, federated, final=True))

    def model(weights: np.ndarray) -> Predictor:
        weight = dict(zip(names, weights.tolist(), strict=True))
        kept = {scorer.name: scorer for scorer in scorers if weight[scorer.name]}
        return with_exposure_cap(view.model(kept, {name: weight[name] for name in kept}))

    by_itself = Measured(model(alone.weights), alone_tally)
    return SiteFit(by_itself if joined is alone else Measured(model(joined.weights), joined_tally), by_itself, served)


def federated_training(view: TaskView, contributor: Contributor[Any]) -> Trained:
    return _trained(contributor, view.outcome.shared, view.people(final=False))


def own_training(view: TaskView, contributor: Contributor[Any]) -> Trained | None:
    if not view.trains_a_network:
        return None
    own = contributor.for_itself()
    return _trained(own, train_alone(own), view.people(final=False).local)


def _trained(contributor: Contributor[Any], shared: Arrays, people: People) -> Trained:
    return Trained(contributor, shared, contributor.social_weights(shared, people))


def _fitted(kinds: Iterable[type[Scorer]], context: Context) -> list[Scorer]:
    """Spoilt sums can overflow. A scorer that isn't finite is left out, so that nothing of the kind is ever served."""
    with np.errstate(all="ignore"):
        scorers = [scorer for kind in kinds if (scorer := kind.fit(context)) is not None]
    return [scorer for scorer in scorers if scorer.is_sane()]
