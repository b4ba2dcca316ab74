"""From a task to what a client does for it."""

import importlib
from typing import Any

from fedsocial_client.contributions.base import Contributor


def contributor_for(task: str) -> type[Contributor[Any]]:
    """The contributor of the task `name` is the class `NameContributor` in the module `name`."""
    module = importlib.import_module(f"fedsocial_client.contributions.{task}")
    kind: type[Contributor[Any]] = getattr(module, f"{task.capitalize()}Contributor")
    return kind
