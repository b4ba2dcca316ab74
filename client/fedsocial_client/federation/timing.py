"""Holds an answer until a time that follows from public sizes and the site's class of size, not from its data.

That time is measured on this machine, on made-up sites of the class that are as slow as the request allows.
"""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.made_up import made_up_data
from fedsocial_client.federation.admission import admit, without
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.data.ids import Names
from fedsocial_common.errors import InputError
from fedsocial_common.privacy.clipping import bounded_sum
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task

log = logging.getLogger("fedsocial")

Work = Callable[[], object]

_ROWS_A_USER = 8  # a user costs a pass about as much as so many rows
_SMALLEST_CLASS = 2**10
_LARGEST_TRIED = 2**16  # a larger class is timed at this size, and scaled up
_HEAVY_USERS_ROWS = 256
_MARGIN, _JITTER_SECONDS = 1.25, 0.002
_BALLAST = bytes(2**16)  # hashed to use up processor time, which lets other threads run meanwhile
_DISK_SECONDS = 0.1  # for the few writes of joining and finishing


class Cost(NamedTuple):
    seconds: float
    processor: float  # seconds of processor time


def size_class(client_data: ClientData, given: int | None) -> int:
    rows, features = client_data.rows.users, client_data.features
    size = len(rows) + _ROWS_A_USER * len(rows.names if features is None else features.users)
    least = 1 << (size - 1).bit_length()
    if given is not None and given < least:
        raise InputError(f"--size-class {given} is too small for DATA, whose class is {least}. Give that or more.")
    return max(given or least, _SMALLEST_CLASS)


class Timing:
    def __init__(self, size_class: int) -> None:
        self.size_class = size_class
        self._costs: dict[Hashable, Cost] = {}

    @contextmanager
    def for_release(self, task: Task, purpose: str, shared: Arrays) -> Iterator[None]:
        layout, kind = task.layout(purpose, shared), contributor_for(task.settings.task)

        def prepare(made_up: ClientData) -> Work:
            contributor = kind(task, made_up, ())
            return lambda: bounded_sum(contributor.contributions(purpose, shared, 0), layout, clip=True)

        items = _costly_items(task, shared)
        sizes = purpose, len(items), layout, *(array.shape for _, array in sorted(shared.items()))
        with _held(self._measured(sizes, task, items, prepare), _JITTER_SECONDS):
            yield

    @contextmanager
    def for_joining(self, task: Task) -> Iterator[None]:
        """Also for storing the final model, which goes through the users once."""

        def join(made_up: ClientData) -> None:
            admission = admit(task.spec, made_up, Ledger(), limit=math.inf, as_is=False)
            contributor_for(task.settings.task)(task, without(made_up, admission.users[:1]), ())

        cost = self._measured("joining", task, task.spec.catalogue, lambda made_up: partial(join, made_up))
        with _held(cost, _DISK_SECONDS):
            yield

    @contextmanager
    def for_friends(self, task: Task, shared: Arrays) -> Iterator[None]:
        def embed(made_up: ClientData) -> None:
            contributor_for(task.settings.task)(task, made_up, ()).friend_vectors(shared)

        items = _costly_items(task, shared)
        cost = self._measured(("friends", len(items)), task, items, lambda made_up: partial(embed, made_up))
        with _held(cost, _DISK_SECONDS):
            yield

    def _measured(self, sizes: Hashable, task: Task, items: Names, prepare: Callable[[ClientData], Work]) -> Cost:
        """Work grows with the users and with their rows, so the slowest site has the most of one or of the other."""
        if sizes not in self._costs:
            tried, catalogue = min(self.size_class, _LARGEST_TRIED), task.spec.catalogue
            items = items if len(items) else catalogue
            # Rows of other items fill up a heavy user, since they too take time to pass over.
            fillers = catalogue[:_HEAVY_USERS_ROWS]
            mixed = np.r_[items, fillers[~np.isin(fillers, items[: 2 * _HEAVY_USERS_ROWS])]][:_HEAVY_USERS_ROWS]
            costs = []
            for rows, among in (1, items), (len(mixed), items if len(items) >= len(mixed) else mixed):
                made_up = made_up_data(task.spec, [rows] * math.ceil(tried / (rows + _ROWS_A_USER)), among)
                # The first try also pays for what libraries set up once.
                costs.append(np.min([_timed(prepare(made_up)) for _ in range(2)], axis=0))
            self._costs[sizes] = Cost(*_MARGIN * np.max(costs, axis=0) * self.size_class / tried)
        return self._costs[sizes]


def _costly_items(task: Task, shared: Arrays) -> Names:
    """Those whose rows cost work in a release."""
    return task.spec.catalogue[shared["listed"]] if "listed" in shared else task.spec.catalogue


def _timed(work: Work) -> Cost:
    began, used = time.perf_counter(), time.process_time()
    work()
    return Cost(time.perf_counter() - began, time.process_time() - used)


@contextmanager
def _held(cost: Cost, spare: float) -> Iterator[None]:
    """A block that is late all the same lasts a whole number of times as long, and so shows little of how late."""
    began, used, seconds = time.perf_counter(), time.process_time(), cost.seconds + spare
    try:
        yield
    finally:
        periods = max(math.ceil((time.perf_counter() - began) / seconds), 1)
        if periods > 1:
            log.debug("An answer took over %.3f s, and is late. A larger --size-class leaves more time.", seconds)
        deadline = began + periods * seconds
        # Sleep alone isn't enough: on a busy machine, a process that has worked more is woken later.
        while time.process_time() < used + cost.processor and time.perf_counter() < deadline:
            hashlib.sha256(_BALLAST)
        time.sleep(max(deadline - time.perf_counter(), 0))
