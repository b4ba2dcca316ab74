import argparse

from fedsocial.commands import flags
from fedsocial_common.settings.data import DataFiles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    flags.add_data(parser)
    parser.add_argument(
        "--replace", action="store_true", help="forget the rows, links and users that these files don't have"
    )
    flags.add_settings(parser, DataFiles)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    from fedsocial.serving.updating import update

    update(arguments.folder, arguments.data, given, forget=arguments.replace)
