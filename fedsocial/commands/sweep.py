import argparse
import logging
import sys
from functools import partial

from fedsocial.commands import flags
from fedsocial.experiments.sweep.grid import read_varied
from fedsocial.experiments.sweep.on_cores import add_workers, map_on_cores
from fedsocial_common.settings.groups import SIMULATION_GROUPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser)
    flags.add_out(parser, "FOLDER")
    parser.add_argument(
        "--vary",
        action="append",
        required=True,
        metavar="NAME=VALUE,...",
        help="a setting and its values; repeat it for a grid. Join a value's parts with +; none is the default",
    )
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="seeds for each point (default: 3)")
    where = parser.add_mutually_exclusive_group()
    add_workers(where)
    where.add_argument("--ray", nargs="?", const="", metavar="ADDRESS", help="run on Ray: here, or on that cluster")
    flags.add_test(parser)
    flags.add_format(parser)
    flags.add_settings(parser, *SIMULATION_GROUPS)


def run(arguments: argparse.Namespace) -> None:
    given, varied = flags.given_settings(arguments), read_varied(arguments.vary)
    from fedsocial.experiments.sweep.runs import TABLE, Spread, Sweep, sweep_into, tidy_table

    spread: Spread = partial(map_on_cores, workers=arguments.workers)
    if arguments.ray is not None:
        from fedsocial.runtimes.on_ray import map_on_ray

        spread = partial(map_on_ray, address=arguments.ray or None)
    sweep = Sweep.read(arguments.data, arguments.test, given, varied, arguments.repeats)
    own = [*(word for option in arguments.vary for word in ("--vary", option)), "--repeats", arguments.repeats]
    points = sweep_into(arguments.out, sweep, spread, flags.spelt_out("sweep", arguments, given, own))
    sys.stdout.write(tidy_table(points, arguments.format))
    logging.getLogger("fedsocial").info("Wrote %s, report.html and its figures to %s.", TABLE, arguments.out)
