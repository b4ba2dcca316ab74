import argparse
import sys

from fedsocial.commands import flags, list_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--user", required=True, metavar="ID")
    list_flags.add_page(parser, "people")
    flags.add_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.serving.finished_run import FinishedRun
    from fedsocial.serving.lists import Page
    from fedsocial.serving.neighbours import Neighbours
    from fedsocial_common.data.tables import write_table

    table = Neighbours(FinishedRun(arguments.folder)).people(arguments.user, Page(arguments.k, arguments.offset))
    write_table(sys.stdout, table, arguments.format)
