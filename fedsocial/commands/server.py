import argparse
import sys
from pathlib import Path

from fedsocial.commands import flags
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import PublicFiles
from fedsocial_common.settings.deployment import Pacing, Waiting
from fedsocial_common.settings.training import Training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kit", type=Path, help="the server's kit")
    parser.add_argument("--listen", default="0.0.0.0", metavar="HOST:PORT", help="default: 0.0.0.0:7470")
    flags.add_out(parser)
    parser.add_argument(
        "--status", action="store_true", help="only print how the run in --out stands, client by client"
    )
    flags.add_settings(parser, Training, PublicFiles, Pacing, Waiting)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    if arguments.status:
        _print_status(arguments.out)
        return
    if arguments.kit is None:
        raise InputError("Give --kit, the server's kit.")
    from fedsocial.runtimes.server_process import run_server
    from fedsocial_common.summary import in_words

    print(f"\n{in_words(run_server(arguments.kit, arguments.listen, arguments.out, given))}", file=sys.stderr)


def _print_status(folder: Path) -> None:
    import numpy as np

    from fedsocial_common.data.tables import write_table
    from fedsocial_server.status import in_words, read_status

    status = read_status(folder)
    print(in_words(status), file=sys.stderr)
    rows = [{"client": name} | row for name, row in status["clients"].items()]
    write_table(
        sys.stdout,
        {key: np.array(["" if row[key] is None else str(row[key]) for row in rows], object) for key in rows[0]},
        "csv",
    )
