"""A site's scores on test rows."""

from dataclasses import replace

import numpy as np

from fedsocial_client.data.client_data import Observed
from fedsocial_client.inference.classifier import Classifier
from fedsocial_client.inference.metrics import Cohort, K, Tally, label_tally, ranking_tally, rating_tally
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_client.inference.stored_models import Predictor
from fedsocial_common.data.ids import Names, as_names, positions
from fedsocial_common.data.records import Interactions, Labels


def evaluate(model: Predictor, test: Observed, k: int = K) -> Tally:
    if isinstance(test, Labels):
        assert isinstance(model, Classifier)
        return _with_cohort(_label_tally(model, test), model, test.users.names)
    assert isinstance(model, SiteModel)
    user, item = test.users.within(model.users), model.locate(test.items.names)[test.items.codes]
    if model.limits is None:
        return _ranking_tally(model, test, k)
    assert test.ratings is not None
    tally = rating_tally(test.users.codes, model.limited(model.score(user, item)), test.ratings)
    return _with_cohort(tally, model, test.users.names)


def by_site(test: Observed, residents: list[Names]) -> list[Observed]:
    """Each site's test rows. The first site answers for users who live nowhere."""
    homes = {user: number for number, users in enumerate(residents) for user in users.tolist()}
    home = np.array([homes.get(user, 0) for user in test.users.names.tolist()], np.int64)[test.users.codes]
    order = np.argsort(home, kind="stable")
    return [test.take(rows) for rows in np.split(order, np.searchsorted(home[order], np.arange(1, len(residents))))]


def _ranking_tally(model: SiteModel, test: Interactions, k: int) -> Tally:
    """For the users who had rows to learn from, on the test rows that are likes."""
    trained = np.append(model.people.rows.counts, 0)[test.users.within(model.users)] > 0
    test = test.take(trained if test.strengths is None else trained & (test.strengths > 0))
    best, stride = model.best(positions(test.users.names, model.users), k), model.unknown_item + 1
    wanted, found = (
        test.users.codes * stride + model.locate(test.items.names)[test.items.codes],
        np.isfinite(best.scores),
    )
    hits = found & np.isin(np.arange(len(best.items))[:, None] * stride + best.items, wanted)
    shown = model.names_of(np.unique(best.items[found]))
    tally = ranking_tally(hits, np.bincount(test.users.codes), shown, len(model.catalogue.names), k)
    lists = np.full((len(hits), k), None)
    lists[:, : found.shape[1]][found] = model.names_of(best.items[found])
    return _with_cohort(tally, model, test.users.names, lists)


def _with_cohort(tally: Tally, model: Predictor, users: Names, lists: Names | None = None) -> Tally:
    """A classifier's users have no rows, and so all the same activity."""
    counts = model.people.rows.counts if isinstance(model, SiteModel) else np.zeros(len(model.users), np.int64)
    activity = np.append(counts, 0)[positions(users, model.users)]
    return replace(tally, cohort=Cohort(users, activity, np.empty((len(users), 0), object) if lists is None else lists))


def _label_tally(model: Classifier, test: Labels) -> Tally:
    """A test label that the run doesn't know counts as missed."""
    labels = as_names(dict.fromkeys([*model.labels, *test.labels.names]))
    predicted, true = np.zeros((2, len(test.users.names), len(labels)), bool)
    predicted[:, : len(model.labels)] = model.chosen[positions(test.users.names, model.users)]
    true[test.users.codes, test.labels.within(labels)] = True
    return label_tally(predicted, true)
