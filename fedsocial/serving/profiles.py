"""What the page tells of a user, and the ratings that it offers someone new."""

import math
from bisect import bisect_left
from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel

from fedsocial.serving.answers import Named
from fedsocial.serving.events import News
from fedsocial.serving.finished_run import FinishedRun
from fedsocial_client.data.rows import Flags, Floats
from fedsocial_client.inference.population import Population
from fedsocial_common.data.ids import Ids
from fedsocial_common.data.records import Links

_ITEMS = 1000  # the page also looks up the rating of each item that an explanation names
_FRIENDS = 20  # of those who count, and of those who don't
_RATING_STEPS = 10  # a button for each still fits a phone
_RATINGS_SAMPLED = 10_000


class OwnItem(Named):
    rating: float | None


class Friend(BaseModel):
    id: str
    known: bool  # whether the run has a page for them
    counts: bool  # whether they inform this user's results
    labels: list[str]


class Profile(BaseModel):
    """`items` and `friends` may be fewer than their counts. The best liked items come first."""

    item_count: int = 0
    items: list[OwnItem] = []
    labels: list[str] = []
    friend_count: int
    friends_counted: int
    friends: list[Friend]


def profile_of(run: FinishedRun, user: str, titles: Mapping[str, str]) -> Profile | None:
    if not run.knows(user):
        return None
    return _labelled(run, user) if run.population.classifiers else _with_items(run, user, titles)


def _with_items(run: FinishedRun, user: str, titles: Mapping[str, str]) -> Profile:
    model, position = run.model_of(user)
    asked = np.array([position])
    rows, friend = model.people.rows.of_users(asked), model.friendships.of_users(asked).friend
    best, here = np.argsort(-rows.value, kind="stable")[:_ITEMS], friend < len(model.users)
    items = [
        OwnItem(id=item, title=titles.get(item, item), rating=value if model.limits else None)
        for item, value in zip(model.names_of(rows.item[best]), rows.value[best].tolist(), strict=True)
    ]
    counted = {*model.users[friend[here]], *model.remote.names[friend[~here] - len(model.users)]}
    stands = dict.fromkeys(_named_by(model.links, user), True) | run.waiting.news.get(user, News()).links
    named = counted | {each for each in stands if stands[each]}
    if not run.has_personal_stage:  # under --privacy paper, the server passes on the vectors of friends anywhere
        counted = set(filter(run.knows, named))
    return _with_friends(run, named, counted).model_copy(update={"item_count": len(rows), "items": items})


def _labelled(run: FinishedRun, user: str) -> Profile:
    population, number = run.population, run.home_of(user)
    named = _named_by(population.classifiers[number].links or Links.none(), user)
    counted = {friend for friend in named if run.knows(friend) and run.home_of(friend) == number}
    if named - counted:  # a classifier doesn't keep whose vectors it was sent
        remote = run.outcomes[list(run.models)[number]].remote_friends
        counted |= named & set(remote.names[remote.friend[_rows_of(remote.users, user)]])
    return _with_friends(run, named, counted).model_copy(update={"labels": _labels(population, user)})


def _with_friends(run: FinishedRun, named: set[str], counted: set[str]) -> Profile:
    friends = [
        Friend(id=each, known=run.knows(each), counts=each in counted, labels=_labels(run.population, each))
        for group in (counted, named - counted)
        for each in sorted(group, key=lambda each: (len(each), each))[:_FRIENDS]
    ]
    return Profile(friend_count=len(named), friends_counted=len(counted), friends=friends)


def _labels(population: Population, user: str) -> list[str]:
    if not population.classifiers or user not in population.homes:
        return []
    return list(population.label(Ids.of([user]))["label"])


def _named_by(links: Links, user: str) -> set[str]:
    return set(links.friends.names[links.friends.codes[_rows_of(links.users, user)]])


def _rows_of(column: Ids, user: str) -> Flags:
    code = bisect_left(column.names, user)
    rows: Flags = column.codes == (code if user in column.names[code : code + 1] else -1)
    return rows


def rating_choices(limits: tuple[float, float], given: Floats) -> list[float]:
    """The ends of the scale and round numbers between them, which are whole if the ratings `given` are."""
    low, high = limits
    finest = (high - low) / _RATING_STEPS
    if not (given[:_RATINGS_SAMPLED] % 1).any():
        finest = max(finest, 1)
    power = 10.0 ** math.floor(math.log10(finest or 1))
    step = next(power * each for each in (1, 2, 5, 10) if power * each >= finest)
    between = (round(step * each, 9) for each in range(math.ceil(low / step), math.floor(high / step) + 1))
    return sorted({low, *between, high})
