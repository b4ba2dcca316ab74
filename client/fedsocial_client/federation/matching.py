"""How a client's tables match what is public of a run: its catalogue, scale and feature names.

The server chooses those, so a site that stayed away over a mismatch would answer the server's question, such as whether
anyone has some item. Instead each user whose own rows don't match is held back, and keeps their budget.
"""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.data.client_data import ClientData
from fedsocial_common.data.ids import Names, Positions, as_names
from fedsocial_common.data.records import Features, Interactions, Labels
from fedsocial_common.run_spec import RunSpec

Flags = NDArray[np.bool_]

_NUMBER = re.compile(r"\+?\d{1,40}(\.\d{0,40})?(e[+-]?\d{1,2})?", re.ASCII)
_MATCHES_FOR_A_MISS = 4  # with fewer for each one that is spelt or scaled otherwise, the misses aren't strays
_SLIVER, _ENOUGH_RATINGS = 0.2, 50  # so many ratings in no more than this much of the scale are on another one
_LARGEST_USUAL_SCALE = 10
_AS_IS = "If DATA is right as it is, give --as-is."


@dataclass(frozen=True, eq=False)
class PublicList:
    what: str
    names: frozenset[str]

    @cached_property
    def _by_plain_spelling(self) -> dict[str, str]:
        return {_plain(name): name for name in self.names}

    def look_up(self, ids: Names) -> tuple[Flags, Flags]:
        """Which ids are on the list, and which others would be if they were spelt otherwise."""
        plain, texts = self._by_plain_spelling, ids.tolist()
        listed = np.array([text in self.names for text in texts], bool)
        return listed, np.array([text not in self.names and _plain(text) in plain for text in texts], bool)

    def problem(self, ids: Names, listed: Flags, respelt: Flags, weights: Positions) -> str | None:
        """`weights` is how often each id stands in the data."""
        matches, misses = int(weights[listed].sum()), int(weights[respelt].sum())
        if misses * _MATCHES_FOR_A_MISS > matches:
            example = ids[respelt][weights[respelt].argmax()]
            return (
                f"This site spells the {self.what} otherwise than the run: it has {example!r} where the run has "
                f"{self._by_plain_spelling[_plain(example)]!r}. {matches / weights.sum():.0%} match, and "
                f"{(matches + misses) / weights.sum():.0%} would. Ids are text, so write them the same way. {_AS_IS}"
            )
        if not matches and len(ids) and self.names:
            return (
                f"This site and the run share none of their {self.what}: it has {ids[0]!r}, and the run has "
                f"{min(self.names)!r}. Ids are text, so write them the same way. {_AS_IS}"
            )
        return None


@dataclass(frozen=True)
class Public:
    """None stands for what isn't known, or doesn't apply."""

    catalogue: PublicList | None = None
    scale: tuple[float, float] | None = None
    feature_names: PublicList | None = None

    @classmethod
    def given(cls, catalogue: Names | None, scale: tuple[float, float] | None, features: Names | None) -> "Public":
        ids = None if catalogue is None else PublicList("ids of the catalogue", frozenset(catalogue.tolist()))
        return cls(ids, scale, None if features is None else PublicList("feature names", frozenset(features.tolist())))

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


@lru_cache(1)  # the clients of a simulation share it
def public_of(spec: RunSpec) -> Public:
    scale = spec.settings.scale if spec.settings.task == "rating" else None
    return Public.given(spec.catalogue, scale, spec.feature_names)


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
    rows, (users, owner) = client_data.rows, _users_and_owners(client_data)
    ids = rows.labels if isinstance(rows, Labels) else rows.items

    def each_users(chosen: Flags) -> Positions:
        return np.bincount(owner[chosen & (owner >= 0)], minlength=len(users))

    counts, odd, problem = np.ones(len(ids), bool), np.zeros(len(ids), bool), None
    if public.catalogue:
        listed, respelt = public.catalogue.look_up(ids.names)
        problem = public.catalogue.problem(ids.names, listed, respelt, np.bincount(ids.codes, minlength=len(listed)))
        # An item may be the site's own. A label can't be.
        counts, odd = listed[ids.codes], (~listed if isinstance(rows, Labels) else respelt)[ids.codes]
    held_back = np.zeros(len(users), bool)
    if public.scale and isinstance(rows, Interactions) and rows.ratings is not None:
        off, tiny = (
            (rows.ratings < public.scale[0]) | (rows.ratings > public.scale[1]),
            _tiny(rows.ratings, public.scale),
        )
        counts, odd, problem = counts & ~off, odd | off, problem or _sliver(rows.ratings, tiny, public.scale)
        if tiny.any():
            held_back = (each_users(tiny) > 0) & (each_users(~tiny) == 0)
    counted = each_users(counts)
    held_back |= each_users(odd) * _MATCHES_FOR_A_MISS > counted
    if client_data.features is not None:
        counted = np.maximum(counted, 1)  # a user's features count, with or without a label
        if public.feature_names:
            misnamed, naming = _misnamed(client_data.features, public.feature_names)
            held_back, problem = held_back | misnamed, problem or naming
    return Match(users, counted, held_back, float(counts.mean()) if len(counts) else 0.0, problem)


def _users_and_owners(client_data: ClientData) -> tuple[Names, Positions]:
    """The site's users, and each row's position among them. Unlike `ClientData.users`, this sorts no million ids."""
    owners = client_data.rows.users
    if client_data.features is not None:
        return client_data.features.users, owners.within(client_data.features.users)
    others = {*client_data.links.users.names.tolist(), *client_data.residents}
    without_rows = others.difference(owners.names.tolist()) if others else others
    return np.concatenate([owners.names, as_names(sorted(without_rows))]), owners.codes


def _misnamed(features: Features, names: PublicList) -> tuple[Flags, str | None]:
    listed, respelt = names.look_up(features.columns)
    misses, matches = (np.count_nonzero(features.values[:, columns], axis=1) for columns in (respelt, listed))
    problem = names.problem(features.columns, listed, respelt, np.ones(len(listed), np.int64))
    return (misses * _MATCHES_FOR_A_MISS > matches) | (not listed.any()), problem


def _tiny(ratings: NDArray[np.float64], scale: tuple[float, float]) -> Flags:
    """The ratings that look like stars on a scale of percent."""
    end = max(map(abs, scale))
    return np.asarray((np.abs(ratings) <= end / 10) & (end > _LARGEST_USUAL_SCALE))


def _sliver(ratings: NDArray[np.float64], tiny: Flags, scale: tuple[float, float]) -> str | None:
    narrow = len(ratings) >= _ENOUGH_RATINGS and np.ptp(ratings) <= _SLIVER * (scale[1] - scale[0])
    if not (narrow or np.count_nonzero(tiny) > 0.9 * len(ratings) + 1):
        return None
    low, high = np.quantile(ratings, [0.05, 0.95], method="nearest")
    return (
        f"This site's ratings go from about {low:g} to {high:g}, a sliver of the run's scale of {scale[0]:g} to "
        f"{scale[1]:g}. Put them on that scale. {_AS_IS}"
    )


def _plain(text: str) -> str:
    """The same for 7, 007, 7.0 and 7e0, for any case, and for the ways to encode an accent."""
    folded = unicodedata.normalize("NFKC", text).casefold().strip(" '\"")
    if folded.isdigit():
        return folded.lstrip("0") or "0"
    return f"{Decimal(folded).normalize():f}" if _NUMBER.fullmatch(folded) else folded
