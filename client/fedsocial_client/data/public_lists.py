"""Whether a client's tables go with what is public about a run."""

import logging

import numpy as np

from fedsocial_client.data.client_data import ClientData
from fedsocial_common.data import tables
from fedsocial_common.data.ids import Ids, Names
from fedsocial_common.data.records import Interactions, ItemFeatures, Labels
from fedsocial_common.data.spelling import require_same_spelling
from fedsocial_common.errors import InputError

log = logging.getLogger("fedsocial")

_ENOUGH_RATINGS = 20  # fewer may all be alike by chance


def check_against_public(
    client_data: ClientData,
    *,
    catalogue: Names | None = None,
    item_features: ItemFeatures | None = None,
    feature_names: Names | None = None,
    scale: tuple[float, float] | None = None,
) -> None:
    """Say what share of the rows will count, and refuse tables that are spelt or scaled otherwise than the run.

    Whether this raises depends on the users' data. So a deployed client may call it before it dials, or under
    `--check`, but never where a server that chose the lists could see the outcome.
    """
    rows = client_data.rows
    ids, role = (rows.labels, "label") if isinstance(rows, Labels) else (rows.items, "item")
    if catalogue is not None:
        _compare(ids, "DATA", role, catalogue, "the catalogue")
    if item_features is not None:
        _compare(ids, "DATA", role, item_features.items, "the file of item features")
    if feature_names is not None and len(feature_names) and client_data.features is not None:
        _compare(Ids.of(client_data.features.columns), "--features", "feature", feature_names, "the list of features")
    if scale is not None and isinstance(rows, Interactions) and rows.ratings is not None:
        _require_most_of_the_scale(rows.ratings, scale)


def _compare(ids: Ids, name: str, role: str, listed: Names, list_name: str) -> None:
    require_same_spelling(ids, name, listed, list_name, role)
    tables.require_shared_ids(list_name.capitalize(), "id", listed, ids.names)
    inside, unit = int((ids.within(listed) >= 0).sum()), "columns" if role == "feature" else "rows"
    share = np.floor(1000 * inside / len(ids)) / 10  # so that only all is 100%
    log.info("%g%% of the %s of %s match %s.", share, unit, name, list_name)


def _require_most_of_the_scale(ratings: np.ndarray, scale: tuple[float, float]) -> None:
    """Ratings on a smaller scale lie at the bottom of a larger one. Kind raters lie at its top, and get more room."""
    if len(ratings) < _ENOUGH_RATINGS or (low := ratings.min()) == (high := ratings.max()):
        return
    share = (high - low) / (scale[1] - scale[0])
    if share < (0.25 if high < (scale[0] + scale[1]) / 2 else 0.1):
        raise InputError(
            f"The ratings go from {low:g} to {high:g}, which is only {share:.0%} of the scale of {scale[0]:g} to "
            f"{scale[1]:g}. Convert them to that scale, or run with --scale {low:g} {high:g}."
        )
