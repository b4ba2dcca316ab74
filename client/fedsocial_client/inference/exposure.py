"""Caps the number of a site's users to whom an item is recommended, where too few of them have it to bear that out.

If the site's K commonest items are each had by a share p of its users, an item that deserves n lists should be had by
about 2pn of them. A Poisson limit on how many do have it gives the largest n that is plausible. Both come from the
site's own rows, which no other party can touch. A site whose rows are too few to show a p caps nothing.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.special import gammaincinv

from fedsocial_client.data.rows import Floats
from fedsocial_client.inference.metrics import K
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_client.scorers.exposure_cap import ExposureCap
from fedsocial_common.data.ids import Positions

Model = TypeVar("Model")

_FREE_SHARE = 0.25  # of the users, in whose top K any item may be
_LISTED_SHARE = 0.5  # of the users, in whose top K a common item typically is
_CONFIDENCE = 0.8  # less caps more of the items that a small site lacks by chance, and more lets a promoted one further
_MOST_USERS, _PASSES = 400, 4  # users whose lists are looked at, and looks, since one item's fall lifts others
_LATEST_SHARES, _FEWEST_LATELY = np.array([0.25, 0.06, 0.015]), 2  # of the rows, and an item's rows among them
_ROUNDING = 1e-4


def with_exposure_cap(model: Model) -> Model:
    """For ranking. A penalty on a rating would make its prediction wrong."""
    if not isinstance(model, SiteModel) or model.limits is not None:
        return model
    if not any(scorer.federated for scorer in model.scorers.values()):
        return model
    everyone = np.flatnonzero(model.people.rows.counts)
    users = everyone[:: len(everyone) // _MOST_USERS + 1]
    public = np.r_[model.catalogued, np.arange(len(model.catalogue.names)), -1]  # of each model item
    allowed = np.where(public >= 0, len(users) * _plausible_shares(model, len(everyone)), np.inf)
    if allowed.min() >= len(users):
        return model
    items, penalties = _penalties(model, users, allowed)
    if not len(items):
        return model
    cap = ExposureCap(*ExposureCap.without_factors(model.people), public[items], penalties, model.catalogued)
    return replace(model, scorers=model.scorers | {cap.name: cap}, weights=model.weights | {cap.name: 1.0})


def without_exposure_cap(model: SiteModel) -> SiteModel:
    return replace(model, scorers={name: each for name, each in model.scorers.items() if name != ExposureCap.name})


def _plausible_shares(model: SiteModel, users: int) -> Floats:
    """[model items]: in how many of the users' lists each may be. The latest rows bear out a new item."""
    rows, items = model.people.rows, max(model.unknown_item + 1, K)
    shares = _borne_out(np.bincount(rows.item, minlength=items), users)
    if rows.time is not None and len(rows):
        for since in np.quantile(rows.time, 1 - _LATEST_SHARES):
            holders = np.bincount(rows.item[rows.time > since], minlength=items)
            shares = np.maximum(shares, _borne_out(holders, users) * (holders >= _FEWEST_LATELY))
    return shares[: model.unknown_item + 1]


def _borne_out(holders: Positions, users: int) -> Floats:
    # A row counts toward p only if its item is among the commonest without that row, or luck would inflate p.
    common = holders[holders - 1 > np.partition(holders, -K)[-K]].sum() / K
    if not common:
        return np.ones(len(holders))
    most_holders = gammaincinv(np.arange(users + 1) + 1, _CONFIDENCE)[holders]
    return np.asarray(np.maximum(_FREE_SHARE, _LISTED_SHARE * most_holders / common))


def _penalties(model: SiteModel, users: Positions, allowed: Floats) -> tuple[Positions, Floats]:
    """The items that are in too many lists, and how far each must fall for the other items to push it out of those."""
    suspect = np.zeros(len(allowed), bool)
    for _ in range(_PASSES):
        best = model.best(users, K, ~suspect)
        full = np.isfinite(best.scores[:, -1])  # where the items run out, a list holds one whatever its score
        over = np.bincount(best.items[full].ravel(), minlength=len(allowed)) > allowed
        if not over.any():
            break
        suspect |= over
    items, users = np.flatnonzero(suspect & (allowed < full.sum())), users[full]
    if not len(items):
        return items, np.zeros(0)
    scores = model.score(np.tile(users, len(items)), np.repeat(items, len(users))).reshape(len(items), -1)
    falling = -np.sort(best.scores[full, -1] - scores, axis=1)
    penalties = falling[np.arange(len(items)), allowed[items].astype(np.int64)] + _ROUNDING
    return items[penalties > 0], penalties[penalties > 0]
