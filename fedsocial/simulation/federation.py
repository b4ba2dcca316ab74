"""The real apps of a server and its clients, on the in-process grid."""

from collections.abc import Callable, Collection, Mapping, MutableMapping
from dataclasses import replace

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fedsocial.simulation.dropouts import with_dropouts
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial.simulation.shortcuts import Conduct, SimulatedGuard, SimulatedSite, UnmaskedGuard
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.federation.app import answer, client_app
from fedsocial_client.federation.reader import ParameterReader
from fedsocial_client.federation.site import Site
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.privacy.members import Members
from fedsocial_common.protocol.flower import run_server_app
from fedsocial_common.settings.deployment import Limits, Turnout
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_server.app import Federation, server_app

ROSTER = "simulation"


def simulated_sites(
    task: Task,
    parts: Mapping[str, ClientData],
    *,
    shares_with_friends: bool = False,
    masked: bool = False,
    salt: tuple[int, ...] = (),
    ledgers: MutableMapping[str, Ledger] | None = None,
    colluders: int = 1,
    conduct: Conduct | None = None,
) -> dict[str, Site]:
    """Clients whose limit for a user is the run's --epsilon.

    Each finds its ledger in `ledgers`, or puts a new one there. Give the same mapping to the next run, whose spec must
    have an id of its own, and users go on from what they have spent.
    """
    settings, keyrings, members = task.settings, Keyring.for_simulation(parts), _members(parts, colluders)
    allowed = ("secure", settings.model)
    limits = Limits(max_epsilon=settings.epsilon, max_delta=settings.delta, colluders=colluders, allow=allowed)
    sites, reader, kept = dict[str, Site](), ParameterReader(), {} if ledgers is None else ledgers
    for number, (name, client_data) in enumerate(parts.items()):
        ledger = kept.setdefault(name, Ledger())
        seed = None if settings.seed is None else (settings.seed, number, len(ledger.runs), *salt)
        guard = (SimulatedGuard if masked else UnmaskedGuard)(keyrings[name], members, ledger, limits, seed)
        sites[name] = SimulatedSite(guard, client_data, shares_with_friends, task=task, reader=reader, conduct=conduct)
    return sites


def federation_of(task: Task, sites: Mapping[str, Site], start: Arrays | None, turnout: Turnout | None) -> Federation:
    members = next(iter(sites.values())).guard.members
    return Federation(task, sites.keys(), ROSTER, start or {}, turnout=turnout or Turnout(), members=members)


def federate(
    task: Task,
    sites: Mapping[str, Site],
    make_grid: Callable[[Mapping[str, ClientApp]], Grid] = LocalGrid,
    start: Arrays | None = None,
    turnout: Turnout | None = None,
) -> Federation:
    """Run the server's app and the sites' apps to the end."""
    federation = federation_of(task, sites, start, turnout)
    grid = make_grid({name: _app(site) for name, site in sites.items()})
    run_server_app(server_app(lambda grid, _: run_simulated(federation, grid)), grid)
    return federation


def run_simulated(federation: Federation, grid: Grid) -> None:
    federation.run(with_dropouts(grid, federation.turnout.dropout, federation.task.settings.seed))


def respond_or_raise(site: Site, message: Message) -> RecordDict:
    content = answer(site, message)
    if site.failure is not None:
        raise site.failure
    return content


def _members(clients: Collection[str], colluders: int) -> Members:
    """With as many keyholders as it takes to outnumber the colluders."""
    members, needed = Members.for_simulation(clients, ROSTER), sorted(clients)[: 2 * colluders + 1]
    more = {name: Members.for_simulation([name], ROSTER).keyholders[name] for name in needed}
    return replace(members, keyholders={**members.keyholders, **more})


def _app(site: Site) -> ClientApp:
    def respond(message: Message, _: Context) -> RecordDict:
        return respond_or_raise(site, message)

    return client_app(respond)
