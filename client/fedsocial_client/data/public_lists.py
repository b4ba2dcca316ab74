"""Whether a site's tables, as a whole, go with what is public of a run: its catalogue, scale and feature names.

That depends on the users' data, and the server chooses the lists. So a deployed client may stop over it before it
dials, under `--check` or after the run, but never where the server could see.
"""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.data.client_data import ClientData
from fedsocial_common.data.ids import Ids, Names
from fedsocial_common.data.records import Interactions, ItemFeatures, Labels
from fedsocial_common.data.spelling import Comparison, IdList
from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec

log = logging.getLogger("fedsocial")

_ENOUGH_RATINGS = 20  # fewer may all be alike by chance
_LARGEST_USUAL_SCALE = 10


@dataclass(frozen=True)
class Findings:
    """`items` are the labels under classification. `share` is of the rows, whose item is in the catalogue."""

    items: Comparison | None
    features: Comparison | None
    share: float
    problem: str | None


@dataclass(frozen=True)
class Public:
    """None stands for what isn't known, or doesn't apply."""

    catalogue: IdList | None = None
    scale: tuple[float, float] | None = None
    feature_names: IdList | None = None

    @classmethod
    def given(cls, catalogue: Names | None, scale: tuple[float, float] | None, features: Names | None) -> "Public":
        ids = None if catalogue is None else IdList(catalogue, "the catalogue")
        return cls(ids, scale, None if features is None else IdList(features, "the list of features"))

    def difference_from(self, spec: RunSpec) -> str | None:
        """Between what the operator expects and the run. It doesn't depend on the data."""
        if self.scale not in (None, theirs := spec.settings.scale):
            scale = "no scale" if theirs is None else "the scale {:g} to {:g}".format(*theirs)
            return f"The server's run has {scale}, unlike this client's --scale. Agree on one."
        lists = (
            ("--catalogue", self.catalogue, spec.catalogue),
            ("--feature-names", self.feature_names, spec.feature_names),
        )
        for option, ours, names in lists:
            if ours and (odd := ours.names.symmetric_difference(names.tolist())):
                return (
                    f"The server's run and this client's {option} differ, as in {min(odd)[:60]!r}. Agree on one list."
                )
        return None

    def compare(self, client_data: ClientData) -> Findings:
        rows, items, features, share, problem = client_data.rows, None, None, 1.0, None
        if self.catalogue:
            ids, role = (rows.labels, "label") if isinstance(rows, Labels) else (rows.items, "item")
            items, problem = _compared(ids, "DATA", role, self.catalogue)
            share = float(items.listed[ids.codes].sum() / max(len(ids), 1))
        if self.feature_names and client_data.features is not None:
            features, naming = _compared(
                Ids.of(client_data.features.columns), "--features", "feature", self.feature_names
            )
            problem = problem or naming
        if self.scale and isinstance(rows, Interactions) and rows.ratings is not None:
            problem = problem or _sliver(rows.ratings, self.scale)
        return Findings(items, features, share, problem)


def check_against_public(
    client_data: ClientData,
    *,
    catalogue: Names | None = None,
    item_features: ItemFeatures | None = None,
    feature_names: Names | None = None,
    scale: tuple[float, float] | None = None,
) -> None:
    """For a simulation: say what share of the rows will count, and refuse tables that don't match."""
    publics = [Public.given(catalogue, scale, feature_names)]
    if item_features is not None:
        publics.append(Public(IdList(item_features.items, "the file of item features")))
    for public in publics:
        found = public.compare(client_data)
        if found.problem:
            raise InputError(found.problem)
        for stray in filter(None, (each and each.finding for each in (found.items, found.features))):
            log.warning("%s Ids are text, so they don't match.", stray)
        if public.catalogue:  # rounded down, so that only all is 100%
            log.info("%g%% of the rows of DATA match %s.", np.floor(1000 * found.share) / 10, public.catalogue.title)


def like_stars(ratings: NDArray[np.float64], scale: tuple[float, float]) -> NDArray[np.bool_]:
    """The ratings that look like stars on a scale of percent."""
    end = max(map(abs, scale))
    return np.asarray((np.abs(ratings) <= end / 10) & (end > _LARGEST_USUAL_SCALE))


def _compared(ids: Ids, name: str, role: str, listed: IdList) -> tuple[Comparison, str | None]:
    found, problem = listed.compare(ids, name, role), None
    if not found.by_chance:
        problem = found.finding
    elif len(ids) and listed.names and not found.listed.any():
        problem = (
            f"{name} shares no id with {listed.title}: it has {ids.names[0][:60]!r}, and {listed.title} has "
            f"{min(listed.names)[:60]!r}."
        )
    return found, problem and f"{problem} Ids are text, so write them the same way in both."


def _sliver(ratings: NDArray[np.float64], scale: tuple[float, float]) -> str | None:
    """Ratings on a smaller scale lie at the bottom of a larger one. Kind raters lie at its top, and get more room."""
    stars = like_stars(ratings, scale)
    if stars.sum() > 0.9 * len(ratings) + 1:
        low, high = ratings[stars].min(), ratings[stars].max()
    elif len(ratings) >= _ENOUGH_RATINGS:
        low, high = ratings.min(), ratings.max()
        if not 0 < (high - low) / (scale[1] - scale[0]) < (0.25 if high < (scale[0] + scale[1]) / 2 else 0.1):
            return None
    else:
        return None
    return (
        f"The ratings go from {low:g} to {high:g}, a sliver of the run's scale of {scale[0]:g} to {scale[1]:g}. "
        f"Convert them to that scale, or have the run use --scale {low:g} {high:g}."
    )
