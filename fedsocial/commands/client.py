import argparse
import sys
from pathlib import Path

from fedsocial.commands import flags
from fedsocial_common.errors import InputError
from fedsocial_common.settings.groups import CLIENT_GROUPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser)
    parser.add_argument("--kit", type=Path, required=True, help="this client's kit")
    parser.add_argument(
        "--server", metavar="HOST:PORT", help="default: the host in the server's certificate, port 7470"
    )
    parser.add_argument("--check", action="store_true", help="try the data, the kit and the connection; spend nothing")
    parser.add_argument("--out", type=Path, metavar="RUN", help="the folder to write; --check needs none")
    flags.add_test(parser)
    parser.add_argument(
        "--events",
        type=Path,
        metavar="RUN",
        help="the run in service, whose events to add to DATA (default: under a link beside --out)",
    )
    flags.add_settings(parser, *CLIENT_GROUPS)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    if arguments.out is None and not arguments.check:
        raise InputError("Give --out RUN, the folder to write.")
    from fedsocial.device import on_device
    from fedsocial.runtimes.deployment import check_client, run_client
    from fedsocial_common.summary import in_words

    command = (arguments.kit, arguments.data, arguments.server, arguments.out, given)
    extras = {"test": arguments.test, "events": arguments.events}
    with on_device(given):
        if arguments.check:
            check_client(*command, **extras)
            return
        summary = run_client(*command, **extras)
    print(f"\n{in_words(summary)}", file=sys.stderr)
    if popular := summary.get("popularity"):
        figures = ", ".join(f"{name} {value:.4f}" for name, value in popular.items())
        print(f"On the test rows, popularity alone has: {figures}.", file=sys.stderr)
