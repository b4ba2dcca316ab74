"""The models' scores on test rows."""

import numpy as np
import scipy.sparse

from fedsocial_client.data.client_data import Observed
from fedsocial_client.inference.population import Population
from fedsocial_client.metrics import K, label_tally, ranking_tally, rating_tally, scores
from fedsocial_common.data.ids import Ids, as_names, positions
from fedsocial_common.data.records import Labels


def evaluate(population: Population, test: Observed) -> dict[str, float]:
    if isinstance(test, Labels):
        return _label_scores(population, test)
    if test.ratings is not None:
        return scores([rating_tally(population.predict(test.users, test.items), test.ratings)])
    # A ranking is scored for the users who had rows to learn from.
    trained = {user for model in population.models for user in model.users[np.diff(model.history.indptr) > 0]}
    test = test.take(np.array([user in trained for user in test.users.names], bool)[test.users.codes])
    users = np.arange(len(test.users.names))
    items, _ = population.top(Ids(test.users.names, users), K)
    found = positions(items.ravel(), test.items.names).reshape(items.shape)
    pairs = test.users.codes * len(test.items.names) + test.items.codes
    hits = (found >= 0) & np.isin(users[:, None] * len(test.items.names) + found, pairs)
    return scores([ranking_tally(hits, np.bincount(test.users.codes))])


def _label_scores(population: Population, test: Labels) -> dict[str, float]:
    """A test label that the run doesn't know counts as missed."""
    answers = population.label(Ids(test.users.names, np.arange(len(test.users.names))))
    predicted = Labels(Ids.of(answers["user"]), Ids.of(answers["label"]))
    labels = as_names(sorted({*predicted.labels.names, *test.labels.names}))
    shape = len(test.users.names), len(labels)
    marks = (
        scipy.sparse.csr_array((np.ones(len(rows.users)), (rows.users.codes, rows.labels.within(labels))), shape)
        for rows in (predicted, test)
    )
    return scores([label_tally(*marks)])
