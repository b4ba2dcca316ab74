import argparse
import sys

from fedsocial.commands import flags, list_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--user", action="append", metavar="ID", help="may be repeated (default: all users)")
    list_flags.add_page(parser, "items for each user")
    list_flags.add_items(parser)
    parser.add_argument(
        "--diversity", type=float, default=0.0, metavar="0..1", help="how far to leave what everyone gets (default: 0)"
    )
    list_flags.add_marks(parser)
    flags.add_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.serving.finished_run import FinishedRun
    from fedsocial.serving.marks import titled
    from fedsocial_common.data.tables import write_table

    finished = FinishedRun(arguments.folder)
    wanted, titles = list_flags.items_of(arguments, finished)
    table = finished.recommend(
        arguments.user,
        arguments.k,
        offset=arguments.offset,
        items=wanted,
        diversity=arguments.diversity,
        marks=arguments.marks,
    )
    write_table(sys.stdout, titled(table, "item", titles), arguments.format)
