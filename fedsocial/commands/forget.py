import argparse

from fedsocial.commands import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument(
        "--user",
        required=True,
        nargs="+",
        action="extend",
        metavar="ID",
        help="a user here, or a friend on another client",
    )


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.serving.forgetting import forget

    forget(arguments.folder, arguments.user)
