"""Work spread over this machine's cores: a process for each, with one thread."""

import argparse
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import TypeVar

from fedsocial_common.errors import FedsocialError

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def add_workers(parser: argparse._ActionsContainer) -> None:
    def at_least_one(text: str) -> int:
        if not text.isdecimal() or int(text) < 1:
            raise argparse.ArgumentTypeError(f"{text} isn't a whole number from 1 up")
        return int(text)

    parser.add_argument("--workers", type=at_least_one, metavar="N", help="runs at a time (default: one for each core)")


def map_on_cores(function: Callable[[Item], Result], items: Sequence[Item], workers: int | None) -> Iterator[Result]:
    """Yields results as they finish. However this process ends, its workers end with it."""
    context = multiprocessing.get_context("spawn")  # a fork would copy the locks of torch's and DuckDB's threads
    lifeline, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(min(workers or cores(), len(items)) or 1, context, _start_worker, (lifeline,))
    try:
        for future in as_completed([pool.submit(function, item) for item in items]):
            yield future.result()
    except BrokenProcessPool as error:
        raise FedsocialError(
            "A worker was killed, perhaps for lack of memory. Give the same command with fewer --workers to go on."
        ) from error
    except BaseException:
        held.close()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        held.close()
        lifeline.close()


def _start_worker(lifeline: Connection) -> None:
    """Runs before NumPy and torch are imported, which is when they count their threads."""
    os.environ.update(dict.fromkeys(_THREAD_COUNTS, "1"))
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
