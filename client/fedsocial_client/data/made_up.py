"""Made-up users, on whom a client can try a run's model without touching its real ones."""

from collections.abc import Sequence

import numpy as np

from fedsocial_client.data.client_data import ClientData
from fedsocial_common.data.ids import Ids, Names, as_names
from fedsocial_common.data.records import Features, Interactions, Labels
from fedsocial_common.run_spec import RunSpec


def made_up_data(spec: RunSpec, rows_each: Sequence[int], items: Names | None = None, seed: int = 0) -> ClientData:
    """A user for each of `rows_each`, with up to that many of the `items` (by default, the catalogue's).

    For classification each has one label and every feature. The result follows from the arguments alone.
    """
    random, names = np.random.default_rng(seed), spec.catalogue if items is None else items
    users = as_names(f"{number:09}" for number in range(len(rows_each)))
    if spec.settings.task == "classification":
        values = random.standard_normal((len(users), len(spec.feature_names))).astype(np.float32)
        labels = Labels(Ids(users, np.arange(len(users))), Ids.of(random.choice(names, len(users))))
        return ClientData(labels, features=Features(users, spec.feature_names, values))
    counts = np.minimum(rows_each, len(names))
    user = np.repeat(np.arange(len(users)), counts)
    # Consecutive items from a random start are distinct within a user.
    item = (random.integers(len(names), size=len(users))[user] + np.arange(len(user))) % len(names)
    order = np.lexsort((item, user))
    ratings = random.uniform(*spec.settings.scale, len(user)) if spec.settings.scale else None
    times, strengths = random.uniform(0, 1e9, len(user)), random.lognormal(size=len(user))
    return ClientData(Interactions(Ids(users, user), Ids(names, item), ratings, times, strengths).take(order))
