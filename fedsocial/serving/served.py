"""The version of a run that a server answers from."""

from functools import cached_property
from pathlib import Path

from fedsocial.serving.explaining import Explanations
from fedsocial.serving.finished_run import FinishedRun


class Served:
    """One version of a run's models."""

    def __init__(self, folder: Path) -> None:
        self.version = _version(FinishedRun.require_finished(folder).models)
        self.run = FinishedRun(folder)
        self.population, self.users = self.run.population, self.run.population.users()
        # The first answer of each model sorts its items, which no request should wait for.
        for model in [] if self.population.classifiers else self.population.models:
            model.prepare()

    @cached_property
    def explanations(self) -> Explanations:
        return Explanations(self.run)

    def current(self) -> "Served":
        """`fedsocial update` replaces the models while the server runs."""
        return self if _version(self.run.folder.models) == self.version else Served(self.run.folder.path)


def _version(file: Path) -> int:
    return file.stat().st_mtime_ns
