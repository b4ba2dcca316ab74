"""The version of a run that a server answers from, and how it follows updates and swaps."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from fedsocial.serving.event_log import EventLog, taken_file
from fedsocial.serving.events import NewEvent, News
from fedsocial.serving.explaining import Explanations
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.serving.neighbours import Neighbours
from fedsocial_common.errors import FedsocialError
from fedsocial_common.store.run_folder import RunFolder

log = logging.getLogger("fedsocial")

_PAUSE = 0.1  # seconds between two looks at the folder
_QUICK_TO_LOAD = 2_000_000  # bytes. Requests wait for a smaller model, and get the old one while a larger one loads

Version = tuple[int, ...]


class Served:
    """One version of a run's models. It does now what no request should wait for."""

    def __init__(self, folder: Path, *, takes_events: bool = False) -> None:
        self.run = run = FinishedRun(folder)
        self.population, self.users = run.population, run.population.users()
        run.spec  # noqa: B018  (read now, since the folder may be gone by the time it is needed)
        if self.population.classifiers:
            return
        for model in self.population.models:
            model.prepare()
        if (takes_events or run.waiting.news) and run.has_personal_stage:
            for model in self.population.models:  # the first fold-in imports PyTorch and builds the networks
                for user in model.users[:1].tolist():
                    run.with_news({user: News()})

    @cached_property
    def explanations(self) -> Explanations:
        return Explanations(self.run)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.run)


class Following:
    """Answers come from the last version that could be loaded. `trouble` says why a later one couldn't."""

    def __init__(self, folder: Path, *, takes_events: bool) -> None:
        self.folder, self._takes_events, self._files = folder, takes_events, RunFolder(folder)
        self._models = self._files.models
        FinishedRun.require_finished(folder)
        if takes_events:  # so that a folder that can't be written is noticed now
            EventLog.of(folder).add([])
        self._version = self._stored_version()
        self._latest = Served(folder, takes_events=takes_events)
        self.trouble: str | None = None
        self.loaded_at = time.time()
        self._loading, self._swapping = threading.Lock(), threading.Lock()

    def __call__(self) -> Served:
        if self._version[1] < _QUICK_TO_LOAD:
            self.refresh(only_if_quick=True)
        return self._latest

    def start(self) -> None:
        threading.Thread(target=self._follow, daemon=True).start()

    def refresh(self, *, only_if_quick: bool = False) -> None:
        try:
            if (version := self._stored_version()) == self._version:
                return
            if only_if_quick and version[1] >= _QUICK_TO_LOAD:
                return
            with self._loading:
                if (version := self._stored_version()) != self._version:
                    self._load(version)
        except OSError:
            pass  # `problem` tells, and the old version goes on answering

    def problem(self) -> str | None:
        """It holds no path, since anyone may ask."""
        if not self._models.exists():
            return "The run folder is gone or isn't finished. Answers come from the model in memory."
        return self.trouble

    def add_events(self, events: Sequence[NewEvent]) -> None:
        self._latest.run.store_events(events)
        self.catch_up()

    def catch_up(self) -> None:
        with self._swapping:
            self._latest.run.waiting.catch_up()

    def _load(self, version: Version) -> None:
        try:
            newer = Served(self.folder, takes_events=self._takes_events)
            with self._swapping:  # an event that came during the load is in the new version before it answers
                newer.run.waiting.catch_up()
                older, self._latest = self._latest, newer
            del older  # it takes a while to free, which no event should wait for
            self.trouble, self.loaded_at = None, time.time()
        except Exception as error:
            self.trouble = "The run folder can't be opened. Answers come from the model in memory."
            log.warning("Can't open %s, so the earlier model goes on answering: %s", self.folder, error)
        self._version = version

    def _follow(self) -> None:
        while True:
            time.sleep(_PAUSE)
            self.refresh()
            with suppress(FedsocialError):  # a request that writes is told
                self.catch_up()

    def _stored_version(self) -> Version:
        """An update writes the models first, and then the summary and which events it took in."""
        models = self._models.stat()
        later = (file.stat().st_mtime_ns for file in (self._files.summary, taken_file(self.folder)) if file.exists())
        return models.st_ino, models.st_size, models.st_mtime_ns, *later
