"""From `--task` to a task."""

import importlib

from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.tasks.base import Task


def task_for(spec: RunSpec) -> Task:
    """The task `name` is the class `Name` in the module `name`."""
    name = spec.settings.task
    kind: type[Task] = getattr(importlib.import_module(f"fedsocial_common.tasks.{name}"), name.capitalize())
    return with_known_shares(kind(spec))


def with_known_shares(task: Task) -> Task:
    if shares := task.settings.share_of_purpose:
        purposes = [stage.purpose for stage in task.plan(task.initial())]
        if unknown := [name for name in shares if name not in purposes]:
            raise InputError(f"--shares {unknown[0]}: this run's budget goes to {', '.join(purposes)}. Name those.")
    return task
