"""After the last round, a site fits its own model, and measures it against going alone."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsocial_client.contributions.base import Personal
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.metrics import scores
from fedsocial_client.predictors import write_models
from fedsocial_common.tasks.base import Task


@dataclass(frozen=True)
class SiteFit:
    joined: Personal
    alone: Personal

    def write(self, path: Path, client: str) -> None:
        write_models(path, {client: self.joined.model})

    def figures(self) -> dict[str, Any]:
        """The part of the client's summary that is about accuracy."""
        return {
            "measured_on": "this client's held-out rows",
            "cases": int(self.joined.held_out.get("cases", 0)),
            "test": scores([self.joined.held_out]),
            "alone": scores([self.alone.held_out]),
        }


def fit_site(task: Task, client_data: ClientData, elsewhere: Collection[str], outcome: Outcome) -> SiteFit:
    contributor = contributor_for(task.settings.task)(task, client_data, elsewhere)
    return SiteFit(contributor.personalise(outcome), contributor.alone())
