"""Runs a scenario in its privacy mode, and stores the result."""

import logging
from functools import partial
from pathlib import Path

from fedsocial.experiments.paper.protocol import refuse_unpublished
from fedsocial.experiments.paper.training import train_as_published
from fedsocial.simulation.partition import divide
from fedsocial.simulation.scenario import Scenario
from fedsocial.simulation.simulate import Engine, Result, compared, simulate_federation
from fedsocial_client.data.outcome import write_outcomes
from fedsocial_client.inference.stored_models import write_models
from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.deployment import Turnout
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.summary import Summary
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.registry import task_for

log = logging.getLogger("fedsocial")


def simulate_into(out: Path, scenario: Scenario, engine: Engine | None = None) -> Summary:
    """A finished run is left as it is. One that was cut short starts again."""
    with RunFolder(out).held() as folder:
        # A new folder is claimed only once there is a result, so that a mistake or a stop leaves it free.
        claim = partial(folder.claim, scenario.spec, scenario.inputs())
        if folder.description.exists():
            claim()
        if folder.summary.exists():
            log.info("%s already holds this run.", out)
            return storage.read_json(folder.summary)
        result = simulate(scenario, engine)
        claim()
        if result.outcomes:
            write_outcomes(folder.shared, result.outcomes, {})
        write_models(folder.models, result.models)
        storage.write_json(folder.summary, result.summary)
        return result.summary


def offered_task(spec: RunSpec) -> Task:
    """Settings that don't go together are refused here, with the reason."""
    if spec.settings.privacy == "paper":
        refuse_unpublished(spec.settings)
    return task_for(spec)


def simulate(scenario: Scenario, engine: Engine | None = None) -> Result:
    task = offered_task(scenario.spec)
    if task.settings.privacy != "paper":
        return simulate_federation(task, scenario, engine)
    if scenario.turnout != Turnout():
        raise InputError("--privacy paper samples its own devices. Leave out --dropout and --sample.")
    parts = divide(scenario.whole, scenario.simulation, task.settings.seed or 0)
    return compared(*train_as_published(task, scenario.whole, parts), scenario.test, outcomes={})
