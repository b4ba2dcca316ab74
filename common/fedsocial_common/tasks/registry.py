"""From `--task` to a task."""

import importlib

from fedsocial_common.run_spec import RunSpec
from fedsocial_common.tasks.base import Task


def task_for(spec: RunSpec) -> Task:
    """The task `name` is the class `Name` in the module `name`."""
    name = spec.settings.task
    kind: type[Task] = getattr(importlib.import_module(f"fedsocial_common.tasks.{name}"), name.capitalize())
    return kind(spec)
