import argparse

from fedsocial.commands import flags
from fedsocial_common.settings.data import DataFiles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument(
        "data",
        nargs="?",
        metavar="DATA",
        help="a table of ratings, plays or labels, or - for standard input (default: only the waiting events)",
    )
    parser.add_argument(
        "--replace",
        action="store_true",
        help="remove the rows and users that DATA lacks, and any links that --friends lacks",
    )
    parser.add_argument("--confirm", action="store_true", help="let --replace remove most of the users or rows")
    flags.add_settings(parser, DataFiles)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    from fedsocial.serving.updating import update

    update(arguments.folder, arguments.data, given, replacing=arguments.replace, confirmed=arguments.confirm)
