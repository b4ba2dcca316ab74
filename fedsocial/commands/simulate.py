import argparse
import sys
from functools import partial

from fedsocial.commands import flags
from fedsocial_common.errors import InputError
from fedsocial_common.settings.groups import SIMULATION_GROUPS
from fedsocial_common.settings.training import Hardware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser)
    flags.add_out(parser)
    flags.add_test(parser)
    parser.add_argument("--ray", nargs="?", const="", metavar="ADDRESS", help="run on Ray: here, or on that cluster")
    flags.add_settings(parser, *SIMULATION_GROUPS, Hardware)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    from fedsocial.device import on_device
    from fedsocial.experiments.modes import simulate_into
    from fedsocial.simulation.scenario import Scenario
    from fedsocial_common.summary import in_words

    engine = None
    if arguments.ray is not None:
        if given.get("privacy") == "paper":
            raise InputError("--privacy paper runs in one process. Leave out --ray, or use `fedsocial sweep --ray`.")
        if Hardware.pick(given).device != "cpu":
            raise InputError("Ray's workers run on the CPU. Leave out --ray or --device.")
        from fedsocial.runtimes.ray_engine import run_on_ray

        engine = partial(run_on_ray, address=arguments.ray or None)
    with on_device(given):
        summary = simulate_into(arguments.out, Scenario.read(arguments.data, arguments.test, given), engine)
    print(f"\n{in_words(summary)}", file=sys.stderr)
