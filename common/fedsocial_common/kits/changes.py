"""Making kits, and changing their rosters and keys."""

import logging
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec

from fedsocial_common import durable
from fedsocial_common.errors import InputError
from fedsocial_common.kits.kit import MARKER, Kit
from fedsocial_common.kits.party import SERVER, Party, certify, read_parties, read_pem
from fedsocial_common.kits.roster import Roster, keyholders_named_in
from fedsocial_common.store import storage

log = logging.getLogger("fedsocial")


def new_kit(folder: Path, name: str, hosts: Sequence[str] = (), joining: Path | None = None) -> Kit:
    """Make one party's kit. The server's is named `server` and has hosts.

    It has no roster yet, unless it is `joining` the one in that file: then it has that roster, grown by itself.
    """
    kit = _generate(folder, name, hosts)
    _create([kit], read_roster([joining]).grown([kit.party]) if joining else None)
    return kit


def provision(hosts: Sequence[str], clients: Sequence[str], folder: Path, keyholders: Collection[str] = ()) -> Roster:
    """Make folder/server and a kit for each client, all with their roster."""
    kits = [_generate(folder / SERVER, SERVER, hosts), *(_generate(folder / name, name, ()) for name in clients)]
    roster = Roster((kit.party for kit in kits), keyholders)
    _create(kits, roster)
    return roster


def read_certificates(paths: Iterable[Path]) -> list[Party]:
    """Each path is a certificate.pem, a whole roster.pem, or a folder of such files."""
    return [party for file in _files(paths) for party in read_parties(file)]


def read_roster(paths: Sequence[Path], keyholders: Collection[str] = ()) -> Roster:
    """Without `keyholders`, it has those that the last roster.pem among the files chooses, or else the default."""
    choices = [choice for file in _files(paths) if (choice := keyholders_named_in(read_pem(file)))]
    return Roster(read_certificates(paths), keyholders or (choices[-1] if choices else ()))


def trust(folder: Path, certificates: Sequence[Path] | Roster) -> Roster:
    """Replace the kit's roster."""
    kit = Kit.open(folder)
    roster = kit.vetted(certificates if isinstance(certificates, Roster) else read_roster(certificates))
    for problem in filter(None, (party.date_problem() for party in roster.parties.values())):
        log.warning(problem)
    durable.write_bytes(kit.roster_file, roster.pem)
    return roster


def renew(folder: Path, hosts: Sequence[str] = ()) -> Kit:
    """Give the kit a new key and certificate, and the server new hosts if any are named. The ledger stays.

    The kit's roster.pem gets the new certificate, so that one file is all that the other sites need to `trust`.
    """
    old = Kit.open(folder)
    kit = _generate(folder, old.name, hosts or old.party.hosts)
    roster = None
    if kit.roster_file.exists():
        others = [party for party in read_parties(kit.roster_file) if party.name != kit.name]
        roster = Roster([kit.party, *others], keyholders_named_in(read_pem(kit.roster_file)))
    _write(kit, roster)
    return kit


def _files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (sorted(path.glob("*.pem")) if path.is_dir() else [path])]


def _generate(folder: Path, name: str, hosts: Sequence[str]) -> Kit:
    key = ec.generate_private_key(ec.SECP256R1())
    return Kit(folder, certify(key, name, hosts), key)


def _create(kits: Sequence[Kit], roster: Roster | None) -> None:
    try:
        for kit in kits:
            if (kit.folder / MARKER).exists() or kit.key_file.exists():
                raise InputError(f"{kit.folder} already holds a kit, which is never overwritten. Name another folder.")
        for kit in kits:
            kit.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't make a kit at {error.filename}: {error.strerror}. Name another folder.") from error
    for kit in kits:
        _write(kit, roster)


def _write(kit: Kit, roster: Roster | None) -> None:
    durable.write_bytes(kit.key_file, kit.key_pem + kit.party.pem)
    durable.write_bytes(kit.certificate_file, kit.party.pem)
    if roster is not None:
        durable.write_bytes(kit.roster_file, roster.pem)
    if not (kit.folder / MARKER).exists():
        storage.write_json(kit.folder / MARKER, {})
