"""A finished run: what `predict`, `recommend` and the Python API answer from."""

import logging
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fedsocial_client.inference.population import Population, Table
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_client.inference.stored_models import read_models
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
        self._upgraded: dict[int, SiteModel] = {}

    @staticmethod
    def require_finished(path: Path) -> RunFolder:
        folder = RunFolder(path)
        if not folder.models.exists():
            folder.spec()
            if storage.read_json(folder.description)["inputs"]["role"] == "server":
                raise InputError(f"{path} is a server's run folder, which knows no users. Give a client's.")
            raise InputError(f"The run in {path} isn't finished. Give the command that started it again.")
        return folder

    @cached_property
    def is_simulation(self) -> bool:
        return bool(storage.read_json(self.folder.description)["inputs"]["role"] != "client")

    def require_personal_stage(self) -> None:
        if not self.folder.shared.exists() and self.folder.spec().settings.privacy == "paper":
            raise InputError("A run of --privacy paper has no personal stage to explain or update. Use another mode.")

    @cached_property
    def task(self) -> "Task":
        """Unlike predicting, this needs PyTorch."""
        from fedsocial_common.tasks.registry import task_for

        self.require_personal_stage()
        return task_for(self.folder.spec())

    @cached_property
    def outcomes(self) -> dict[str, "Outcome"]:
        """What the federation left each client with."""
        from fedsocial_client.data.outcome import read_outcomes
        from fedsocial_client.inference.refitting import migrated

        return migrated(self.task, read_outcomes(self.folder.shared)[0])

    def in_todays_form(self, number: int) -> SiteModel:
        """That client's model. One of format 1 can't fold a user in, so it is fitted afresh, in memory."""
        model, name = self.population.models[number], list(self.models)[number]
        if not model.is_of_format_1:
            return model
        if number not in self._upgraded:
            from fedsocial_client.inference.refitting import upgraded

            self._upgraded[number] = upgraded(self.task, model, name, self.outcomes[name])
        return self._upgraded[number]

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
