import argparse
import logging

from fedsocial.commands import flags
from fedsocial_common.settings.data import DataFiles, Division


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser)
    flags.add_out(parser, "FOLDER")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="another seed divides the users otherwise")
    flags.add_settings(parser, DataFiles, Division)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    from fedsocial import inputs
    from fedsocial.simulation.partition import describe_division, write_split

    data, given = inputs.locate(arguments.data, given)
    whole = inputs.read_client_data(data, given, task=given.get("task"), to_divide=True)
    describe_division(whole, Division.pick(given))
    write_split(whole, Division.pick(given), arguments.seed, arguments.out)
    logging.getLogger("fedsocial").info(
        "Wrote a folder for each client into %s. Its catalogue.txt is derived from DATA, which ε doesn't cover.",
        arguments.out,
    )
