"""Items like an item, and people whom a user may know."""

import logging
from functools import cached_property

import numpy as np
import scipy.sparse

from fedsocial.serving.filters import ANY_ITEM, ItemFilter
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.serving.lists import Page
from fedsocial_client.data.rows import Floats, ModelItems, Singles
from fedsocial_client.inference.population import Table
from fedsocial_client.inference.search import NO_TASTE
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_common.data.ids import Names, Positions, as_names
from fedsocial_common.errors import InputError

log = logging.getLogger("fedsocial")

_ITEMS_AT_ONCE = 65_536
_DOUBT = 1.0  # in median lengths: added to a vector's length, since a short one rests on few users
_TASTE = 0.25  # the most that a like taste adds; a shared friend adds 1 / ln(that friend's links), usually more
_NAMED_BY = 1.0  # what it adds that the other person names the user


class Neighbours:
    def __init__(self, run: FinishedRun) -> None:
        self._run, self._sites = run, [_Site(model) for model in run.population.models]

    def similar(self, item: str, page: Page, wanted: ItemFilter = ANY_ITEM) -> Table:
        """It is empty for an item that has no vector. Of a simulation's clients that have one, that with most users
        who have the item beside others answers."""
        self._run.masks.require_known(wanted)
        sites = sorted(self._sites, key=lambda each: -each.company(item))
        site = next((each for each in sites if each.has_vector(item)), sites[0])
        model, (items, vectors) = site.model, site.items
        if (asked := model.locate(as_names([item]))[0]) == model.unknown_item:
            raise InputError(f"The run doesn't know the item {item!r}. Ids are text, so write it as the data does.")
        if asked not in items:
            log.info("The item %r has no vector, so nothing is known to be like it.", item)
        mask = self._run.masks.of(model, wanted)
        others = (items != asked) & (asked in items) & (True if mask is None else mask[items])
        place, scores = _page_of(vectors @ vectors[items == asked].sum(axis=0), others, page)
        return _table({"item": item, "similar": model.names_of(items[place])}, scores, page)

    def people(self, user: str, page: Page) -> Table:
        """Users of the same client whom the user doesn't name, by shared friends (Adamic-Adar) and by taste."""
        run = self._run
        if not run.knows(user):
            raise InputError(f"The run doesn't know the user {user!r}. Ids are text, so write it as the data does.")
        site, news = self._sites[run.home_of(user)], run.waiting.news.get(user)
        (names, named, linked), users = site.links, len(site.model.users)
        position = run.population.homes.get(user, (0, -1))[1]
        naming, near = np.zeros((2, len(names)), bool)
        if position >= 0:
            naming[named[[position]].indices], near[linked[[position]].indices] = True, True
        admirers, dropped = near & ~naming, np.zeros(len(names), bool)
        for friend, stands in news.links.items() if news else ():
            if friend in names:
                naming[names[friend]], near[names[friend]], dropped[names[friend]] = stands, stands, not stands
        friends = linked[np.flatnonzero(near)]
        shared = friends.T @ (1 / np.log(np.maximum(np.diff(friends.indptr), 2)))

        model, own = run.model_of(user)
        alike = 0 if model.search is not site.model.search else site.users @ site.tastes(model, np.array([own]))[0]
        scores = (shared + _NAMED_BY * admirers)[:users] + _TASTE * alike
        others = ~(naming | dropped)[:users] & (np.arange(users) != position) & (scores > 0)
        place, scores = _page_of(scores, others, page)
        return _table({"user": user, "friend": site.model.users[place]}, scores, page)


