import argparse
import logging
import sys

from fedsocial.commands import flags, list_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--user", required=True, metavar="ID")
    parser.add_argument("--item", metavar="ID", help="default: the user's first recommendation")
    parser.add_argument(
        "--all", action="store_true", help="list every item and friend, and not the 500 largest of each"
    )
    list_flags.add_marks(parser)
    flags.add_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.serving.explaining import Explanations, as_table
    from fedsocial.serving.finished_run import FinishedRun
    from fedsocial.serving.marks import marked
    from fedsocial_common.data.tables import write_table

    explanation = Explanations(FinishedRun(arguments.folder)).of(arguments.user, arguments.item, whole=arguments.all)
    logging.getLogger("fedsocial").info("The shares add up to the score, %.4f.", explanation.score)
    write_table(sys.stdout, marked(as_table(explanation), arguments.marks), arguments.format)
