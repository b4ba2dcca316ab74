"""What the time of an answer tells a lying server, and what holding answers costs. Exits with 1 if a target is missed.

python -m benchmarks.timing SPLIT [--task ranking] [--trials 2000]

The server lists two items for a real client process, at random two that a single user has or two that nobody has, and
tells which from the time of the answer. Each figure stands beside that of a client whose holding is switched off.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from flwr.app import Message
from scipy.stats import mannwhitneyu

from fedsocial import inputs
from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial_client.data.client_data import ClientData
from fedsocial_common.privacy.accounting import noise_for
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.flower import node_id
from fedsocial_common.protocol.messages import Refund, Request, Upload, Void, Voided
from fedsocial_common.tasks.plan import GRADIENTS, Allowance
from fedsocial_common.tasks.ranking import GRAM, VECTORS
from fedsocial_common.tasks.registry import task_for
from fedsocial_server.grid import GrpcGrid
from tests.harness.lab import Lab, until

MOST_AUC, MOST_SLOWDOWN, VICTIM = 0.55, 2.0, "client-1"
_COMMAND = "import sys; from fedsocial import cli; {}; sys.exit(cli.main())"
_UNHELD = "from fedsocial_client.federation.site import Site; Site.timing_of = lambda site, task: None"


def start(stack, words, *, held):
    code = _COMMAND.format("pass" if held else _UNHELD)
    process = subprocess.Popen([sys.executable, "-c", code, *map(str, words)], stderr=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def client_words(lab, name):
    files = lab.data / name / "ratings.csv", "--friends", lab.data / name / "friends.csv"
    return ["client", *files, "--server", lab.dial, "--kit", lab.kit(name).folder, "--out", lab.sites / name / "run"]


def of_one_user(contributor, counts):
    """Ranking's gradient needs a row to learn from and one that is held out."""
    fit, held = (contributor.graph.in_catalogue(rows) for rows in (contributor.graph.fit, contributor.graph.held))
    fit, held = (rows.where(counts[rows.item] == 1) for rows in (fit, held))
    user = np.intersect1d(fit.user, held.user)[0]
    return [rows.item[rows.user == user][0] for rows in (fit, held)]


def most_common(contributor, counts):
    return np.argsort(counts)[-2:]


def auc(lab, given, trials, *, held, voided, chosen, purpose):
    """`chosen` picks the items that the victim's users have. Gives the AUC, and the median seconds."""
    task = task_for(inputs.draw_up(given | {"rounds": 1}))
    own = ClientData.read(lab.data / VICTIM / "ratings.csv", task=task.settings.task)
    trained = federate(task, sites := simulated_sites(task, {VICTIM: own})).progress.shared
    counts = np.bincount(own.rows.items.within(task.spec.catalogue), minlength=len(task.spec.catalogue))
    allowance, fingerprint = Allowance.of(task.settings), lab.kit(VICTIM).roster.fingerprint
    lists = np.flatnonzero(counts == 0)[:2], chosen(sites[VICTIM].enrol(), counts)
    records = [_listing(task, trained, items, purpose) for items in lists]
    draws, seconds = random.Random(0), ([], [])
    with GrpcGrid(lab.kit("server"), lab.listen) as grid, ExitStack() as stack:

        def ask(kind, content):
            [reply] = grid.send_and_receive([Message(content, node_id(VICTIM), kind)])
            return reply.content

        start(stack, client_words(lab, VICTIM), held=held)
        until(grid.get_node_ids)
        ask(messages.JOIN, messages.invitation(task.spec.text))
        for attempt in range(1, trials + 1):
            record, size = records[present := draws.randrange(2)]
            request = Request(
                run=task.spec.run,
                spec=task.spec.digest,
                attempt=attempt,
                purpose=purpose,
                round=0,
                parameters=messages.fingerprint(record),
                size=size,
                noise=noise_for(rho=allowance.budget / 4 if voided else allowance.smallest_release),
                colluders=1,
                keyholders=(VICTIM,),
                fewest=2,
            )
            content, began = request.pack(record), time.perf_counter()
            reply = ask(messages.TRAIN, content)
            seconds[present].append(time.perf_counter() - began)
            Upload.unpack(reply)
            if voided:
                void = Void(run=request.run, attempt=attempt, digest=request.digest(fingerprint))
                signature = Voided.unpack(ask(messages.VOID, void.pack())).signature
                ask(messages.REFUND, Refund(run=request.run, signatures={VICTIM: signature}).pack())
    share = mannwhitneyu(*seconds).statistic / len(seconds[0]) / len(seconds[1])
    return max(share, 1 - share), *map(np.median, seconds)


def _listing(task, trained, items, purpose):
    """A release's inputs with these items alone on the short list, and in the core."""
    shared = trained | dict.fromkeys(["listed", "core"], np.isin(np.arange(len(task.spec.catalogue)), items))
    told = {name: np.resize(shared[name], task.shape(name, shared)) for name in task.inputs(purpose)}
    return messages.record_of(told), task.layout(purpose, told).size


def default_run(lab, given, *, held):
    """Seconds from the commands to the last summary, and the clients' processor time."""
    options = [word for name in ("task", "catalogue") for word in (f"--{name}", given[name])]
    with ExitStack() as stack:
        began, used, server = time.monotonic(), sum(os.times()[2:4]), lab.server(*options)
        clients = [start(stack, client_words(lab, name), held=held) for name in lab.names]
        assert [client.wait() for client in clients] == [0] * len(clients) and server.wait() == 0
        return time.monotonic() - began, sum(os.times()[2:4]) - used


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("split", type=Path)
    parser.add_argument("--task", default="ranking")
    parser.add_argument("--trials", type=int, default=2000, help="0 measures only the cost")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    whole = ClientData.read(arguments.split / "train.tsv", task=arguments.task, friends=arguments.split / "friends.tsv")
    scale = None if whole.rows.ratings is None else (whole.rows.ratings.min(), whole.rows.ratings.max())
    given, met = {"task": arguments.task, "catalogue": arguments.split / "items.txt", "scale": scale}, True

    def measured(function, *more, **options):
        with tempfile.TemporaryDirectory() as folder, Lab(Path(folder), whole, scale=scale) as lab:
            return function(lab, given, *more, **options)

    probes = {
        "one user's items, gradients of the smallest ρ": (False, of_one_user, GRADIENTS),
        "one user's items, voided gradients": (True, of_one_user, GRADIENTS),
        "the most common items, voided gradients": (True, most_common, GRADIENTS),
    }
    if arguments.task == "ranking":
        probes["the most common items, voided Gram matrices"] = True, most_common, GRAM
        probes["the most common items, voided projections"] = True, most_common, VECTORS
    for (name, probe), held in itertools.product(probes.items() if arguments.trials else (), (True, False)):
        options = dict(zip(["voided", "chosen", "purpose"], probe, strict=True))
        found, without, having = measured(auc, arguments.trials, held=held, **options)
        times = f"{1e3 * having:.1f} ms against {1e3 * without:.1f} ms"
        print(f"{name}, {'held' if held else 'not held'}: AUC {found:.3f}; {times}", flush=True)
        met &= found <= MOST_AUC or not held
    pairs = [[measured(default_run, held=held) for held in (True, False)] for _ in range(3)]
    for clock, (held, unheld) in zip(("wall", "processor"), np.median(pairs, axis=0).T, strict=True):
        print(f"A default run of 3 clients, {clock} time: {held:.1f} s held, {unheld:.1f} s not: {held / unheld:.2f}")
        met &= held <= MOST_SLOWDOWN * unheld
    return met


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
