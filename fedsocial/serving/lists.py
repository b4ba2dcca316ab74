"""Users' best items: filtered, a page at a time, and with their waiting events."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fedsocial.serving.events import News
from fedsocial.serving.filters import ANY_ITEM, ItemFilter
from fedsocial_client.data.rows import Flags, Floats
from fedsocial_client.inference.population import Table
from fedsocial_client.inference.queries import Queries
from fedsocial_client.inference.search import USERS_AT_ONCE
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_client.inference.top_k import Best
from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.errors import InputError

if TYPE_CHECKING:
    from fedsocial.serving.finished_run import FinishedRun

_FOLDED_USERS_KEPT = 20_000  # about 10 kB each; folding one in again takes a few milliseconds
_MOST_FLAGS = 2**25  # in the masks of users who are searched for together


@dataclass(frozen=True)
class Page:
    """The places from `offset` + 1 to `offset` + `k` of a list."""

    k: int = 20
    offset: int = 0

    def __post_init__(self) -> None:
        if self.k < 1:
            raise InputError(f"-k {self.k}: ask for at least one item.")
        if self.offset < 0:
            raise InputError(f"--offset {self.offset}: give how many places to skip, from 0.")

    @property
    def end(self) -> int:
        return self.offset + self.k


@dataclass(frozen=True)
class Wish:
    """What is asked for a user. `diversity` is the share of the average user's scores that is taken off theirs."""

    page: Page = Page()
    items: ItemFilter = ANY_ITEM
    diversity: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.diversity <= 1:
            raise InputError(f"--diversity {self.diversity}: give a number from 0 to 1.")


@dataclass(frozen=True)
class Lists:
    """Each user's list from its first place. A score is NaN where too few items are left."""

    users: Names
    items: Names  # [users, places]
    scores: Floats  # [users, places]
    known_user: Flags
    only_popular: Flags

    def of_user(self, row: int) -> "Lists":
        return Lists(*(column[row : row + 1] for column in vars(self).values()))

    def table(self, page: Page) -> Table:
        row, place = np.nonzero(~np.isnan(self.scores[:, page.offset : page.end]))
        place += min(page.offset, self.scores.shape[1])
        columns = {"item": self.items[row, place], "rank": place + 1, "score": self.scores[row, place]}
        return {
            "user": self.users[row],
            **columns,
            "known_user": self.known_user[row],
            "only_popular": self.only_popular[row],
        }


class Recommender:
    def __init__(self, run: "FinishedRun") -> None:
        self._run, self._models = run, run.population.models
        self._items = max(model.unknown_item for model in self._models)
        self._folded: dict[str, tuple[News, Queries]] = {}

    def lists(self, users: Sequence[str], wishes: Sequence[Wish]) -> Lists:
        """There is one wish for all the users, or one for each."""
        run, depth = self._run, min(max(wish.page.end for wish in wishes), self._items)
        for wish in wishes:
            run.masks.require_known(wish.items)
        shape, flags = (len(users), depth), np.zeros((2, len(users)), bool)
        found = Lists(as_names(users), np.full(shape, "", object), np.full(shape, np.nan), *flags)
        found.known_user[:] = list(map(run.knows, users))
        at_once = USERS_AT_ONCE if len(wishes) == 1 else min(USERS_AT_ONCE, _MOST_FLAGS // self._items + 1)
        for model, rows, fresh in self._by_model(users):
            shared = run.masks.of(model, wishes[0].items) if len(wishes) == 1 else None
            for start in range(0, len(rows), at_once):
                part = rows[start : start + at_once]
                own = wishes if len(wishes) == 1 else [wishes[row] for row in part]
                queries = self._queries(model, [users[row] for row in part], fresh)
                allowed = shared if len(wishes) == 1 else self._masks(model, own)
                items, scores = model.named(_best(model, queries, depth, allowed, own))
                found.items[part, : items.shape[1]], found.scores[part, : items.shape[1]] = items, scores
                found.only_popular[part] = ~queries.personal
        return found

    def _by_model(self, users: Sequence[str]) -> list[tuple[SiteModel, list[int], dict[str, News]]]:
        """Each model, the rows that it answers, and the news of their users. The rows that have news come last."""
        run, homes, waiting = self._run, self._run.population.homes, self._run.waiting.news
        plain: dict[SiteModel, list[int]] = defaultdict(list)
        later: dict[SiteModel, list[int]] = defaultdict(list)
        fresh = {user: waiting[user] for user in users if user in waiting}
        for row, user in enumerate(users):
            if user in fresh:
                later[run.in_todays_form(run.home_of(user))].append(row)
            else:
                plain[self._models[homes.get(user, (0,))[0]]].append(row)
        return [(model, plain[model] + later[model], fresh) for model in {**plain, **later}]

    def _queries(self, model: SiteModel, users: Sequence[str], fresh: dict[str, News]) -> Queries:
        homes, later = self._run.population.homes, [user for user in users if user in fresh]
        plain = np.array([homes.get(user, (0, -1))[1] for user in users if user not in fresh], np.int64)
        kept = {user: found[1] for user in later if (found := self._folded.get(user)) and found[0] is fresh[user]}
        if missing := {user: fresh[user] for user in later if user not in kept}:
            queries = self._run.with_news(missing).queries(np.arange(len(missing)))
            kept |= {user: queries.of_user(number) for number, user in enumerate(missing)}
            if len(self._folded) > _FOLDED_USERS_KEPT:
                self._folded = {}
            self._folded |= {user: (news, kept[user]) for user, news in missing.items()}
        return Queries.joined([*([model.queries(plain)] if len(plain) else []), *map(kept.__getitem__, later)])

    def _masks(self, model: SiteModel, wishes: Sequence[Wish]) -> Flags | None:
        masks = {wanted: self._run.masks.of(model, wanted) for wanted in {wish.items for wish in wishes}}
        if len(masks) == 1:
            return masks[wishes[0].items]
        every = np.ones(model.unknown_item + 1, bool)
        return np.stack([every if (mask := masks[wish.items]) is None else mask for wish in wishes])


def best_of_one(model: SiteModel, wish: Wish, allowed: Flags | None) -> Lists:
    """For user 0 of a small model."""
    queries = model.queries(np.array([0]))
    items, scores = model.named(_best(model, queries, wish.page.end, allowed, [wish]))
    return Lists(as_names([""]), items, scores, np.array([False]), ~queries.personal)


def _best(model: SiteModel, queries: Queries, depth: int, allowed: Flags | None, wishes: Sequence[Wish]) -> Best:
    """In the order of score - diversity · the average user's score, with the model's own scores."""
    search, depth = model.search, min(depth, model.unknown_item)
    if not any(wish.diversity for wish in wishes):
        return search.best(queries, depth, allowed)
    # Of someone without a taste of their own, nothing would be left but the opposite of the average.
    share = (np.array([wish.diversity for wish in wishes], np.float32) * queries.personal)[:, None]
    best = search.best(replace(queries, factors=queries.factors - share * search.typical), depth, allowed)
    items, place = np.unique(best.items, return_inverse=True)
    average = search.item_factors(items) @ search.typical
    return Best(best.items, best.scores + share * average[place.reshape(best.items.shape)])
