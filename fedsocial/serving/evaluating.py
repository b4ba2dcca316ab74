"""A finished run's metrics on later rows, beside going alone and beside popularity."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedsocial import inputs
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.simulation.evaluation import by_site, evaluate
from fedsocial_client.data.client_data import ClientData, Observed, read_rows, unseen
from fedsocial_client.inference.classifier import Classifier
from fedsocial_client.inference.metrics import K, Tally
from fedsocial_client.inference.personal_stage import comparison
from fedsocial_client.inference.refitting import alone_of, tables_of
from fedsocial_client.inference.stored_models import Predictor
from fedsocial_client.scorers.base import constant_users
from fedsocial_client.scorers.fixed import FixedFactors
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_common.data import tables
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import RowOptions

_DAMPING = 5  # ratings at the site's mean that are added to each item's


def evaluate_run(run: FinishedRun, source: tables.Source, given: inputs.Given, k: int = K) -> dict[str, Any]:
    """The task's metrics, then `alone` and `popularity` with theirs. Rows that the model has are left out."""
    if k < 1:
        raise InputError(f"-k {k}: ask for at least one item.")
    settings, columns, options = run.spec.settings, inputs.columns_of(given), RowOptions.pick(given)
    test: Observed
    if run.population.classifiers:
        test = tables.read_labels(source, columns=columns, options=options)
        tables.require_shared_ids(source, "user", test.users.names, run.population.users(), "the run")
    else:
        test = read_rows(
            source,
            task=settings.task,
            features=None,
            columns=columns,
            scale=settings.scale,
            labels=None,
            options=options,
        )
        had = Interactions.joined(
            [each.table_of(valid=valid) for each in run.population.models for valid in (False, True)]
        )
        test = unseen(source, test, had, "the run")
        tables.require_shared_ids(source, "user", test.users.names, run.population.users(), "the run")
    figures = figures_on(run, test, k)
    if not figures["cases"]:
        raise InputError(f"{tables.name_of(source)} has no like of a user whom the run has rows of. Give other rows.")
    return dict(figures.pop("test")) | ({"k": k} if settings.task == "ranking" else {}) | figures


def figures_on(run: FinishedRun, test: Observed, k: int = K, client_data: ClientData | None = None) -> dict[str, Any]:
    """As a summary has them. A classifier keeps no labels, so going alone needs its `client_data`."""
    tallies: dict[str, list[Tally]] = {"test": [], "alone": [], "popularity": []}
    k = min(k, 2**20)
    for (name, model), rows in zip(
        run.models.items(), by_site(test, [each.users for each in run.models.values()]), strict=True
    ):
        if not len(rows.users):
            continue
        tallies["test"].append(evaluate(model, rows, k))
        tallies["popularity"].append(evaluate(_popularity(model), rows, k))
        if run.has_personal_stage and (client_data or not isinstance(model, Classifier)):
            own = client_data or tables_of(model)
            elsewhere = set(own.links.clients.names) - {name, ""}
            tallies["alone"].append(evaluate(alone_of(run.task, own, elsewhere, run.outcomes[name]), rows, k))
    joined, alone, popular = map(Tally.joined, tallies.values())
    figures = (
        comparison(joined, alone) if alone.cases else {"cases": joined.cases, "test": joined.scores(), "alone": None}
    )
    return figures | {"popularity": popular.scores()}


def _popularity(model: Predictor) -> Predictor:
    """The same answer for everyone: the site's most held items, each item's damped mean, or the usual label."""
    if isinstance(model, Classifier):
        return replace(model, chosen=np.broadcast_to(model.chosen[-1], model.chosen.shape))
    rows, usual = model.people.rows, 0.0
    scores = np.bincount(rows.item, minlength=len(model.items)).astype(np.float64)
    if model.limits is not None:
        usual = float(np.mean(rows.value if len(rows) else model.limits))
        scores = usual + np.bincount(rows.item, rows.value - usual, len(scores)) / (scores + _DAMPING)
    scorer = FixedFactors(constant_users(model.people), ItemTable.of_own(scores[:, None], usual))
    return replace(model, scorers={scorer.name: scorer}, weights={scorer.name: 1.0})
