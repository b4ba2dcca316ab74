"""A server or a client as a process of its own, on the gRPC grid."""

import logging
from pathlib import Path

from fedsocial import inputs
from fedsocial_client.app import answer, client_app
from fedsocial_client.conclusion import conclude
from fedsocial_client.connection import take_part
from fedsocial_client.guard import Guard
from fedsocial_client.ledger import Ledger
from fedsocial_client.site import Site
from fedsocial_common import storage
from fedsocial_common.errors import InputError
from fedsocial_common.flower import run_server_app
from fedsocial_common.kits import Kit
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.run_folder import RunFolder
from fedsocial_common.settings import Limits, Pacing, Sharing, Waiting
from fedsocial_common.summary import Summary
from fedsocial_common.tasks.registry import task_for
from fedsocial_server.app import Federation, server_app
from fedsocial_server.grid import GrpcGrid

log = logging.getLogger("fedsocial")

_SMALLEST_EXACT_GROUP = 3


def open_federation(kit: Kit, folder: RunFolder, given: inputs.Given) -> Federation:
    """A new run, or the one that the folder holds."""
    charter, clients = inputs.draw_up(given), kit.roster.clients
    if charter.settings.privacy == "paper":
        raise InputError("--privacy paper protects nobody, so it is for simulations only. Use `fedsocial simulate`.")
    smallest = 1 if charter.settings.private else _SMALLEST_EXACT_GROUP
    if len(clients) < smallest:
        raise InputError(f"An exact sum hides a client only among {smallest} or more. Use --privacy private.")
    pacing, waiting = Pacing.pick(given), Waiting.pick(given)
    task_for(charter)  # settings that don't go together are refused before the folder is claimed
    task = task_for(folder.claim(charter, {"role": "server"}))
    return Federation(task, clients, kit.roster.fingerprint, {}, folder, pacing, waiting, smallest)


def run_server(kit_folder: Path, listen: str, out: Path, given: inputs.Given) -> Summary:
    kit = Kit.open(kit_folder)
    with storage.exclusive(kit.folder), RunFolder(out).held() as folder, GrpcGrid(kit, listen) as grid:
        federation = open_federation(kit, folder, given)
        log.info("Listening on port %d. Roster: %s", grid.port, federation.roster)
        run_server_app(server_app(lambda grid, _: federation.run(grid)), grid)
        return federation.summary()


def open_site(kit: Kit, data: str, folder: RunFolder | None, given: inputs.Given) -> Site:
    if kit.is_server:
        raise InputError(f"{kit.folder} is the server's kit. Give the client its own.")
    source, given = inputs.locate(data, given)
    keyring = Keyring(kit.name, kit.exchange_key, kit.roster.exchange_keys)
    guard = Guard(keyring, kit.roster.clients, Limits.pick(given), Ledger.open(kit.folder))
    holdings = inputs.read_holdings(source, given, task=None)
    return Site(guard, kit.roster.fingerprint, holdings, Sharing.pick(given).share_with_friends, folder)


def run_client(kit_folder: Path, data: str, address: str | None, out: Path, given: inputs.Given) -> Summary:
    kit = Kit.open(kit_folder)
    with storage.exclusive(kit.folder), RunFolder(out).held() as folder:
        site = open_site(kit, data, folder, given)
        if folder.summary.exists():
            log.info("%s already holds this finished run.", out)
            return storage.read_json(folder.summary)
        if not site.delivered:
            take_part(
                client_app(lambda message, _: answer(site, message)),
                kit,
                address or kit.roster.hosts[0],
                patience=Waiting.pick(given).patience,
                finished=lambda: site.delivered or site.failure is not None,
            )
        if site.failure is not None:
            raise site.failure
        return conclude(site)