class _Site:
    """One client's vectors for cosines. Each factor counts by how far the site's users differ in it, biases apart."""

    def __init__(self, model: SiteModel) -> None:
        self.model = model

    def company(self, item: str) -> float:
        """How many users have the item beside others, or -1 if the client doesn't know it."""
        found = self.model.locate(as_names([item]))[0]
        return -1 if found == self.model.unknown_item else float(self._company[min(found, len(self.model.items))])

    def has_vector(self, item: str) -> bool:
        return bool(self._vectors(self.model.locate(as_names([item]))).any())

    @cached_property
    def items(self) -> tuple[ModelItems, Singles]:
        """Those that have a vector, and it."""
        every, found = self.model.distinct_items(), []
        for items in np.array_split(every, len(every) // _ITEMS_AT_ONCE + 1):
            vectors = self._vectors(items)
            found.append((items[kept := vectors.any(axis=1)], vectors[kept]))
        items, vectors = map(np.concatenate, zip(*found, strict=True))
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return items, vectors / np.hypot(lengths, _DOUBT * np.median(lengths) if len(items) else 0)

    @cached_property
    def users(self) -> Singles:
        return self.tastes(self.model, np.arange(len(self.model.users)))

    def tastes(self, model: SiteModel, users: Positions) -> Singles:
        """Of length 1 or 0: how these users' scores differ from the average user's."""
        factors = self._factors(model, users)
        tastes = (factors - self._moments[0]) * self._item_spread
        tastes[(factors == self._factors(model, np.array([-1]))).all(axis=1)] = 0
        return np.asarray(tastes / (np.linalg.norm(tastes, axis=1, keepdims=True) + 1e-12))

    @cached_property
    def links(self) -> tuple[dict[str, int], scipy.sparse.csr_array, scipy.sparse.csr_array]:
        """Everyone's number, with the site's users first; whom each names; and the same in either direction."""
        links = self.model.links
        names = as_names(dict.fromkeys([*self.model.users, *links.users.names, *links.friends.names]))
        pairs = links.users.within(names), links.friends.within(names)
        named = scipy.sparse.csr_array((np.ones(len(links.users), bool), pairs), (len(names), len(names)))
        return {name: number for number, name in enumerate(names.tolist())}, named, (named + named.T).tocsr()

    def _vectors(self, items: ModelItems) -> Singles:
        factors_of = self.model.search.item_factors
        return (factors_of(items) - factors_of(np.array([self.model.unknown_item]))) * self._moments[1]

    def _factors(self, model: SiteModel, users: Positions) -> Singles:
        weighed = [(scorer, 0 if scorer.name in NO_TASTE else weight) for scorer, weight in model.weighed]
        return model.search.user_factors(weighed, users)

    @cached_property
    def _moments(self) -> tuple[Singles, Singles]:
        factors = self._factors(self.model, np.arange(-1, len(self.model.users)))
        return factors.mean(axis=0), np.where(np.ptp(factors, axis=0) > 0, factors.std(axis=0), 0)

    @cached_property
    def _item_spread(self) -> Singles:
        return np.asarray(
            self.model.search.item_factors(np.append(np.arange(len(self.model.items)), self.model.unknown_item)).std(
                axis=0
            )
        )

    @cached_property
    def _company(self) -> np.ndarray:
        rows = self.model.history.rows
        return np.bincount(rows.item, rows.counts[rows.user] > 1, len(self.model.items) + 1)


def _page_of(scores: Floats, allowed: np.ndarray, page: Page) -> tuple[Positions, Floats]:
    """Of equal scores the first comes first, so that pages don't overlap."""
    place = np.flatnonzero(allowed)
    if len(place) > page.end:
        place = place[scores[place] >= np.partition(scores[place], -page.end)[-page.end]]
    place = place[np.argsort(-scores[place], kind="stable")][page.offset : page.end]
    return place, scores[place].astype(np.float64)


def _table(ids: dict[str, str | Names], scores: Floats, page: Page) -> Table:
    columns = {name: np.broadcast_to(np.asarray(each, object), len(scores)) for name, each in ids.items()}
    return columns | {"rank": np.arange(1, len(scores) + 1) + (page.offset if len(scores) else 0), "score": scores}
