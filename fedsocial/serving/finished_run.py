"""A finished run: what `predict`, `recommend` and the Python API answer from."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from fedsocial_client.inference.population import Population, Table
from fedsocial_client.predictors import read_models
from fedsocial_common.data import tables
from fedsocial_common.data.ids import Ids
from fedsocial_common.data.tables.columns import some
from fedsocial_common.errors import InputError
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder

if TYPE_CHECKING:
    from fedsocial_client.data.outcome import Outcome
    from fedsocial_common.tasks.base import Task

log = logging.getLogger("fedsocial")


class FinishedRun:
    def __init__(self, path: Path) -> None:
        self.folder = self.require_finished(path)
        self.summary = storage.read_json(self.folder.summary) if self.folder.summary.exists() else {}
        self.models = read_models(self.folder.models)
        self.population = Population(self.models)

    @staticmethod
    def require_finished(path: Path) -> RunFolder:
        folder = RunFolder(path)
        if not folder.models.exists():
            folder.spec()
            if storage.read_json(folder.description)["inputs"]["role"] == "server":
                raise InputError(f"{path} is a server's run folder, which knows no users. Give a client's.")
            raise InputError(f"The run in {path} isn't finished. Give the command that started it again.")
        return folder

    def trained(self) -> tuple["Task", dict[str, "Outcome"]]:
        """What the federation left each client with. Unlike predicting, working with that needs PyTorch."""
        from fedsocial_client.data.outcome import read_outcomes
        from fedsocial_common.tasks.registry import task_for

        spec = self.folder.spec()
        if spec.settings.privacy == "paper":
            raise InputError("A run of --privacy paper has no personal stage to explain or update. Use another mode.")
        return task_for(spec), read_outcomes(self.folder.shared)[0]

    def predict(self, questions: tables.Source) -> Table:
        users, items = tables.read_questions(questions, with_items=not self.population.classifiers)
        self.note_strangers(users)
        if items is None:
            return self.population.label(users)
        return self.population.predictions(users, items)

    def recommend(self, users: Iterable[str] | None, k: int) -> Table:
        if k < 1:
            raise InputError(f"-k {k}: ask for at least one item.")
        asked = Ids.of(self.population.users() if users is None else users)
        self.note_strangers(asked)
        return self.population.recommend(asked, k)

    def note_strangers(self, users: Ids) -> None:
        if strangers := [user for user in users.names.tolist() if user not in self.population.homes]:
            log.info("The run doesn't know %s, and answers as for a new user.", some(strangers))
