"""The `fedsocial` command. Tables go to standard output; progress and messages go to standard error."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from fedsocial_common.errors import FedsocialError

COMMANDS = {
    "demo": "train on generated data with a real server and three clients on this machine",
    "simulate": "divide DATA among simulated clients and train, all in this process",
    "split": "divide DATA into one folder for each client",
    "provision": "make the kits of a server and its clients, all at once",
    "kit": "make, trust, renew or show one party's own kit",
    "server": "run a federation's server",
    "client": "take part in a federation",
    "predict": "answer each row of FILE from a finished run",
    "recommend": "list each user's best items from a finished run",
    "explain": "show which items and friends a recommendation rests on",
    "update": "take in new data with the personal stage alone, at no cost in privacy",
    "serve": "answer over HTTP from a finished run, with a page to explore it",
    "audit": "attack what the server sees in each privacy mode",
    "sweep": "simulate over a grid of settings",
    "report": "write an HTML report of runs",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        parsed = _parser(arguments[:1]).parse_args(arguments)
        log_to_standard_error(verbose=parsed.verbose)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # tables are UTF-8 in every locale
        parsed.run(parsed)
        sys.stdout.flush()
    except FedsocialError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Stopped. Give the same command again to go on.", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0


def _parser(chosen: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fedsocial", description="Federated social recommendation on Flower. Start with `fedsocial demo`."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", allow_abbrev=False
        )
        if name in chosen:
            module = importlib.import_module(f"fedsocial.commands.{name}")
            module.add_arguments(command)
            command.add_argument("--verbose", action="store_true", help="report every round")
            command.set_defaults(run=module.run)
    return parser


def log_to_standard_error(*, verbose: bool = False) -> None:
    log = logging.getLogger("fedsocial")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
