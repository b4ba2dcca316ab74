import argparse
import sys
from pathlib import Path

from fedsocial.commands import flags
from fedsocial_common.settings.data import PublicFiles
from fedsocial_common.settings.deployment import Pacing, Waiting
from fedsocial_common.settings.training import Training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kit", type=Path, required=True, help="the server's kit")
    parser.add_argument("--listen", default="0.0.0.0", metavar="HOST:PORT", help="default: 0.0.0.0:7470")
    flags.add_out(parser)
    flags.add_settings(parser, Training, PublicFiles, Pacing, Waiting)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    from fedsocial.runtimes.deployment import run_server
    from fedsocial_common.summary import in_words

    print(f"\n{in_words(run_server(arguments.kit, arguments.listen, arguments.out, given))}", file=sys.stderr)
