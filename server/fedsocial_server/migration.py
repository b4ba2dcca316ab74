"""Takes a run of format 1, finished or not, over into today's plan."""

import logging

import numpy as np

from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.plan import GRADIENTS, RESERVE, Allowance
from fedsocial_server.checkpoints import Progress

log = logging.getLogger("fedsocial")


def take_over(task: Task, progress: Progress, finished: Arrays) -> bool:
    """Changes nothing in a run of today's format. Gives whether the run is to end with the parameters that it has."""
    stored, budget = progress.shared | finished, Allowance.of(task.settings).budget
    migrated = task.migrate(stored)
    progress.shared = task.initial() | migrated
    _price(task, progress, budget)
    if finished or migrated is stored or task.settings.task != "ranking":
        return bool(finished)
    # Format 1 learnt ranking's vectors by gradient rounds, which today's stages can't go on from.
    if progress.journal.spent > budget / 2:
        log.info("This run of version 0.1 has spent most of its budget, and ends here. Its users keep the rest.")
        return True
    log.info("This run of version 0.1 begins again, on what it has left of its budget.")
    progress.done, progress.history = {}, []
    progress.shared["vectors"] = np.zeros_like(progress.shared["vectors"])
    return False


def _price(task: Task, progress: Progress, budget: float) -> None:
    """Format 1 kept no cost for a purpose. Each is taken to have cost what the plan says, and gradients the rest."""
    left = progress.journal.spent
    if not left or any(tally.rho for tally in progress.tallies.values()):
        return
    for stage in task.plan(progress.shared):
        if tally := progress.tallies.get(stage.purpose):
            tally.rho = left if stage.purpose == GRADIENTS else min(budget * (1 - RESERVE) * stage.share, left)
            tally.clients, left = dict.fromkeys(tally.clients, (1, tally.rho)), left - tally.rho
