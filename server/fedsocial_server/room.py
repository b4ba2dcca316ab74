"""Bounds the memory that large messages take while they are on their way, however many clients there are."""

import threading
from concurrent.futures import Future
from typing import Any

from fedsocial_common.protocol import wire

BYTES = 2**27  # a message is copied a few times on its way, so the memory that they take is a small multiple of this
_FEWEST_PLACES = 8  # so that a few stalled clients, whatever sizes they claim, hold up nobody


class Room:
    """For one batch of exchanges, each of which is known by the future of its answer."""

    def __init__(self) -> None:
        self._taken: dict[Future[Any], int] = {}
        self._changed = threading.Condition()

    def take(self, answer: Future[Any], size: int) -> None:
        """Wait until a message of this size fits, or its answer is no longer awaited."""
        if size < wire.LARGE_BYTES:
            return
        claim = min(size, BYTES // _FEWEST_PLACES)
        self.free(answer)
        with self._changed:
            self._changed.wait_for(lambda: answer.done() or sum(self._taken.values()) + claim <= BYTES)
            if not answer.done():
                self._taken[answer] = claim
            self._changed.notify()  # there may be room for the next too. Waking all would cost N² for N clients

    def free(self, answer: Future[Any]) -> None:
        with self._changed:
            if self._taken.pop(answer, 0):
                self._changed.notify()

    def close(self) -> None:
        """Once every answer is done or cancelled."""
        with self._changed:
            self._changed.notify_all()
