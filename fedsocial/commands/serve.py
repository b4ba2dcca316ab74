import argparse
from contextlib import suppress
from pathlib import Path

from fedsocial.commands import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--port", type=int, default=8000, metavar="P", help="0 picks a free one (default: 8000)")
    parser.add_argument(
        "--host", default="127.0.0.1", help="default: 127.0.0.1; any but loopback needs a token in FEDSOCIAL_TOKEN"
    )
    parser.add_argument(
        "--host-name", action="append", default=[], metavar="NAME", help="a name that requests may call this host by"
    )
    parser.add_argument("--item-names", type=Path, metavar="FILE", help="a table of item and name, to show the names")


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.serving.listening import serve

    with suppress(KeyboardInterrupt):
        serve(
            arguments.folder,
            arguments.host,
            arguments.port,
            item_names=arguments.item_names,
            host_names=arguments.host_name,
        )
