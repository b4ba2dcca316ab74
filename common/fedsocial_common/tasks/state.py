"""How far a task's plan has come. A server and a site that trains its own network step through it alike."""

from dataclasses import dataclass, field

import numpy as np

from fedsocial_common.errors import FedsocialError
from fedsocial_common.privacy.release import Total
from fedsocial_common.store.storage import Arrays, all_finite
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.plan import Step, next_step
from fedsocial_common.tasks.warm_start import keep_vectors


class NotFiniteError(FedsocialError):
    pass


@dataclass
class TrainingState:
    shared: Arrays
    done: dict[str, int] = field(default_factory=dict)  # finished steps of each purpose

    def next_step(self, task: Task, *, budget: float | None = None, spent: float = 0) -> Step | None:
        return next_step(task.plan(self.shared), self.done, budget=budget, spent=spent)

    def inputs(self, task: Task, step: Step) -> Arrays:
        """What clients are sent for the step."""
        return {name: self.shared[name] for name in task.inputs(step.stage.purpose)}

    def apply(self, task: Task, step: Step, total: Total) -> float | None:
        """Update the shared parameters with the step's sum. Returns the loss, if the sum reveals one.

        Raises NotFiniteError, and changes nothing, if a parameter would be NaN or infinite.
        """
        try:
            changed = keep_vectors(self.shared, task.server_update(step, self.shared, total))
        except np.linalg.LinAlgError:
            raise NotFiniteError(f"The sum of the {step.stage.purpose} is none that users could give.") from None
        loss = changed.pop("loss", None)
        if not all_finite(changed):
            raise NotFiniteError(f"The sum of the {step.stage.purpose} would make a parameter NaN or infinite.")
        self.shared = self.shared | changed
        self.done[step.stage.purpose] = step.index + 1
        return None if loss is None or not np.isfinite(loss) else float(loss)
