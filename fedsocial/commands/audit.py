import argparse
import logging
import sys
from functools import partial

from fedsocial.commands import flags
from fedsocial.experiments.sweep.on_cores import add_workers, map_on_cores
from fedsocial_common.settings.groups import SIMULATION_GROUPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without --privacy, every mode that the task and the model have is audited."
    flags.add_data(parser)
    flags.add_out(parser, "FOLDER")
    parser.add_argument(
        "--targets", type=int, default=100, metavar="N", help="users attacked in a trial (default: 100)"
    )
    parser.add_argument(
        "--repeats", type=int, default=4, metavar="N", help="trials of a mode; private gets 4 times N (default: 4)"
    )
    add_workers(parser)
    flags.add_test(parser)
    flags.add_format(parser)
    flags.add_settings(parser, *SIMULATION_GROUPS)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    import numpy as np

    from fedsocial.experiments.audit.runs import Audit, audit_into
    from fedsocial.experiments.report.audits import ATTACKS_FILE, read_audit, verdict
    from fedsocial_common.data.tables import write_table

    audit = Audit.read(arguments.data, arguments.test, given, arguments.targets, arguments.repeats)
    command = flags.spelt_out("audit", arguments, given, ["--targets", audit.targets, "--repeats", audit.repeats])
    audit_into(arguments.out, audit, partial(map_on_cores, workers=arguments.workers), command)
    (rows, details), log = read_audit(arguments.out), logging.getLogger("fedsocial")
    columns = ("attack", "mode", "variant", "score", "chance", "margin")
    write_table(sys.stdout, {name: np.array([row[name] for row in rows], object) for name in columns}, arguments.format)
    if details["canaries"]:
        log.info("%s", verdict(details["canaries"]))
    log.info("Wrote %s, report.html and its figures to %s.", ATTACKS_FILE, arguments.out)
