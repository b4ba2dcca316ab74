"""A simulation in which one client scales its uploads."""

from dataclasses import replace

import numpy as np

from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial.simulation.partition import divide
from fedsocial.simulation.simulate import compared, ending
from fedsocial_common.tasks.registry import task_for


def summary_with_spoiler(scenario, factor):
    """The first client multiplies what it sends by `factor`."""
    task = task_for(scenario.spec)
    sites = simulated_sites(task, divide(scenario.whole, scenario.simulation, task.settings.seed or 0))
    guard = next(iter(sites.values())).guard
    honest = guard.release

    def scaled(*arguments):
        release = honest(*arguments)
        return replace(release, words=release.words * np.uint64(factor))

    guard.release = scaled
    federation = federate(task, sites)
    fits = {name: ending(site)[1] for name, site in sites.items()}
    return compared(scenario, federation.summary(), fits, {}).summary
