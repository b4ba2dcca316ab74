"""A simulation's test rows, and its models' scores on them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse

from fedsocial.answering.population import Population
from fedsocial.inputs import Given
from fedsocial_client.holdings import Holdings, Observed, read_rows, require_comparable
from fedsocial_client.metrics import K, label_tally, ranking_tally, rating_tally, scores
from fedsocial_common import tables
from fedsocial_common.errors import InputError
from fedsocial_common.ids import Ids, as_names, keys, lottery, positions
from fedsocial_common.records import Interactions, Labels
from fedsocial_common.settings import DataFiles, Training

_SALT = 2**42


def read_test(test: tables.Source | float | None, whole: Holdings, given: Given) -> tuple[Holdings, Observed | None]:
    """`test` is a table, or the share of DATA to set aside. Returns what is left for training, and the test rows."""
    settings = Training.pick(given)
    if test is None:
        return whole, None
    if (share := _share(test)) is None:
        assert not isinstance(test, float)
        columns = DataFiles.pick({"columns": given.get("columns")}).columns
        checks = read_rows(
            test, task=settings.task, features=whole.features, columns=columns, scale=settings.scale, labels=None
        )
        require_comparable(test, checks, whole.rows)
        return whole, checks
    rows = whole.rows
    key = keys(rows.users.names)[rows.users.codes]
    if isinstance(rows, Interactions):
        key = key * np.uint64(3) + keys(rows.items.names)[rows.items.codes]
    drawn = lottery(key, _SALT + (settings.seed or 0)) < share
    if drawn.all() or not drawn.any():
        raise InputError(f"--test {test} leaves no rows on one side. Give a share between 0 and 1, or a file.")
    return replace(whole, rows=rows.take(~drawn)), rows.take(drawn)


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


def _share(test: tables.Source | float) -> float | None:
    if not isinstance(test, str | float) or Path(str(test)).is_file():
        return None
    try:
        return float(test)
    except ValueError:
        return None
