"""Folds rows and links that came after the fit into a site's model. The items' side stays as it was fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedsocial_client.data.rows import Friendships, Rows
from fedsocial_client.inference.site_model import History, SiteModel
from fedsocial_common.data.ids import Positions, as_names


class FreshRow(NamedTuple):
    value: float  # a rating or a strength. NaN is a like, which keeps any larger strength that the row had
    time: float


@dataclass(frozen=True)
class FreshUser:
    name: str
    position: int  # in the model, or -1
    rows: Mapping[str, FreshRow]  # by item
    links: Mapping[int, bool]  # by the friend's number in the model: whether the link stands or is withdrawn


def with_fresh_users(model: SiteModel, fresh: Sequence[FreshUser]) -> SiteModel:
    """A small model whose first users are these. Their friends follow, with the rows that `model` has for them."""
    known = np.array([each.position for each in fresh], np.int64)
    links = _friendships(model, known, fresh)
    named, friend = np.unique(links.friend, return_inverse=True)
    local, away = named[named < len(model.users)], named[named >= len(model.users)] - len(model.users)
    history = _with_rows(model, model.history.of_users(np.concatenate([known, local])), fresh)
    users = np.concatenate([as_names(each.name for each in fresh), model.users[local]])
    return model.refolded(users, known, history, Friendships(links.user, len(fresh) + friend), away)


def _friendships(model: SiteModel, known: Positions, fresh: Sequence[FreshUser]) -> Friendships:
    links, stride = model.friendships.of_users(known), len(model.users) + len(model.remote.names) + 1
    changed = {
        user * stride + friend: stands for user, each in enumerate(fresh) for friend, stands in each.links.items()
    }
    if not changed:
        return links
    pairs, stands = np.array(list(changed)), np.array(list(changed.values()))
    pairs = np.union1d(np.setdiff1d(links.user * stride + links.friend, pairs), pairs[stands])
    return Friendships(*np.divmod(pairs, stride))


def _with_rows(model: SiteModel, history: History, fresh: Sequence[FreshUser]) -> History:
    """A fresh row replaces the user's earlier one for that item. Items that the model doesn't know are left out."""
    old, stride = history.rows, model.unknown_item + 1
    item = model.locate(as_names(name for each in fresh for name in each.rows))
    user = np.repeat(np.arange(len(fresh)), [len(each.rows) for each in fresh])
    value, time = np.array([row for each in fresh for row in each.rows.values()], np.float64).reshape(-1, 2).T
    pairs, earlier = user * stride + item, old.user * stride + old.item

    _, again, replaced = np.intersect1d(pairs, earlier, return_indices=True)
    like = np.ones(len(pairs))
    like[again] = np.maximum(old.value[replaced], 1)
    kept = np.concatenate([np.ones(len(old), bool), item < model.unknown_item])
    kept[replaced] = False
    pairs = np.concatenate([earlier, pairs])
    order = np.flatnonzero(kept)[np.argsort(pairs[kept], kind="stable")]

    values = np.concatenate([old.value, np.where(np.isnan(value), like, value)])[order]
    times = None if old.time is None else np.concatenate([old.time, time])[order]
    valid = np.concatenate([history.valid, np.zeros(len(item), bool)])[order]
    return History(Rows(old.users, *np.divmod(pairs[order], stride), values, times), valid, np.zeros(len(order), bool))
