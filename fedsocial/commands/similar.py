import argparse
import sys

from fedsocial.commands import flags, list_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--item", required=True, metavar="ID")
    list_flags.add_page(parser, "items")
    list_flags.add_items(parser)
    flags.add_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.serving.finished_run import FinishedRun
    from fedsocial.serving.lists import Page
    from fedsocial.serving.marks import titled
    from fedsocial.serving.neighbours import Neighbours
    from fedsocial_common.data.tables import write_table

    finished = FinishedRun(arguments.folder)
    wanted, titles = list_flags.items_of(arguments, finished)
    table = Neighbours(finished).similar(arguments.item, Page(arguments.k, arguments.offset), wanted)
    write_table(sys.stdout, titled(table, "similar", titles), arguments.format)
