"""A site's own network: the federation's training, with this site as its only client and sums that go nowhere."""

from typing import Any

import numpy as np

from fedsocial_client.contributions.base import Contributor
from fedsocial_common.privacy.clipping import bounded_sum
from fedsocial_common.privacy.release import Total
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.state import TrainingState


def train_alone(own: Contributor[Any]) -> Arrays:
    """The final parameters, for a contributor from `for_itself`."""
    task, state = own.task, TrainingState(own.task.initial())
    while step := state.next_step(task):
        inputs, layout = state.inputs(task, step), task.layout(step.stage.purpose, state.shared)
        sums = bounded_sum(own.contributions(step.stage.purpose, inputs, step.index), layout, clip=False)
        state.apply(task, step, Total.of(sums.view(np.uint64), layout, 0))
    return task.final(state.shared)  # type: ignore[no-any-return]
