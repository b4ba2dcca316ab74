"""Which of a user's items and friends a score rests on."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedsocial_client.data.rows import Floats
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_client.scorers.base import CORRECTIONS, POPULAR, USUAL
from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.phrases import counted

Kind = Literal["item", "friend", "base"]
MOST_PARTS = 500


@dataclass(frozen=True)
class Reason:
    """`attention` is None for what no network attends to, such as an item that has no vector."""

    kind: Kind
    name: str
    attention: float | None
    share: float


@dataclass(frozen=True)
class Explanation:
    """The parts' shares add up to the score. The largest come first."""

    user: str
    item: str
    score: float
    parts: list[Reason]
    known_user: bool = True
    known_item: bool = True
    only_popular: bool = False  # nothing supports a taste of this user's own


def explain(model: SiteModel, user: str, position: int, item: str, most: int | None = MOST_PARTS) -> Explanation:
    """`position` is the user's in the model, or -1 for a user unheard of.

    Past the `most` items with the largest shares, the others are one part. So are the friends.
    """
    people, asked, located = model.people, np.array([position]), model.locate(as_names([item]))
    had, named = people.rows.of_users(asked).item, people.friendships.of_users(asked).friend
    shares, attention = (
        [np.zeros(len(had)), np.zeros(len(named))],
        [np.full(len(had), np.nan), np.full(len(named), np.nan)],
    )
    bases: dict[str, float] = defaultdict(float, {USUAL if model.limits else POPULAR: 0.0})
    # Where several networks attend to a neighbour, the attention shown is that of the one with the most weight.
    for scorer, weight in sorted(model.weighed, key=lambda each: each[1]):
        if position < 0:
            bases[scorer.base_name] += weight * float(scorer.score(people, asked, located)[0])
            continue
        found = scorer.explain(people, position, int(located[0]))
        bases[scorer.base_name] += weight * found.base
        for side, (own, attended) in enumerate(
            [(found.items, found.item_attention), (found.friends, found.friend_attention)]
        ):
            shares[side] += 0 if own is None else weight * own
            if attended is not None and not np.isnan(attended).all():
                attention[side] = attended

    here = named < len(model.users)
    friends = np.empty(len(named), object)
    friends[here], friends[~here] = model.users[named[here]], model.remote.names[named[~here] - len(model.users)]
    parts = [
        *_reasons("item", model.names_of(had), attention[0], shares[0], most),
        *_reasons("friend", friends, attention[1], shares[1], most),
    ]
    bases.pop(CORRECTIONS, None)
    parts += [Reason("base", name, None, share) for name, share in bases.items()]
    score = float(model.limited(model.score(asked, located))[0])
    rest = CORRECTIONS + ", and the end of the scale" * (score in (model.limits or ()))
    parts.append(Reason("base", rest, None, score - sum(part.share for part in parts)))
    return Explanation(user, item, score, sorted(parts, key=lambda part: -abs(part.share)))


def _reasons(kind: Kind, names: Names, attention: Floats, shares: Floats, most: int | None) -> list[Reason]:
    order = np.argsort(-np.abs(shares), kind="stable")
    shown, others = order[:most], order[len(order) if most is None else most :]
    parts = [
        Reason(kind, name, None if math.isnan(attended) else attended, share)
        for name, attended, share in zip(names[shown], attention[shown].tolist(), shares[shown].tolist(), strict=True)
    ]
    if len(others):
        parts.append(Reason("base", counted(len(others), f"other {kind}"), None, float(shares[others].sum())))
    return parts
