"""A whole federation in this process: the real apps, on the in-process grid."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fedsocial import inputs
from fedsocial.answering.population import Population
from fedsocial.engines.local_grid import LocalGrid
from fedsocial.evaluation import evaluate, read_test
from fedsocial.paper.protocol import refuse_unpublished
from fedsocial.paper.training import train_as_published
from fedsocial.partition import divide
from fedsocial_client.app import answer, client_app
from fedsocial_client.guard import Guard, Simulated
from fedsocial_client.holdings import Holdings, Observed, fingerprint
from fedsocial_client.learners.base import Outcome, Personal
from fedsocial_client.ledger import Ledger
from fedsocial_client.metrics import scores
from fedsocial_client.outcomes import write_outcomes
from fedsocial_client.predictors import Predictor, write_models
from fedsocial_client.recommender import Recommender
from fedsocial_client.site import Site
from fedsocial_common import storage, tables
from fedsocial_common.charter import Charter
from fedsocial_common.flower import run_server_app
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.run_folder import RunFolder
from fedsocial_common.settings import Limits, PublicFiles, Sharing, Simulation, Training
from fedsocial_common.storage import Arrays
from fedsocial_common.summary import Summary, gain
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.registry import task_for
from fedsocial_common.warm_start import start_from
from fedsocial_server.app import Federation, server_app

log = logging.getLogger("fedsocial")

_ROSTER = "simulation"
FITTING = "Fitting each client's personal model, and for comparison one on its data alone."


@dataclass(frozen=True)
class Scenario:
    """All that a simulation is made from."""

    charter: Charter
    whole: Holdings
    test: Observed | None
    simulation: Simulation
    sharing: Sharing
    start: Arrays = field(default_factory=dict)  # shared parameters that an earlier run left

    @classmethod
    def read(cls, data: tables.Source, test: tables.Source | float | None, given: inputs.Given) -> "Scenario":
        data, given = inputs.locate(data, given)
        settings = Training.pick(given)
        whole = inputs.read_holdings(data, given, task=settings.task)
        charter = inputs.draw_up(given, whole)
        whole, held = read_test(test, whole, given)
        earlier = PublicFiles.pick({"start_from": given.get("start_from")}).start_from
        start = {} if earlier is None else start_from(earlier, offered_task(charter))
        return cls(charter, whole, held, Simulation.pick(given), Sharing.pick(given), start)

    def inputs(self) -> dict[str, object]:
        return {
            "role": "simulation",
            "--clients": self.simulation.clients,
            "--partition": self.simulation.partition,
            "--share-with-friends": self.sharing.share_with_friends,
            "--test": fingerprint(self.test),
            "--start-from": fingerprint(self.start),
            **self.whole.fingerprints(),
        }


@dataclass(frozen=True)
class Result:
    """`--privacy paper` has no personal stage, and so no `outcomes` for one."""

    summary: Summary
    models: dict[str, Predictor]
    outcomes: dict[str, Outcome]


Ending = tuple[Outcome, Personal, Personal]  # of one client: what it was left with, its model, and its model alone
Engine = Callable[[Federation, dict[str, Site]], dict[str, Ending]]  # runs the rounds and the personal stage elsewhere


def simulate_into(out: Path, scenario: Scenario, engine: Engine | None = None) -> Summary:
    """A finished run is left as it is. One that was cut short starts again."""
    with RunFolder(out).held() as folder:
        # A new folder is claimed only once there is a result, so that a mistake or a stop leaves it free.
        claim = partial(folder.claim, scenario.charter, scenario.inputs())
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


def offered_task(charter: Charter) -> Task:
    """Settings that don't go together are refused here, with the reason."""
    if charter.settings.privacy == "paper":
        refuse_unpublished(charter.settings)
    return task_for(charter)


def simulate(scenario: Scenario, engine: Engine | None = None) -> Result:
    task = offered_task(scenario.charter)
    parts = divide(scenario.whole, scenario.simulation, task.settings.seed or 0)
    if task.settings.privacy == "paper":
        summary, joined, alone = train_as_published(task, scenario.whole, parts)
        return _compared(summary, joined, alone, scenario.test, outcomes={})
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
        federation = Federation(task, sites.keys(), _ROSTER, scenario.start)
        endings = engine(federation, sites)
    outcomes = {name: outcome for name, (outcome, _, _) in endings.items()}
    joined = {name: personal for name, (_, personal, _) in endings.items()}
    alone = {name: personal for name, (_, _, personal) in endings.items()}
    return _compared(federation.summary(), joined, alone, scenario.test, outcomes)


def simulated_sites(
    task: Task,
    parts: Mapping[str, Holdings],
    *,
    shares_with_friends: bool = False,
    masked: bool = False,
    salt: tuple[int, ...] = (),
) -> dict[str, Site]:
    """Clients that allow just what the run asks for, each with a ledger of its own that isn't kept."""
    settings, keyrings = task.settings, Keyring.for_simulation(parts)
    limits = Limits(max_epsilon=settings.epsilon, max_delta=settings.delta, allow=("secure", settings.model))
    sites, names = {}, frozenset(parts)
    for number, (name, holdings) in enumerate(parts.items()):
        simulated = Simulated(None if settings.seed is None else (settings.seed, number, *salt), masked)
        guard = Guard(keyrings[name], names, limits, Ledger(), simulated)
        sites[name] = Site(guard, _ROSTER, holdings, shares_with_friends, task=task)
    return sites


def federate(
    task: Task,
    sites: Mapping[str, Site],
    make_grid: Callable[[Mapping[str, ClientApp]], Grid] = LocalGrid,
    start: Arrays | None = None,
) -> Federation:
    """Run the server's app and the sites' apps to the end."""
    federation = Federation(task, sites.keys(), _ROSTER, start or {})
    grid = make_grid({name: _app(site) for name, site in sites.items()})
    run_server_app(server_app(lambda grid, _: federation.run(grid)), grid)
    return federation


def _app(site: Site) -> ClientApp:
    def respond(message: Message, _: Context) -> RecordDict:
        content = answer(site, message)
        if site.failure is not None:
            raise site.failure
        return content

    return client_app(respond)


def ending(site: Site) -> Ending:
    assert site.learner and site.outcome
    return site.outcome, site.learner.personalise(site.outcome), site.learner.alone()


def _with_tables_of(first: Ending | None, own: Ending) -> Ending:
    """Every client has the same shared parameters and table of the catalogue, so one copy serves all."""
    outcome, joined, alone = own
    if first and isinstance(joined.model, Recommender) and isinstance(first[1].model, Recommender):
        outcome = replace(outcome, shared=first[0].shared)
        joined = replace(joined, model=replace(joined.model, table=first[1].model.table))
    return outcome, joined, alone


def _compared(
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
