import argparse
import sys

from fedsocial import flags
from fedsocial_common.settings import SIMULATION_GROUPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser)
    flags.add_out(parser)
    flags.add_test(parser)
    flags.add_settings(parser, *SIMULATION_GROUPS)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    from fedsocial.simulation import Scenario, simulate_into
    from fedsocial_common.summary import in_words

    summary = simulate_into(arguments.out, Scenario.read(arguments.data, arguments.test, given))
    print(f"\n{in_words(summary)}", file=sys.stderr)
