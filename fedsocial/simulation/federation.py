"""The real apps of a server and its clients, on the in-process grid."""

from collections.abc import Callable, Mapping, MutableMapping

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fedsocial.simulation.dropouts import with_dropouts
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial.simulation.shortcuts import SimulatedGuard, UnmaskedGuard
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
) -> dict[str, Site]:
    """Clients whose limit for a user is the run's --epsilon.

    Each finds its ledger in `ledgers`, or puts a new one there. Give the same mapping to the next run, whose spec must
    have an id of its own, and users go on from what they have spent.
    """
    settings, keyrings, members = task.settings, Keyring.for_simulation(parts), Members.for_simulation(parts, ROSTER)
    limits = Limits(max_epsilon=settings.epsilon, max_delta=settings.delta, allow=("secure", settings.model))
    sites, reader, kept = {}, ParameterReader(), {} if ledgers is None else ledgers
    for number, (name, client_data) in enumerate(parts.items()):
        ledger = kept.setdefault(name, Ledger())
        seed = None if settings.seed is None else (settings.seed, number, len(ledger.runs), *salt)
        guard = (SimulatedGuard if masked else UnmaskedGuard)(keyrings[name], members, ledger, limits, seed)
        sites[name] = Site(guard, client_data, shares_with_friends, task=task, reader=reader)
    return sites


def federate(
    task: Task,
    sites: Mapping[str, Site],
    make_grid: Callable[[Mapping[str, ClientApp]], Grid] = LocalGrid,
    start: Arrays | None = None,
    turnout: Turnout | None = None,
) -> Federation:
    """Run the server's app and the sites' apps to the end."""
    federation = Federation(task, sites.keys(), ROSTER, start or {}, turnout=turnout or Turnout())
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


def _app(site: Site) -> ClientApp:
    def respond(message: Message, _: Context) -> RecordDict:
        return respond_or_raise(site, message)

    return client_app(respond)
