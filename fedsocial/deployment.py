"""A server or a client as a process of its own, on the gRPC grid."""

import logging
from pathlib import Path

from fedsocial import inputs
from fedsocial_client.app import answer, client_app
from fedsocial_client.conclusion import conclude
from fedsocial_client.connection import probe, take_part
from fedsocial_client.guard import Guard
from fedsocial_client.holdings import Holdings, fingerprint
from fedsocial_client.ledger import Ledger
from fedsocial_client.site import Site, read_charter
from fedsocial_common import storage, tables, wire
from fedsocial_common.charter import Charter
from fedsocial_common.errors import InputError
from fedsocial_common.flower import run_server_app
from fedsocial_common.kits import Kit
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.records import Labels
from fedsocial_common.run_folder import RunFolder
from fedsocial_common.settings import DataFiles, Expected, Limits, Pacing, PublicFiles, Sharing, Waiting
from fedsocial_common.summary import Summary
from fedsocial_common.tasks.registry import task_for
from fedsocial_common.warm_start import start_from
from fedsocial_server.app import Federation, server_app
from fedsocial_server.grid import GrpcGrid

log = logging.getLogger("fedsocial")

_SMALLEST_EXACT_GROUP = 3


def open_federation(kit: Kit, folder: RunFolder, given: inputs.Given) -> Federation:
    """A new run, or the one that the folder holds. Whatever can be refused is, before the folder is claimed."""
    kit.require(server=True)
    charter, clients = inputs.draw_up(given), kit.roster.clients
    if charter.settings.privacy == "paper":
        raise InputError("--privacy paper protects nobody, so it is for simulations only. Use `fedsocial simulate`.")
    smallest = 1 if charter.settings.private else _SMALLEST_EXACT_GROUP
    if len(clients) < smallest:
        raise InputError(f"An exact sum hides a client only among {smallest} or more. Use --privacy private.")
    pacing, waiting, task = Pacing.pick(given), Waiting.pick(given), task_for(charter)
    if pacing.quorum and pacing.quorum > len(clients):
        raise InputError(f"--quorum {pacing.quorum} is more than the roster's {len(clients)} clients.")
    wire.check_size(task.largest_message())
    start = start_from(PublicFiles.pick(given).start_from, task)
    task = task_for(folder.claim(charter, {"role": "server", "--start-from": fingerprint(start)}))
    return Federation(task, clients, kit.roster.fingerprint, start, folder, pacing, waiting, smallest)


def run_server(kit_folder: Path, listen: str, out: Path, given: inputs.Given) -> Summary:
    kit = Kit.open(kit_folder)
    with storage.exclusive(kit.folder), RunFolder(out).held() as folder:
        federation = open_federation(kit, folder, given)
        with GrpcGrid(kit, listen, federation.task.charter.text) as grid:
            run_server_app(server_app(lambda grid, _: federation.run(grid)), grid)
        return federation.summary()


def open_site(kit: Kit, data: tables.Source, folder: RunFolder | None, given: inputs.Given) -> Site:
    if kit.is_server:
        raise InputError(f"{kit.folder} is the server's kit. Give the client its own.")
    source, given = inputs.locate(data, given)
    keyring = Keyring(kit.name, kit.exchange_key, kit.roster.exchange_keys)
    limits, scale = Limits.pick(given), Expected.pick(given).scale
    guard = Guard(keyring, kit.roster.clients, limits, Ledger.open(kit.folder), scale=scale)
    holdings = inputs.read_holdings(source, given, task=None)
    if Sharing.pick(given).share_with_friends and not set(holdings.links.clients.names) & set(kit.roster.clients):
        log.warning("No row of --friends has a `client` of this roster, so there is nobody to share with.")
    elif Sharing.pick(given).share_with_friends and (
        strangers := sorted(set(holdings.links.clients.names) - {"", *kit.roster.clients})
    ):
        log.warning("--friends names the `client` %r, which isn't on the roster, so can't share.", strangers[0])
    return Site(guard, kit.roster.fingerprint, holdings, Sharing.pick(given).share_with_friends, folder)


def run_client(kit_folder: Path, data: tables.Source, address: str | None, out: Path, given: inputs.Given) -> Summary:
    kit, patience = Kit.open(kit_folder), Waiting.pick(given).patience
    address = address or kit.roster.hosts[0]
    with storage.exclusive(kit.folder), RunFolder(out).held() as folder:
        site = open_site(kit, data, folder, given)
        if folder.summary.exists():
            log.info("%s already holds this finished run. For a new run, choose another --out.", out)
            return storage.read_json(folder.summary)
        if not site.delivered:
            app = client_app(lambda message, _: answer(site, message))
            take_part(app, kit, address, patience=patience, finished=lambda: site.delivered or bool(site.failure))
        if site.failure is not None:
            raise site.failure
        summary = conclude(site)
        # Only now, so that the server can't tell.
        try:
            _check_data(site.holdings, folder.charter(), data, given)
        except InputError as error:
            raise InputError(
                f"{error} The run is finished without such rows, and stored in {out}. "
                "`fedsocial update` takes in the corrected file."
            ) from error
        return summary


def check_client(kit_folder: Path, data: str, address: str | None, out: Path | None, given: inputs.Given) -> None:
    """All that `run_client` does before its first release, but joining. Nothing is written."""
    kit = Kit.open(kit_folder)
    address = address or kit.roster.hosts[0]
    kit.require(server=False)
    log.info("Kit: %s. Roster: %s", kit.name, kit.roster.fingerprint)
    site = open_site(kit, data, None if out is None else RunFolder(out), given)
    rows, links = site.holdings.rows.users, site.holdings.links.users
    log.info("Data: %s rows of %s users, and %s links.", *(f"{len(part):,}" for part in (rows, rows.names, links)))
    charter = read_charter(probe(kit, address))
    log.info("Connection: the server at %s has the same version and roster.", wire.Address.parse(address))
    site.guard.permit(charter)
    # Only a check may stop at these. If a client stayed away, a server could choose its scale, labels or catalogue so
    # as to ask whether anyone has some rating, label or item.
    _check_data(site.holdings, charter, data, given)
    tables.require_shared_ids("The server's catalogue", "id", charter.catalogue, inputs.catalogue_of(site.holdings))
    site.consider(charter)
    run = charter.settings
    log.info("Run: %s for %s under --privacy %s, within this client's limits.", run.model, run.task, run.privacy)
    log.info("Ready to join. Nothing was spent.")


def _check_data(holdings: Holdings, charter: Charter, data: tables.Source, given: inputs.Given) -> None:
    """Hold the tables to the run's scale or labels. Lines aren't kept, so a table with a fault is read again."""
    scale, columns = charter.settings.scale, DataFiles.pick({"columns": given.get("columns")}).columns
    for table, source in ((holdings.rows, data), (holdings.valid, given.get("valid", ""))):
        if isinstance(table, Labels):
            if charter.settings.task == "classification" and not charter.position.keys() >= set(table.labels.names):
                tables.read_labels(source, columns=columns, allowed=charter.catalogue)
        elif table is not None and table.ratings is not None and scale and charter.settings.task == "rating":
            off = (table.ratings < scale[0]) | (table.ratings > scale[1])
            if off.any():
                tables.read_interactions(inputs.locate(source, {})[0], rated=True, columns=columns, scale=scale)
