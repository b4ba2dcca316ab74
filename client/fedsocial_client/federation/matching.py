"""How each user's own rows match what is public of a run: its catalogue, scale and feature names.

The server chooses those, so a site that stayed away over a mismatch would answer the server's question, such as whether
anyone has some item. Instead each user whose own rows don't match is held back, and keeps their budget.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.public_lists import Public, like_stars
from fedsocial_client.data.rows import Flags
from fedsocial_common.data.ids import Names, Positions, as_names
from fedsocial_common.data.records import Features, Interactions, Labels
from fedsocial_common.data.spelling import Comparison
from fedsocial_common.run_spec import RunSpec

_MATCHES_FOR_A_MISS = 4  # with fewer for each one that is spelt or scaled otherwise, the misses aren't strays


@lru_cache(1)  # the clients of a simulation share it
def public_of(spec: RunSpec) -> Public:
    scale = spec.settings.scale if spec.settings.task == "rating" else None
    public = Public.given(spec.catalogue, scale, spec.feature_names)
    for names in filter(None, (public.catalogue, public.feature_names)):
        names.prepare()
    return public


@dataclass(frozen=True)
class Match:
    """`rows` and `held_back` are for each of the `users`, and follow from that user's own rows alone.

    `share` and `problem` are of the whole site, and only for its operator.
    """

    users: Names
    rows: Positions  # those that count
    held_back: Flags
    share: float
    problem: str | None


def match(client_data: ClientData, public: Public) -> Match:
    rows, (users, owner), found = client_data.rows, _users_and_owners(client_data), public.compare(client_data)
    ids = rows.labels if isinstance(rows, Labels) else rows.items

    def each_users(chosen: Flags) -> Positions:
        return np.bincount(owner[chosen & (owner >= 0)], minlength=len(users))

    counts, odd, held_back = np.ones(len(ids), bool), np.zeros(len(ids), bool), np.zeros(len(users), bool)
    if items := found.items:
        # An item may be the site's own. A label can't be.
        counts, odd = items.listed[ids.codes], (~items.listed if isinstance(rows, Labels) else items.respelt)[ids.codes]
    if public.scale and isinstance(rows, Interactions) and rows.ratings is not None:
        off = (rows.ratings < public.scale[0]) | (rows.ratings > public.scale[1])
        counts, odd = counts & ~off, odd | off
        if (stars := like_stars(rows.ratings, public.scale)).any():
            held_back = (each_users(stars) > 0) & (each_users(~stars) == 0)
    counted = each_users(counts)
    held_back |= each_users(odd) * _MATCHES_FOR_A_MISS > counted
    if client_data.features is not None:
        counted = np.maximum(counted, 1)  # a user's features count, with or without a label
        if found.features:
            held_back |= _misnamed(client_data.features, found.features)
    problem = found.problem and f"{found.problem} If DATA is right as it is, give --as-is."
    return Match(users, counted, held_back, float(counts.mean()) if len(counts) else 0.0, problem)


def _users_and_owners(client_data: ClientData) -> tuple[Names, Positions]:
    """The site's users, and each row's position among them. Unlike `ClientData.users`, this sorts no million ids."""
    owners = client_data.rows.users
    if client_data.features is not None:
        return client_data.features.users, owners.within(client_data.features.users)
    others = {*client_data.links.users.names.tolist(), *client_data.residents}
    without_rows = others.difference(owners.names.tolist()) if others else others
    return np.concatenate([owners.names, as_names(sorted(without_rows))]), owners.codes


def _misnamed(features: Features, names: Comparison) -> Flags:
    misses, matches = (np.count_nonzero(features.values[:, each], axis=1) for each in (names.respelt, names.listed))
    return np.asarray((misses * _MATCHES_FOR_A_MISS > matches) | (not names.listed.any()))
