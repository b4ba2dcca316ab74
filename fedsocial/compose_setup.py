"""Compose's one-shot service. Each folder under SITES is one party's volume, and gets its `kit` and demo `data`.

python -m fedsocial.compose_setup SITES
"""

import logging
import shutil
import sys
import tempfile
from pathlib import Path

from fedsocial.cli import log_to_standard_error
from fedsocial_common import durable
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.kits import SERVER, Kit, provision
from fedsocial_common.kits.roster import some_names

log = logging.getLogger("fedsocial")

_BUILT_IN, _MOST_CLIENTS = 3, 1000
_AFRESH = "To start afresh, losing the runs and ledgers, give `docker compose down --volumes`."


def set_up(sites: Path) -> None:
    """The server's kit is put in place last. Until then nobody has started, so a second try may replace everything."""
    clients = sorted(site.name for site in sites.iterdir() if site.name != SERVER)
    if (sites / SERVER / "kit").exists():
        known = sorted(Kit.open(sites / SERVER / "kit").roster.clients)
        if known != clients or not all((sites / name / "kit").exists() for name in clients):
            raise InputError(f"The server's roster has {', '.join(known)}, which doesn't match the volumes. {_AFRESH}")
        log.info("Keeping the data, kits and ledgers that are there.")
        return
    if started := [name for name in clients if any((sites / name).glob("run*"))]:
        raise InputError(f"The server's kit is gone, and {started[0]} has begun a run with its own. {_AFRESH}")

    from fedsocial.runtimes.demo import write_demo_data  # takes seconds, which a second `up` can do without

    with tempfile.TemporaryDirectory() as scratch:
        data, kits = Path(scratch, "data"), Path(scratch, "kits")
        write_demo_data(data, len(clients))
        (data / SERVER).mkdir()
        (data / "catalogue.txt").rename(data / SERVER / "catalogue.txt")
        roster = provision([SERVER], clients, kits)
        for name in (*clients, SERVER):
            if (data / name).exists():
                _install(data / name, sites / name / "data")
            _install(kits / name, sites / name / "kit")
    log.info("Made demo data, and kits for the server and %s. Roster: %s", some_names(clients), roster.fingerprint)


def override_for(clients: int) -> str:
    """A docker-compose.override.yml that brings the stack's three clients up to this many."""
    if not _BUILT_IN < clients <= _MOST_CLIENTS:
        raise InputError(f"--compose {clients}: give from {_BUILT_IN + 1} to {_MOST_CLIENTS} clients.")
    added = [f"client-{number}" for number in range(_BUILT_IN + 1, clients + 1)]
    lines = ["services:", "  setup:", "    volumes:", *(f"      - {name}:/sites/{name}" for name in added)]
    for name in added:
        lines += [f"  {name}:", "    extends: { file: docker-compose.yml, service: client-1 }"]
        lines += [f'    volumes: ["{name}:/site"]']
    return "\n".join([*lines, "volumes:", *(f"  {name}:" for name in added)])


def _install(source: Path, target: Path) -> None:
    partial = target.with_name(f".{target.name}.partial")
    for stale in filter(Path.exists, (partial, target)):
        shutil.rmtree(stale)
    partial.mkdir(mode=0o700)
    for file in source.iterdir():
        durable.write_bytes(partial / file.name, file.read_bytes())
    partial.rename(target)


if __name__ == "__main__":
    log_to_standard_error()
    try:
        set_up(Path(sys.argv[1]))
    except (FedsocialError, OSError) as error:
        sys.exit(f"Error: {error}")
