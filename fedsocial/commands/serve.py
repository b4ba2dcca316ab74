import argparse
from contextlib import suppress
from pathlib import Path

from fedsocial.commands import flags, list_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--port", type=int, default=8000, metavar="P", help="0 picks a free one (default: 8000)")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument(
        "--host-name", action="append", default=[], metavar="NAME", help="a name that requests may call this host by"
    )
    list_flags.add_item_names(parser)
    parser.add_argument(
        "--request-log", type=Path, metavar="FILE", help="add a line for each request, with no ids; - is standard error"
    )
    parser.epilog = (
        "Requests need the token in the link that is printed, or the one in FEDSOCIAL_TOKEN. Those that write or "
        "delete need the one in FEDSOCIAL_WRITE_TOKEN, and are off without it."
    )


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.serving.listening import serve

    with suppress(KeyboardInterrupt):
        serve(
            arguments.folder,
            arguments.host,
            arguments.port,
            item_names=arguments.item_names,
            host_names=arguments.host_name,
            request_log=arguments.request_log,
        )
