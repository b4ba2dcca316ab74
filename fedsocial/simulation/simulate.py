"""A simulation: the federation's rounds, each client's personal stage, and the comparison with going alone."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from fedsocial.simulation.federation import ROSTER, federate, simulated_sites
from fedsocial.simulation.figures import figures_of
from fedsocial.simulation.partition import divide
from fedsocial.simulation.scenario import Scenario
from fedsocial_client.data.client_data import Observed, fingerprint
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.federation.site import Site
from fedsocial_client.inference.personal_stage import SiteFit, fit_site
from fedsocial_client.inference.stored_models import Predictor
from fedsocial_common.summary import Summary
from fedsocial_common.tasks.base import Task
from fedsocial_server.app import Federation

log = logging.getLogger("fedsocial")

FITTING = "Fitting each client's own network and personal model."


@dataclass(frozen=True)
class Result:
    """`--privacy paper` has no personal stage, and so no `outcomes` for one."""

    summary: Summary
    models: dict[str, Predictor]
    outcomes: dict[str, Outcome]


Ending = tuple[Outcome, SiteFit]  # of one client
Engine = Callable[[Federation, dict[str, Site]], dict[str, Ending]]  # runs the rounds and the personal stage elsewhere


def simulate_federation(task: Task, scenario: Scenario, engine: Engine | None = None) -> Result:
    parts = divide(scenario.whole, scenario.simulation, task.settings.seed or 0)
    log.info("Simulating %d clients with %s rows.", len(parts), f"{len(scenario.whole.rows.users):,}")
    # With one seed, a run would otherwise repeat the noise of the run that it starts from.
    salt = (int(fingerprint(scenario.start), 16),) if scenario.start else ()
    sites = simulated_sites(task, parts, shares_with_friends=scenario.sharing.share_with_friends, salt=salt)
    del parts  # so that each client's tables are freed once it is done
    if engine is None:
        federation = federate(task, sites, start=scenario.start, turnout=scenario.turnout)
        log.info(FITTING)
        endings = {name: ending(_sharing_parameters(sites.pop(name), federation)) for name in list(sites)}
    else:
        federation = Federation(task, sites.keys(), ROSTER, scenario.start, turnout=scenario.turnout)
        endings = engine(federation, sites)
    fits, outcomes = (
        {name: fit for name, (_, fit) in endings.items()},
        {name: each[0] for name, each in endings.items()},
    )
    return compared(federation.summary(), fits, scenario.test, outcomes)


def ending(site: Site) -> Ending:
    assert site.task and site.outcome
    sole = not site.others and not site.task.settings.private
    return site.outcome, fit_site(site.task, site.client_data, site.others, site.outcome, sole=sole)


def compared(summary: Summary, fits: dict[str, SiteFit], test: Observed | None, outcomes: dict[str, Outcome]) -> Result:
    return Result(summary | figures_of(fits, test), {name: fit.joined.model for name, fit in fits.items()}, outcomes)


def _sharing_parameters(site: Site, federation: Federation) -> Site:
    """Every client has the same shared parameters, so one read-only copy serves all."""
    assert site.final
    shared = federation.task.final(federation.progress.shared)
    for array in shared.values():
        array.flags.writeable = False
    site.final = replace(site.final, outcome=replace(site.final.outcome, shared=shared))
    return site
