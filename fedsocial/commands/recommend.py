import argparse
import sys

from fedsocial.commands import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--user", action="append", metavar="ID", help="may be repeated (default: all users)")
    parser.add_argument("-k", type=int, default=20, metavar="N", help="items for each user (default: 20)")
    flags.add_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.serving.finished_run import FinishedRun
    from fedsocial_common.data.tables import write_table

    write_table(sys.stdout, FinishedRun(arguments.folder).recommend(arguments.user, arguments.k), arguments.format)
