"""The real apps of a server and its clients, on the in-process grid."""

from collections.abc import Callable, Mapping

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fedsocial.simulation.local_grid import LocalGrid
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.federation.app import answer, client_app
from fedsocial_client.federation.site import Site
from fedsocial_client.privacy.guard import Guard, Simulated
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.protocol.flower import run_server_app
from fedsocial_common.settings.deployment import Limits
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
) -> dict[str, Site]:
    """Clients that allow just what the run asks for, each with a ledger of its own that isn't kept."""
    settings, keyrings = task.settings, Keyring.for_simulation(parts)
    limits = Limits(max_epsilon=settings.epsilon, max_delta=settings.delta, allow=("secure", settings.model))
    sites, names = {}, frozenset(parts)
    for number, (name, client_data) in enumerate(parts.items()):
        simulated = Simulated(None if settings.seed is None else (settings.seed, number, *salt), masked)
        guard = Guard(keyrings[name], names, limits, Ledger(), simulated)
        sites[name] = Site(guard, ROSTER, client_data, shares_with_friends, task=task)
    return sites


def federate(
    task: Task,
    sites: Mapping[str, Site],
    make_grid: Callable[[Mapping[str, ClientApp]], Grid] = LocalGrid,
    start: Arrays | None = None,
) -> Federation:
    """Run the server's app and the sites' apps to the end."""
    federation = Federation(task, sites.keys(), ROSTER, start or {})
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
