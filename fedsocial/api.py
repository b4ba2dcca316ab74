"""The Python API: the commands' own code, with data frames in and out."""

import html
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from fedsocial.device import on_device
from fedsocial.experiments.modes import simulate_into
from fedsocial.runtimes.deployment import run_client
from fedsocial.serving import updating
from fedsocial.serving.explaining import Explanations, as_table
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.simulation.scenario import Scenario
from fedsocial_common.data.tables import Source, schemas
from fedsocial_common.errors import InputError
from fedsocial_common.settings.base import refuse_unknown
from fedsocial_common.settings.data import DataFiles
from fedsocial_common.settings.groups import CLIENT_GROUPS, SIMULATION_GROUPS
from fedsocial_common.settings.training import Hardware
from fedsocial_common.summary import Summary, in_words

Folder = str | PathLike[str]
Id = str | int


class Run:
    """A client's or a simulation's finished run. Ids are text: one given as a number comes back as text."""

    def __init__(self, folder: Folder) -> None:
        self.folder = Path(folder)
        self._finished = FinishedRun(self.folder)
        self._temporary: tempfile.TemporaryDirectory[str] | None = None

    @property
    def summary(self) -> Summary:
        return self._finished.summary

    @property
    def history(self) -> pd.DataFrame:
        """A row for each gradient round. Only exact sums reveal a loss, and only the server keeps a history."""
        return pd.DataFrame(self.summary.get("history", []))

    def predict(self, questions: Source) -> pd.DataFrame:
        """A prediction for each row's user and item, in the order asked; for classification, each user's labels."""
        return pd.DataFrame(self._finished.predict(questions))

    def recommend(self, users: Id | Iterable[Id] | None = None, k: int = 20) -> pd.DataFrame:
        """The best k items that each user doesn't have. By default, for all users."""
        return pd.DataFrame(self._finished.recommend(None if users is None else _texts(users), k))

    def explain(self, user: Id, item: Id | None = None) -> pd.DataFrame:
        """The items and friends behind a score, whose shares add up to it. By default, of the first recommendation."""
        return pd.DataFrame(as_table(self._explanations.of(str(user), None if item is None else str(item))))

    def recommend_new(
        self,
        items: "Iterable[Id] | Mapping[Id, float] | pd.Series[float]" = (),
        friends: Iterable[Id] = (),
        k: int = 20,
    ) -> pd.DataFrame:
        """For someone whom the run doesn't know, from items that they like, or their ratings, and their friends."""
        found = self._explanations.for_newcomer(_ratings(items), _texts(friends), k)
        rows = [(each.item, rank, each.score) for rank, each in enumerate(found, 1)]
        return pd.DataFrame(rows, columns=["item", "rank", "score"])

    def update(self, data: Source, *, replace: bool = False, confirm: bool = False, **options: Any) -> None:
        """Take in more rows, or with `replace` these in place of the earlier ones. `options` are the data options."""
        refuse_unknown(options, DataFiles)
        updating.update(self.folder, data, options, replacing=replace, confirmed=confirm)
        self._finished = FinishedRun(self.folder)
        vars(self).pop("_explanations", None)

    def save(self, folder: Folder) -> None:
        """Copy the run into a new folder, which the commands and `Run` can open."""
        if Path(folder).exists():
            raise InputError(f"{folder} exists, and isn't overwritten. Choose a new folder.")
        shutil.copytree(self.folder, folder)

    @cached_property
    def _explanations(self) -> Explanations:
        return Explanations(self._finished)

    def __repr__(self) -> str:
        return in_words(self.summary)

    def _repr_html_(self) -> str:
        return "<br>".join(map(html.escape, repr(self).splitlines()))


def simulate(data: Source, *, test: Source | float | None = None, out: Folder | None = None, **settings: Any) -> Run:
    """As `fedsocial simulate`, whose flags are the `settings`. Without `out`, the run lasts as long as the object."""
    refuse_unknown(settings, *SIMULATION_GROUPS, Hardware)
    if isinstance(settings.get("start_from"), Run):
        settings["start_from"] = settings["start_from"].folder
    scenario = Scenario.read(data, test, settings)
    temporary = tempfile.TemporaryDirectory(prefix="fedsocial-")
    folder = Path(temporary.name if out is None else out)
    with on_device(settings):
        simulate_into(folder, scenario)
    run = Run(folder)
    run._temporary = temporary
    return run


def client(data: Source, *, kit: Folder, out: Folder, server: str | None = None, **settings: Any) -> Run:
    """As `fedsocial client`, whose flags are the `settings`."""
    refuse_unknown(settings, *CLIENT_GROUPS)
    with on_device(settings):
        run_client(Path(kit), data, server, Path(out), settings)
    return Run(out)


def _ratings(items: Any) -> dict[str, float | None]:
    """A Series of numbers maps items to ratings, as `frame.set_index("item").rating` does, unless it is of ids."""
    if isinstance(items, pd.Series) and pd.api.types.is_numeric_dtype(items):
        name, index = str(items.name or ""), items.index
        by_item = index.name or not pd.api.types.is_integer_dtype(index) or schemas.is_known(name)
        unnamed = not name and not index.equals(pd.RangeIndex(len(index)))
        if (by_item or unnamed) and not schemas.candidates([name], schemas.ITEM):
            items = items.dropna().to_dict()
    if isinstance(items, Mapping):
        return dict(zip(_texts(items), items.values(), strict=True))
    return dict.fromkeys(_texts(items))


def _texts(ids: Id | Iterable[Id]) -> list[str]:
    if hasattr(ids, "columns"):
        raise InputError('Ids must be one column, such as frame["user"], and not a whole data frame.')
    return [str(each) for each in ids] if isinstance(ids, Iterable) and not isinstance(ids, str) else [str(ids)]
