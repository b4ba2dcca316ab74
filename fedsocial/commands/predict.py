import argparse
import sys
from pathlib import Path

from fedsocial.commands import flags, list_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("questions", type=Path, metavar="FILE", help="user and item; for classification, user")
    list_flags.add_marks(parser)
    flags.add_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.serving.finished_run import FinishedRun
    from fedsocial_common.data.tables import write_table

    table = FinishedRun(arguments.folder).predict(arguments.questions, marks=arguments.marks)
    write_table(sys.stdout, table, arguments.format)
