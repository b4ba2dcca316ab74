import argparse
import logging
import sys
from functools import partial
from typing import Any

from fedsocial.commands import flags
from fedsocial.experiments.sweep.on_cores import add_workers, map_on_cores
from fedsocial_common.errors import InputError
from fedsocial_common.settings.groups import SIMULATION_GROUPS
from fedsocial_common.settings.laboratory import Poisoning

log = logging.getLogger("fedsocial")

_TARGETS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without --privacy, every mode that the task and the model have is audited."
    flags.add_data(parser)
    flags.add_out(parser, "FOLDER")
    parser.add_argument("--targets", type=int, metavar="N", help=f"users attacked in a trial (default: {_TARGETS})")
    parser.add_argument(
        "--repeats",
        type=int,
        default=4,
        metavar="N",
        help="trials of a mode, and 4 times N of private; with --poison, runs of each case (default: 4)",
    )
    add_workers(parser)
    flags.add_test(parser)
    flags.add_format(parser)
    flags.add_settings(parser, *SIMULATION_GROUPS, Poisoning)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments)
    (_poisoning if Poisoning.pick(given).poison else _privacy)(arguments, given)


def _poisoning(arguments: argparse.Namespace, given: dict[str, Any]) -> None:
    if arguments.targets is not None:
        raise InputError("--targets is for the attacks on privacy, which --poison replaces. Leave it out.")
    from fedsocial.experiments.audit.poisoning import PoisoningAudit, poisoning_into
    from fedsocial.experiments.report.poisoning import POISONING_FILE, poisoning_columns
    from fedsocial_common.data.tables import write_table

    audit = PoisoningAudit.read(arguments.data, arguments.test, given, arguments.repeats)
    command = flags.spelt_out("audit", arguments, given, ["--repeats", audit.repeats])
    poisoning_into(arguments.out, audit, partial(map_on_cores, workers=arguments.workers), command)
    write_table(sys.stdout, poisoning_columns(arguments.out), arguments.format)
    log.info("Wrote %s, report.html and its figures to %s.", POISONING_FILE, arguments.out)


def _privacy(arguments: argparse.Namespace, given: dict[str, Any]) -> None:
    import numpy as np

    from fedsocial.experiments.audit.runs import Audit, audit_into
    from fedsocial.experiments.report.audits import ATTACKS_FILE, read_audit, verdict
    from fedsocial_common.data.tables import write_table

    targets = _TARGETS if arguments.targets is None else arguments.targets
    audit = Audit.read(arguments.data, arguments.test, given, targets, arguments.repeats)
    command = flags.spelt_out("audit", arguments, given, ["--targets", audit.targets, "--repeats", audit.repeats])
    audit_into(arguments.out, audit, partial(map_on_cores, workers=arguments.workers), command)
    rows, details = read_audit(arguments.out)
    columns = ("attack", "mode", "variant", "score", "chance", "margin")
    write_table(sys.stdout, {name: np.array([row[name] for row in rows], object) for name in columns}, arguments.format)
    if details["canaries"]:
        log.info("%s", verdict(details["canaries"]))
    log.info("Wrote %s, report.html and its figures to %s.", ATTACKS_FILE, arguments.out)
