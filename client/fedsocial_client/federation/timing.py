"""Holds an answer until a time that follows from public sizes and the site's class of size, not from its data.

That time is measured on this machine, on made-up sites of the class that are as slow as the request allows.
"""

import hashlib
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.contributions.base import Contributor
from fedsocial_client.contributions.ranking import NOISY_SAMPLED
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.made_up import made_up_data
from fedsocial_client.federation.admission import admit, without
from fedsocial_client.federation.parcels import Parcels, Slots
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.data.ids import Ids, as_names
from fedsocial_common.data.records import Links
from fedsocial_common.errors import InputError
from fedsocial_common.privacy.clipping import bounded_sum
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.registry import task_for

log = logging.getLogger("fedsocial")

Work = Callable[[], object]

_ROWS_A_USER = 8  # a user costs a pass about as much as so many rows
_SMALLEST_CLASS = 2**10
_LARGEST_TRIED = 2**16  # a larger class is timed at this size, and scaled up
# The made-up sites have the most users, the most with two halves, the most with held-out rows, and the most rows.
_ROWS_EACH, _TRIES = (1, 4, 14, 256), 2
_USERS = "users"  # the shared parameter
_FEWEST_DRAWN = 32  # made-up users. However small the share that is drawn, a server can pick a round that draws a few
_MARGIN, _JITTER_SECONDS = 1.25, 0.002
_GROWTH = 1.25  # of a hold, after each late answer. More could take a large site past the server's timeout
_BALLAST = bytes(2**16)  # hashed to use up processor time, which lets other threads run meanwhile
_DISK_SECONDS = 0.1  # for the few writes of joining and finishing


class Cost(NamedTuple):
    seconds: float
    processor: float  # seconds of processor time


def size_class(client_data: ClientData, given: int | None) -> int:
    links, features = client_data.links, client_data.features
    rows = sum(len(table.users) for table in (client_data.rows, client_data.valid) if table is not None)
    users = max(len(client_data.rows.users.names if features is None else features.users), len(links.users.names))
    least = 1 << (max(rows + _ROWS_A_USER * users, len(links.users)) - 1).bit_length()
    if given is not None and given < least:
        raise InputError(f"--size-class {given} is too small for DATA, whose class is {least}. Give that or more.")
    return max(given or least, _SMALLEST_CLASS)


