"""How far a task's plan has come. A server and a site that trains its own network step through it alike."""

from dataclasses import dataclass, field

import numpy as np

from fedsocial_common.errors import FedsocialError
from fedsocial_common.privacy.release import Total
from fedsocial_common.store.storage import Arrays, all_finite
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.optimiser import at_rate
from fedsocial_common.tasks.plan import Stage, Step, next_step, with_shares
from fedsocial_common.tasks.warm_start import keep_vectors


class NotFiniteError(FedsocialError):
    pass


@dataclass
class TrainingState:
    shared: Arrays
    done: dict[str, int] = field(default_factory=dict)  # finished steps of each purpose

    def plan(self, task: Task) -> list[Stage]:
        return with_shares(task.plan(self.shared), task.settings.share_of_purpose)

    def next_step(self, task: Task, *, budget: float | None = None, spent: float = 0) -> Step | None:
        return next_step(self.plan(task), self.done, budget=budget, spent=spent)

    def inputs(self, task: Task, step: Step) -> Arrays:
        """What clients are sent for the step."""
        return {name: self.shared[name] for name in task.inputs(step.stage.purpose)}

    def apply(self, task: Task, step: Step, total: Total) -> float | None:
        """Update the shared parameters with the step's sum. Returns the loss, if the sum reveals one.

        Raises NotFiniteError, and changes nothing, if a parameter would be NaN or infinite.
        """
        try:
            changed = task.server_update(step, self.shared, total)
        except np.linalg.LinAlgError:
            raise NotFiniteError(f"The sum of the {step.stage.purpose} is none that users could give.") from None
        changed = keep_vectors(self.shared, at_rate(self.shared, changed, task.settings.learning_rate))
        loss = changed.pop("loss", None)
        if not all_finite(changed):
            raise NotFiniteError(f"The sum of the {step.stage.purpose} would make a parameter NaN or infinite.")
        self.shared = self.shared | changed
        self.done[step.stage.purpose] = step.index + 1
        return None if loss is None or not np.isfinite(loss) else float(loss)
