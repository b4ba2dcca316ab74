"""A finished run: what `predict`, `recommend` and the Python API answer from."""

import logging
from collections.abc import Iterable
from pathlib import Path

from fedsocial.population import Population, Table
from fedsocial_client.predictors import read_models
from fedsocial_common import storage, tables
from fedsocial_common.errors import InputError
from fedsocial_common.ids import Ids
from fedsocial_common.run_folder import RunFolder

log = logging.getLogger("fedsocial")


class FinishedRun:
    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        if not self.folder.models.exists():
            self.folder.charter()
            if storage.read_json(self.folder.description)["inputs"]["role"] == "server":
                raise InputError(f"{path} is a server's run folder, which knows no users. Give a client's.")
            raise InputError(f"The run in {path} isn't finished. Give the command that started it again.")
        self.summary = storage.read_json(self.folder.summary) if self.folder.summary.exists() else {}
        self.population = Population(read_models(self.folder.models))

    def predict(self, questions: tables.Source) -> Table:
        users, items = tables.read_questions(questions, with_items=not self.population.classifiers)
        self._note_strangers(users)
        if items is None:
            return self.population.label(users)
        return {"user": users.texts(), "item": items.texts(), "prediction": self.population.predict(users, items)}

    def recommend(self, users: Iterable[str] | None, k: int) -> Table:
        if k < 1:
            raise InputError(f"-k {k}: ask for at least one item.")
        asked = Ids.of(self.population.users() if users is None else users)
        self._note_strangers(asked)
        return self.population.recommend(asked, k)

    def _note_strangers(self, users: Ids) -> None:
        if strangers := [user for user in users.names.tolist() if user not in self.population.homes]:
            log.info(
                "%d users, such as %r, weren't in training, and get a new user's answer.", len(strangers), strangers[0]
            )