class Timing:
    def __init__(self, size_class: int) -> None:
        self.size_class, self._tried = size_class, min(size_class, _LARGEST_TRIED)
        self._costs: dict[Hashable, Cost] = {}
        self._late_answers = Counter[str]()

    def for_release(self, task: Task, purpose: str, shared: Arrays) -> AbstractContextManager[None]:
        def release(contributor: Contributor[Any], typical: Arrays) -> None:
            bounded_sum(contributor.contributions(purpose, typical, 0), task.layout(purpose, typical), clip=True)

        def releases() -> Iterator[Work]:
            typical = _made_up_like(shared)
            for each in self._sites(task, typical):
                yield partial(release, _contributor(task, each), _drawing_enough(typical, each))

        return self._held(purpose, self._measured((purpose, _sizes(shared)), releases()), _JITTER_SECONDS)

    def for_joining(self, task: Task) -> AbstractContextManager[None]:
        """Also for storing the final model, which goes through the users once."""

        def join(made_up: ClientData) -> None:
            admission = admit(task.spec, made_up, Ledger(), limit=math.inf, as_is=False)
            _contributor(task, without(made_up, admission.users[:1]))

        joinings = (partial(join, self._linked(made_up)) for made_up in self._sites(task, {}))
        return self._held("joining", self._measured("joining", joinings), _DISK_SECONDS)

    def for_friends(self, task: Task, shared: Arrays) -> AbstractContextManager[None]:
        def share(made_up: ClientData, typical: Arrays) -> None:
            _contributor(task, made_up).friend_vectors(typical)
            Parcels(Keyring.for_simulation("ab")["a"], "b", "", made_up.links, Slots(0, 0))

        def sharings() -> Iterator[Work]:
            typical = _made_up_like(shared)
            yield from (partial(share, self._linked(each), typical) for each in self._sites(task, typical))

        return self._held("friends", self._measured(("friends", _sizes(shared)), sharings()), _DISK_SECONDS)

    @contextmanager
    def _held(self, kind: str, cost: Cost, spare: float) -> Iterator[None]:
        """A block that is late all the same lasts a whole number of times as long, and so shows little of how late.

        Later ones of its kind get more time, so that a server can't ask again and again whether they are late.
        """
        began, used = time.perf_counter(), time.process_time()
        seconds = (cost.seconds + spare) * _GROWTH ** self._late_answers[kind]
        try:
            yield
        finally:
            periods = max(math.ceil((time.perf_counter() - began) / seconds), 1)
            if periods > 1:
                self._late_answers[kind] += 1
                log.debug("An answer took over %.3f s, and is late. A larger --size-class leaves more time.", seconds)
            deadline = began + periods * seconds
            # Sleep alone isn't enough: on a busy machine, a process that has worked more is woken later.
            while time.process_time() < used + cost.processor and time.perf_counter() < deadline:
                hashlib.sha256(_BALLAST)
            time.sleep(max(deadline - time.perf_counter(), 0))

    def _measured(self, sizes: Hashable, tries: Iterator[Work]) -> Cost:
        """The slowest site's time, each at the quicker of its tries: the first also pays for what libraries set up."""
        if sizes not in self._costs:
            costs = np.reshape([_timed(work) for work in tries], (-1, _TRIES, 2)).min(axis=1).max(axis=0)
            self._costs[sizes] = Cost(*_MARGIN * costs * self.size_class / self._tried)
        return self._costs[sizes]

    def _sites(self, task: Task, shared: Arrays) -> Iterator[ClientData]:
        """Of each shape, once for each try. Their users have the items that are on every list, and then the next."""
        catalogue = task.spec.catalogue
        costly = min((count for count in map(np.count_nonzero, _lists(task, shared)) if count), default=len(catalogue))
        for rows in _ROWS_EACH:
            items = catalogue[: max(costly, rows)]
            rows = min(rows, len(items))
            made_up = made_up_data(task.spec, [rows] * math.ceil(self._tried / (rows + _ROWS_A_USER)), items)
            yield from [made_up] * _TRIES

    def _linked(self, made_up: ClientData) -> ClientData:
        """With as many links as the class allows, all to the client "b"."""
        users, random = made_up.rows.users.names, np.random.default_rng(0)
        user, friend = (
            np.sort(random.integers(len(users), size=self._tried)),
            random.integers(len(users), size=self._tried),
        )
        homes = Ids(as_names(["b"]), np.zeros(self._tried, np.int64))
        return replace(made_up, links=Links(Ids(users, user), Ids(users, friend), homes))


def _contributor(task: Task, made_up: ClientData) -> Contributor[Any]:
    """With a task of its own, which has kept nothing from an earlier pass. A real pass may find nothing kept either."""
    return contributor_for(task.settings.task)(task_for(task.spec), made_up, ())


def _lists(task: Task, shared: Arrays) -> list[NDArray[Any]]:
    """The parameters that say which items' rows cost work."""
    return [array for array in shared.values() if array.dtype == bool and array.shape == task.spec.catalogue.shape]


def _sizes(shared: Arrays) -> Hashable:
    """All that `_made_up_like` keeps of the parameters."""
    counts = {name: np.count_nonzero(array) for name, array in shared.items() if array.dtype == bool}
    shapes = sorted((name, array.shape, counts.get(name)) for name, array in shared.items())
    return *shapes, shared[_USERS].item() if _USERS in shared else None


def _made_up_like(shared: Arrays) -> Arrays:
    """Parameters of the same sizes, so that a server can't have the time measured on values that make little work.

    Each list is of the catalogue's first items. The number of users stays, since it says how many are sampled.
    """
    random = np.random.default_rng(0)

    def like(array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype == bool:
            return np.arange(len(array)) < np.count_nonzero(array)
        return 0.1 * random.random(array.shape, np.float32) if array.dtype == np.float32 else np.ones_like(array)

    return {name: array if name == _USERS else like(array) for name, array in shared.items()}


def _drawing_enough(typical: Arrays, made_up: ClientData) -> Arrays:
    most = NOISY_SAMPLED * len(made_up.rows.users.names) / _FEWEST_DRAWN
    return typical | {_USERS: np.minimum(typical[_USERS], most)} if _USERS in typical else typical


def _timed(work: Work) -> Cost:
    began, used = time.perf_counter(), time.process_time()
    work()
    return Cost(time.perf_counter() - began, time.process_time() - used)
