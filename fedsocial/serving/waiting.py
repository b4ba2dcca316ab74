"""The events that a model hasn't taken in yet, in memory."""

import threading
from collections.abc import Sequence

from fedsocial.serving.event_log import EventLog
from fedsocial.serving.events import Limits, NewEvent, News, news_of


class Waiting:
    """A user's `news` is replaced and never changed, so other threads may read it without a lock."""

    def __init__(self, log: EventLog, taken: int, limits: Limits) -> None:
        self.log, self.taken, self._limits = log, taken, limits
        self.news: dict[str, News] = {}
        self.count, self.last, self._erasures = 0, taken, 0
        self._lock = threading.Lock()
        self.catch_up()

    def store(self, events: Sequence[NewEvent]) -> None:
        self.log.add([event.checked(self._limits) for event in events])

    def catch_up(self) -> None:
        """With what this process or another has stored or erased."""
        with self._lock:
            found = self.log.read(self.last)
            if found.erasures == self._erasures:
                self.news |= news_of(found.events, self._limits, self.news)
                self.count += len(found.events)
            else:
                found = found if self.last == self.taken else self.log.read(self.taken)
                self.news, self.count = news_of(found.events, self._limits), len(found.events)
            self.last, self._erasures = found.last, found.erasures
