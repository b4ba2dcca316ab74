"""A simulation: the federation's rounds, each client's personal stage, and the comparison with going alone."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from fedsocial.simulation.evaluation import evaluate
from fedsocial.simulation.federation import ROSTER, federate, simulated_sites
from fedsocial.simulation.partition import divide
from fedsocial.simulation.scenario import Scenario
from fedsocial_client.contributions.base import Personal
from fedsocial_client.data.client_data import Observed, fingerprint
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.federation.site import Site
from fedsocial_client.inference.personal_stage import fit_site
from fedsocial_client.inference.population import Population
from fedsocial_client.metrics import scores
from fedsocial_client.predictors import Predictor
from fedsocial_client.recommender import Recommender
from fedsocial_common.summary import Summary, gain
from fedsocial_common.tasks.base import Task
from fedsocial_server.app import Federation

log = logging.getLogger("fedsocial")

FITTING = "Fitting each client's personal model, and for comparison one on its data alone."


@dataclass(frozen=True)
class Result:
    """`--privacy paper` has no personal stage, and so no `outcomes` for one."""

    summary: Summary
    models: dict[str, Predictor]
    outcomes: dict[str, Outcome]


Ending = tuple[Outcome, Personal, Personal]  # of one client: what it was left with, its model, and its model alone
Engine = Callable[[Federation, dict[str, Site]], dict[str, Ending]]  # runs the rounds and the personal stage elsewhere


def simulate_federation(task: Task, scenario: Scenario, engine: Engine | None = None) -> Result:
    parts = divide(scenario.whole, scenario.simulation, task.settings.seed or 0)
    log.info("Simulating %d clients with %s rows.", len(parts), f"{len(scenario.whole.rows.users):,}")
    # With one seed, a run would otherwise repeat the noise of the run that it starts from.
    salt = (int(fingerprint(scenario.start), 16),) if scenario.start else ()
    sites = simulated_sites(task, parts, shares_with_friends=scenario.sharing.share_with_friends, salt=salt)
    del parts  # so that each client's tables are freed once it is done
    if engine is None:
        federation = federate(task, sites, start=scenario.start)
        log.info(FITTING)
        endings: dict[str, Ending] = {}
        for name in list(sites):
            endings[name] = _with_tables_of(next(iter(endings.values()), None), ending(sites.pop(name)))
    else:
        federation = Federation(task, sites.keys(), ROSTER, scenario.start)
        endings = engine(federation, sites)
    outcomes = {name: outcome for name, (outcome, _, _) in endings.items()}
    joined = {name: personal for name, (_, personal, _) in endings.items()}
    alone = {name: personal for name, (_, _, personal) in endings.items()}
    return compared(federation.summary(), joined, alone, scenario.test, outcomes)


def ending(site: Site) -> Ending:
    assert site.contributor and site.outcome
    fit = fit_site(site.contributor.task, site.client_data, site.others, site.outcome)
    return site.outcome, fit.joined, fit.alone


def _with_tables_of(first: Ending | None, own: Ending) -> Ending:
    """Every client has the same shared parameters and table of the catalogue, so one copy serves all."""
    outcome, joined, alone = own
    if first and isinstance(joined.model, Recommender) and isinstance(first[1].model, Recommender):
        outcome = replace(outcome, shared=first[0].shared)
        joined = replace(joined, model=replace(joined.model, table=first[1].model.table))
    return outcome, joined, alone


def compared(
    summary: Summary,
    joined: dict[str, Personal],
    alone: dict[str, Personal],
    test: Observed | None,
    outcomes: dict[str, Outcome],
) -> Result:
    models = {name: personal.model for name, personal in joined.items()}
    if test is None:
        both = [scores(personal.held_out for personal in each.values()) for each in (joined, alone)]
        cases = sum(int(personal.held_out.get("cases", 0)) for personal in joined.values())
    else:
        cases = len(test.users if summary["task"] == "rating" else test.users.names)
        both = [evaluate(Population({name: each[name].model for name in each}), test) for each in (joined, alone)]
    clients = {}
    for name in joined:
        own, own_alone = scores([joined[name].held_out]), scores([alone[name].held_out])
        clients[name] = {"held_out": own, "alone": own_alone, "gain": gain(own, own_alone) if own else None}
    measured_on = "the clients' held-out rows" if test is None else "the test rows"
    figures = {"measured_on": measured_on, "cases": cases, "test": both[0], "alone": both[1], "clients": clients}
    return Result(summary | figures, models, outcomes)
