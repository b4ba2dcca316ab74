"""From a task to what a client does for it."""

import importlib
from typing import Any

from fedsocial_client.learners.base import Learner


def learner_for(task: str) -> type[Learner[Any]]:
    """The learner of the task `name` is the class `NameLearner` in the module `name`."""
    module = importlib.import_module(f"fedsocial_client.learners.{task}")
    kind: type[Learner[Any]] = getattr(module, f"{task.capitalize()}Learner")
    return kind
