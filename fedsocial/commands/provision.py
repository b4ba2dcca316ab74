import argparse
import logging

from fedsocial.commands import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", required=True, metavar="NAME|IP,...", help="how the clients will reach the server")
    parser.add_argument("--clients", required=True, metavar="NAME,...", help="the clients' names")
    parser.add_argument("--keyholders", metavar="NAME,...", help="8 or more of them (default: the first 8 by name)")
    flags.add_out(parser, "FOLDER")


def run(arguments: argparse.Namespace) -> None:
    from fedsocial_common.kits import provision

    keyholders = arguments.keyholders.split(",") if arguments.keyholders else []
    roster = provision(arguments.host.split(","), arguments.clients.split(","), arguments.out, keyholders)
    logging.getLogger("fedsocial").info(
        "Made the kits of the server and %d clients in %s. Each holds a private key: give it to its party alone.\n"
        "Roster: %s\nKeyholders: %s",
        *(len(roster.clients), arguments.out, roster.fingerprint, ", ".join(roster.keyholders)),
    )
