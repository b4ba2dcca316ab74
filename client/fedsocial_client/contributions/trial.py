"""Before it joins a private run, a client checks on its own hardware that users' terms don't depend on each other."""

from dataclasses import replace

import numpy as np

from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.made_up import made_up_data
from fedsocial_common.data.ids import as_names
from fedsocial_common.errors import FedsocialError
from fedsocial_common.privacy.clipping import Integers, bounded_sum
from fedsocial_common.privacy.release import Total
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.registry import task_for
from fedsocial_common.tasks.state import TrainingState

# More users than the widest vector registers hold numbers, in groups that leave different tails.
_ROWS_EACH, _ITEMS, _CUTS = (9, 1, 30, 4, 17, 12, 2) * 11, 48, (1, 4, 41)


class InexactError(FedsocialError):
    pass


def require_exact_sums(task: Task, width: int | None = None) -> None:
    """Each release of a small run on made-up users must equal the sum of its groups of users, to the last bit."""
    settings = task.settings.model_copy(update={"rounds": 1, "width": width or task.settings.width})
    spec = replace(task.spec, settings=settings, item_features=None)
    if spec.settings.task != "classification":
        spec = replace(spec, catalogue=as_names(f"{number:02}" for number in range(_ITEMS)))
    task, everyone, random = task_for(spec), made_up_data(spec, _ROWS_EACH), np.random.default_rng(0)
    groups = [_only(everyone, users) for users in np.split(np.arange(len(_ROWS_EACH)), _CUTS)]
    state = TrainingState(task.initial())
    while step := state.next_step(task):
        purpose, inputs = step.stage.purpose, state.inputs(task, step)
        # Weights that start at zero would hide what they later let through.
        for name in inputs.keys() & {"weights", "head"}:
            inputs[name] = inputs[name] + random.normal(0, 0.3, len(inputs[name])).astype(np.float32)
        whole = _sum(task, everyone, purpose, inputs)
        if not np.array_equal(whole, sum(_sum(task, group, purpose, inputs) for group in groups)):
            raise InexactError(
                f"On this machine, --model {task.settings.model} rounds a user's {purpose} differently depending on "
                "who else is there. A lying server could magnify that, and ε would be false, so nothing was spent. "
                "Try --device cpu, the PyTorch of constraints.txt, or another model."
            )
        state.apply(task, step, Total.of(whole.view(np.uint64), task.layout(purpose, inputs), 0.01))


def _sum(task: Task, client_data: ClientData, purpose: str, inputs: Arrays) -> Integers:
    terms = contributor_for(task.settings.task)(task, client_data, ()).contributions(purpose, inputs, 0)
    return bounded_sum(terms, task.layout(purpose, inputs), clip=True)


def _only(everyone: ClientData, users: np.ndarray) -> ClientData:
    rows = everyone.rows.take(np.isin(everyone.rows.users.codes, users))
    return ClientData(rows, features=everyone.features and everyone.features.take(users))
