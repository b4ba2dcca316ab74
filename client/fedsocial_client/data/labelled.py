"""A client's users with their features and labels, in the order of the run's lists."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.data.client_data import ClientData, Observed
from fedsocial_client.data.graph import held_out
from fedsocial_common.data.ids import Names, Positions, keys, positions
from fedsocial_common.data.records import Features, Labels
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.tasks.features import Flags, Values

log = logging.getLogger("fedsocial")


@dataclass(frozen=True)
class LabelledUsers:
    """Models are weighed on the users `held`, having seen only the labels of those in `fit`."""

    features: Values  # [users, features]
    labels: Flags  # [users, labels]
    fit: Positions
    held: Positions
    known: Positions  # those whose label is in DATA

    @classmethod
    def of(cls, client_data: ClientData, spec: RunSpec) -> "LabelledUsers":
        assert client_data.features is not None
        users = client_data.features.users
        labels = _marked(client_data.rows, users, spec)
        known = np.flatnonzero(labels.any(axis=1))
        if client_data.valid is None:
            drawn = held_out(keys(users[known]))
            fit, held = known[~drawn], known[drawn]
        else:
            valid = _marked(client_data.valid, users, spec)
            fit, held = known, np.setdiff1d(np.flatnonzero(valid.any(axis=1)), known)
            labels[held] = valid[held]
        if not spec.settings.multi_label and (several := np.sum(labels.sum(axis=1) > 1)):
            log.warning("%d users have several labels, but this run predicts one. It needs --multi-label.", several)
        return cls(_ordered(client_data.features, spec.feature_names), labels, fit, held, known)


def _marked(rows: Observed, users: Names, spec: RunSpec) -> NDArray[np.bool_]:
    """A deployed client learns the labels on joining. If it left over an odd one, the server would learn of it."""
    assert isinstance(rows, Labels)
    user, label = rows.users.within(users), rows.labels.within(spec.catalogue)
    if (label < 0).any():
        log.warning(
            "%d rows have a label, such as %r, that isn't in the run's list, and are left out. "
            "`fedsocial client --check` names the file and line.",
            *(np.sum(label < 0), rows.labels.texts()[label < 0][0]),
        )
    marked, kept = np.zeros((len(users), len(spec.catalogue)), bool), (user >= 0) & (label >= 0)
    marked[user[kept], label[kept]] = True
    return marked


def _ordered(features: Features, names: Names) -> Values:
    if np.array_equal(features.columns, names):
        return features.values
    column = positions(names, features.columns)
    if (column < 0).any():
        lacking = names[column < 0]
        log.warning("--features lacks %d of the run's features, such as %r. They count as 0.", len(lacking), lacking[0])
    if len(unused := features.columns[positions(features.columns, names) < 0]):
        log.warning("%d columns of --features, such as %r, aren't among the run's features.", len(unused), unused[0])
    return np.where(column >= 0, features.values[:, column], np.float32(0))
