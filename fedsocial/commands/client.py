import argparse
import sys
from pathlib import Path

from fedsocial import flags
from fedsocial_common.settings import DataFiles, Limits, Sharing, Waiting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser)
    parser.add_argument("--kit", type=Path, required=True, help="this client's kit")
    parser.add_argument(
        "--server", metavar="HOST:PORT", help="default: the host in the server's certificate, port 7470"
    )
    flags.add_out(parser)
    flags.add_settings(parser, DataFiles, Limits, Sharing, Waiting)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    from fedsocial.deployment import run_client
    from fedsocial_common.summary import in_words

    summary = run_client(arguments.kit, arguments.data, arguments.server, arguments.out, given)
    print(f"\n{in_words(summary)}", file=sys.stderr)
