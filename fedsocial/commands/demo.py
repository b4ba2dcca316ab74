import argparse
import logging
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="RUN", help="keep the data, kits and run folders here")
    parser.add_argument(
        "--compose", type=int, metavar="N", help="only print a docker-compose.override.yml for N clients"
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.compose is not None:
        from fedsocial.compose_setup import override_for

        print(override_for(arguments.compose))
        return
    from fedsocial.runtimes.demo import CLIENTS, run_demo
    from fedsocial.serving.finished_run import FinishedRun
    from fedsocial_common.data.tables import write_table

    with nullcontext(arguments.out) if arguments.out else tempfile.TemporaryDirectory() as folder:
        run_demo(Path(folder))
        finished = FinishedRun(Path(folder) / CLIENTS[0])
        user = finished.population.example_user()
        logging.getLogger("fedsocial").info("\nWhat %s recommends to %s:", CLIENTS[0], user)
        write_table(sys.stdout, finished.recommend([user], 5), "csv")
