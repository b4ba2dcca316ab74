"""What a site ends up with for rating and ranking: named scorers and their weights, and the rows that they rest on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedsocial_client.data.graph import likes
from fedsocial_client.data.outcome import RemoteFriends
from fedsocial_client.data.rows import CatalogueItems, Flags, Floats, Friendships, ModelItems, People, Rows
from fedsocial_client.inference.search import Catalogue, Search, Weighed
from fedsocial_client.inference.top_k import Best
from fedsocial_client.scorers.base import Scorer
from fedsocial_common.data.ids import Ids, Names, Positions, as_names
from fedsocial_common.data.records import Interactions, Links


@dataclass(frozen=True, eq=False)
class History:
    """All that the site's users have, none of which is recommended to them."""

    rows: Rows
    valid: Flags  # [rows]: given as --valid, and so never learnt from
    released: Flags  # [rows]: were among the rows when the federation trained


@dataclass(frozen=True, eq=False)
class SiteModel:
    """A user is a position among `users`, or -1 for one unheard of."""

    users: Names
    items: Names  # the site's own
    catalogued: CatalogueItems
    catalogue: Catalogue
    history: History
    links: Links  # as they were given, also those that lead off this site
    friendships: Friendships  # those that count. A friend numbered len(users) + k is `remote.names[k]`
    remote: RemoteFriends
    limits: tuple[float, float] | None  # of a rating; None under ranking
    scorers: dict[str, Scorer]
    weights: dict[str, float]
    weighed_on: int  # how many rows the site had when the weights were settled

    @cached_property
    def people(self) -> People:
        """As the scorers see them."""
        rows = likes(self.history.rows.where(~self.history.valid), rated=self.limits is not None)
        return People(rows, self.friendships, self.remote.vectors)

    @property
    def weighed(self) -> Weighed:
        return [(scorer, self.weights[name]) for name, scorer in self.scorers.items()]

    @property
    def is_of_format_1(self) -> bool:
        return any(name.startswith("format 1") for name in self.scorers)

    @property
    def unknown_item(self) -> int:
        """The last of the model's items, which stands for any that it doesn't know."""
        return len(self.items) + len(self.catalogue.names)

    def locate(self, names: Names) -> ModelItems:
        own, public, first, last = self._position, self.catalogue.position, len(self.items), len(self.catalogue.names)
        return np.array([own[name] if name in own else first + public.get(name, last) for name in names], np.int64)

    def names_of(self, item: ModelItems) -> Names:
        own, names = item < len(self.items), np.empty(item.shape, object)
        names[own], names[~own] = self.items[item[own]], self.catalogue.names[item[~own] - len(self.items)]
        return names

    def score(self, user: Positions, item: ModelItems) -> Floats:
        """Before it is held to the limits."""
        return sum((weight * each.score(self.people, user, item) for each, weight in self.weighed), np.zeros(len(user)))

    def predict(self, user: Positions, item: Names) -> Floats:
        return self.limited(self.score(user, self.locate(item)))

    def best(self, user: Positions, k: int, allowed: Flags | None = None) -> Best:
        """Each user's best k among the `allowed` model items that they don't have."""
        return self._search.best(self.weighed, self.people, self.history.rows, user, min(k, self.unknown_item), allowed)

    def top(self, user: Positions, k: int, allowed: Flags | None = None) -> tuple[Names, Floats]:
        """As `best`, with [users, k] names and scores. A score is NaN where too few items are left."""
        best = self.best(user, k, allowed)
        scores = np.where(np.isfinite(best.scores), best.scores, np.nan).astype(np.float64)
        return self.names_of(best.items), self.limited(scores)

    def limited(self, scores: Floats) -> Floats:
        return scores if self.limits is None else np.clip(scores, *self.limits)

    def prepare(self) -> None:
        """Do now what the first question would have to."""
        self.best(np.array([-1]), 1)
        self.locate(self.items[:1])

    def table_of(self, users: Positions | None = None, *, valid: bool = False) -> Interactions:
        """The rows of DATA or of --valid, as they were read. `users` rise, and are by default all."""
        rows = self.history.rows.where(self.history.valid == valid)
        rows, names = (rows, self.users) if users is None else (rows.of_users(users), self.users[users])
        values = (rows.value, rows.time, None) if self.limits else (None, rows.time, rows.value)
        return Interactions(Ids(names, rows.user), Ids(self.items, rows.item), *values).take(np.arange(len(rows)))

    def folded_in(self, user: str, position: int, table: Interactions, friends: Sequence[str]) -> "SiteModel":
        """A small model whose user 0 is this one, with the items' side of this model. Nothing is fitted.

        `table` has the rows of the user and of their `friends`. Items that the model doesn't know are left out.
        `position` is the user's here, or -1 for a newcomer.
        """
        users, item = as_names(dict.fromkeys([user, *friends])), self.locate(table.items.names)[table.items.codes]
        owner, given = table.users.within(users), table.ratings if self.limits else table.strengths
        order = np.flatnonzero((owner >= 0) & (item < self.unknown_item))
        order = order[np.argsort(owner[order], kind="stable")]
        value = np.ones(len(order)) if given is None else given[order]
        rows = Rows(len(users), owner[order], item[order], value, None if table.times is None else table.times[order])
        named = self.friendships.of_users(np.array([position])).friend
        away = named[named >= len(self.users)] - len(self.users)
        remote = RemoteFriends(
            Ids.of([user] * len(away)), np.arange(len(away)), self.remote.names[away], self.remote.vectors[away]
        )
        friend = np.arange(1, len(users) + len(away))
        small = replace(
            self,
            users=users,
            history=History(rows, np.zeros(len(rows), bool), np.zeros(len(rows), bool)),
            friendships=Friendships(0 * friend, friend),
            remote=remote,
        )
        scorers = {name: self._refolded(scorer, position, small.people) for name, scorer in self.scorers.items()}
        small = replace(small, scorers=scorers)
        vars(small).update(_search=self._search, _position=self._position)
        return small

    def _refolded(self, scorer: Scorer, position: int, people: People) -> Scorer:
        """A fold-in may only approximate a fit, so a known user's factors move by as much as their fold-in has."""
        users = scorer.users[np.full(people.rows.users + 1, -1)]
        users[0] = scorer.fold_in(people, np.array([0]))[0]
        if position >= 0 and not scorer.folds_in_exactly:
            users[0] += scorer.users[position] - scorer.fold_in(self.people, np.array([position]))[0]
        return replace(scorer, users=users)

    @cached_property
    def _position(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.items.tolist())}

    @cached_property
    def _search(self) -> Search:
        return Search(self.weighed, self.catalogued, self.catalogue)
