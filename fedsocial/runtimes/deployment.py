"""A server or a client as a process of its own, on the gRPC grid."""

import logging
from pathlib import Path

from fedsocial import inputs
from fedsocial_client.data.client_data import ClientData, fingerprint
from fedsocial_client.federation.app import answer, client_app
from fedsocial_client.federation.finalise import finalise
from fedsocial_client.federation.site import Site, read_spec
from fedsocial_client.privacy.guard import Guard
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_client.transport.connection import probe, take_part
from fedsocial_common.data import tables
from fedsocial_common.data.records import Labels
from fedsocial_common.errors import InputError
from fedsocial_common.kits import Kit
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.protocol import wire
from fedsocial_common.protocol.flower import run_server_app
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.data import DataFiles, PublicFiles
from fedsocial_common.settings.deployment import Expected, Limits, Pacing, Sharing, Waiting
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.summary import Summary
from fedsocial_common.tasks.registry import task_for
from fedsocial_common.tasks.warm_start import start_from
from fedsocial_server.app import Federation, server_app
from fedsocial_server.grid import GrpcGrid

log = logging.getLogger("fedsocial")

_SMALLEST_EXACT_GROUP = 3


def open_federation(kit: Kit, folder: RunFolder, given: inputs.Given) -> Federation:
    """A new run, or the one that the folder holds. Whatever can be refused is, before the folder is claimed."""
    kit.require(server=True)
    spec, clients = inputs.draw_up(given), kit.roster.clients
    if spec.settings.privacy == "paper":
        raise InputError("--privacy paper protects nobody, so it is for simulations only. Use `fedsocial simulate`.")
    smallest = 1 if spec.settings.private else _SMALLEST_EXACT_GROUP
    if len(clients) < smallest:
        raise InputError(f"An exact sum hides a client only among {smallest} or more. Use --privacy private.")
    pacing, waiting, task = Pacing.pick(given), Waiting.pick(given), task_for(spec)
    if pacing.quorum and pacing.quorum > len(clients):
        raise InputError(f"--quorum {pacing.quorum} is more than the roster's {len(clients)} clients.")
    wire.check_size(task.largest_message())
    start = start_from(PublicFiles.pick(given).start_from, task)
    task = task_for(folder.claim(spec, {"role": "server", "--start-from": fingerprint(start)}))
    return Federation(task, clients, kit.roster.fingerprint, start, folder, pacing, waiting, smallest)


def run_server(kit_folder: Path, listen: str, out: Path, given: inputs.Given) -> Summary:
    kit = Kit.open(kit_folder)
    with storage.exclusive(kit.folder), RunFolder(out).held() as folder:
        federation = open_federation(kit, folder, given)
        with GrpcGrid(kit, listen, federation.task.spec.text) as grid:
            run_server_app(server_app(lambda grid, _: federation.run(grid)), grid)
        return federation.summary()


def open_site(kit: Kit, data: tables.Source, folder: RunFolder | None, given: inputs.Given) -> Site:
    if kit.is_server:
        raise InputError(f"{kit.folder} is the server's kit. Give the client its own.")
    source, given = inputs.locate(data, given)
    keyring = Keyring(kit.name, kit.exchange_key, kit.roster.exchange_keys)
    limits, scale = Limits.pick(given), Expected.pick(given).scale
    guard = Guard(keyring, kit.roster.clients, limits, Ledger.open(kit.folder), scale=scale)
    client_data = inputs.read_client_data(source, given, task=None)
    if Sharing.pick(given).share_with_friends and not set(client_data.links.clients.names) & set(kit.roster.clients):
        log.warning("No row of --friends has a `client` of this roster, so there is nobody to share with.")
    elif Sharing.pick(given).share_with_friends and (
        strangers := sorted(set(client_data.links.clients.names) - {"", *kit.roster.clients})
    ):
        log.warning("--friends names the `client` %r, which isn't on the roster, so can't share.", strangers[0])
    return Site(guard, kit.roster.fingerprint, client_data, Sharing.pick(given).share_with_friends, folder)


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
        summary = finalise(site)
        # Only now, so that the server can't tell.
        try:
            _check_data(site.client_data, folder.spec(), data, given)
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
    rows, links = site.client_data.rows.users, site.client_data.links.users
    log.info("Data: %s rows of %s users, and %s links.", *(f"{len(part):,}" for part in (rows, rows.names, links)))
    spec = read_spec(probe(kit, address))
    log.info("Connection: the server at %s has the same version and roster.", wire.Address.parse(address))
    site.guard.permit(spec)
    # Only a check may stop at these. If a client stayed away, a server could choose its scale, labels or catalogue so
    # as to ask whether anyone has some rating, label or item.
    _check_data(site.client_data, spec, data, given)
    tables.require_shared_ids("The server's catalogue", "id", spec.catalogue, inputs.catalogue_of(site.client_data))
    site.consider(spec)
    run = spec.settings
    log.info("Run: %s for %s under --privacy %s, within this client's limits.", run.model, run.task, run.privacy)
    log.info("Ready to join. Nothing was spent.")


def _check_data(client_data: ClientData, spec: RunSpec, data: tables.Source, given: inputs.Given) -> None:
    """Hold the tables to the run's scale or labels. Lines aren't kept, so a table with a fault is read again."""
    scale, columns = spec.settings.scale, DataFiles.pick({"columns": given.get("columns")}).columns
    for table, source in ((client_data.rows, data), (client_data.valid, given.get("valid", ""))):
        if isinstance(table, Labels):
            if spec.settings.task == "classification" and not spec.position.keys() >= set(table.labels.names):
                tables.read_labels(source, columns=columns, allowed=spec.catalogue)
        elif table is not None and table.ratings is not None and scale and spec.settings.task == "rating":
            off = (table.ratings < scale[0]) | (table.ratings > scale[1])
            if off.any():
                tables.read_interactions(inputs.locate(source, {})[0], rated=True, columns=columns, scale=scale)
