import argparse
import json
from pathlib import Path

from fedsocial.commands import flags
from fedsocial_common.settings.data import RowOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("rows", type=Path, metavar="FILE", help="ratings, plays or labels that the run hasn't seen")
    parser.add_argument(
        "-k", type=int, default=20, metavar="N", help="under ranking, the length of a list (default: 20)"
    )
    parser.add_argument("--columns", metavar="NAME,...", help="FILE's columns in order, with _ for one to skip")
    flags.add_settings(parser, RowOptions)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments) | {"columns": arguments.columns}
    from fedsocial.serving.evaluating import evaluate_run
    from fedsocial.serving.finished_run import FinishedRun

    print(json.dumps(evaluate_run(FinishedRun(arguments.folder), arguments.rows, given, arguments.k)))
