import argparse
import logging
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Simulations that were scored on the same test rows are compared with the first, by a paired test."
    parser.add_argument("folders", nargs="+", type=Path, metavar="RUN", help="the folder of a run, a sweep or an audit")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.html", help="the page to write")


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.experiments.report import write_report

    tables = write_report(arguments.folders, arguments.out)
    logging.getLogger("fedsocial").info("Wrote %s, and its tables to %s.", arguments.out, tables)
