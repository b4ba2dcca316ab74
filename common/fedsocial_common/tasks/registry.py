"""From `--task` to a task."""

import importlib

from fedsocial_common.charter import Charter
from fedsocial_common.tasks.base import Task


def task_for(charter: Charter) -> Task:
    """The task `name` is the class `Name` in the module `name`."""
    name = charter.settings.task
    kind: type[Task] = getattr(importlib.import_module(f"fedsocial_common.tasks.{name}"), name.capitalize())
    return kind(charter)
