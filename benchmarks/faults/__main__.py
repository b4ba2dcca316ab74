"""Real processes under faults. Exits with 1 if an invariant or a target is missed. Needs Linux.

python -m benchmarks.faults [--faults 200] [--seed 0]    faults at random moments
python -m benchmarks.faults --kills SPLIT                400 rounds on a split's ratings, with two kills
python -m benchmarks.faults --rounds 5000                memory and disk over a long run
python -m benchmarks.faults --clients 100                many connections to one server
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from fedsocial.runtimes.deployment import run_client
from fedsocial.simulation.evaluation import evaluate
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.inference.population import Population
from fedsocial_client.predictors import read_models
from fedsocial_common.data import tables
from tests.harness.fault_run import FAULTS, FaultRun
from tests.harness.lab import Lab, until
from tests.harness.wiretap import Wiretap

UNSHARE = ("unshare", "--map-root-user", "--mount", "--net")


def random_faults(folder, count, seed):
    """Every kind in turn, in a shuffled order. Only a fault that struck is counted."""
    draws, struck, ends, violations, uploads = random.Random(seed), Counter(), Counter(), [], 0
    waiting = [list(FAULTS)[number % len(FAULTS)] for number in range(count)]
    draws.shuffle(waiting)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    while waiting:
        with ExitStack() as stack:
            run = folder / str(ends.total())
            for name in "server", "client-1", "client-2", "client-3":
                (disk := run / "sites" / name).mkdir(parents=True)
                subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "disk", disk], check=True)
                stack.callback(subprocess.run, ["umount", disk], check=True)
            lab = stack.enter_context(Lab(run))
            fault_run = FaultRun(lab, stack.enter_context(Wiretap(lab)), draws)
            while waiting and fault_run.await_moment():
                if FAULTS[waiting[-1]](fault_run):
                    struck[waiting.pop()] += 1
            fault_run.finalise()
        ends[f"stopped with {fault_run.dead_end!r}" if fault_run.dead_end else "finished"] += 1
        violations, uploads = violations + fault_run.violations, uploads + fault_run.witness.uploads
        print(f"{struck.total()} faults, {ends.total()} runs", *fault_run.violations, sep="\n", file=sys.stderr)
    for name, times in (*sorted(struck.items()), *((f"runs: {end}", times) for end, times in ends.items())):
        print(f"{times:5} {name}")
    print(f"{uploads:5} uploads checked\n{len(violations):5} violations")
    return not violations


def two_kills(folder, split, seed):
    whole = ClientData.read(
        split / "train.tsv", task="rating", friends=split / "friends.tsv", valid=split / "valid.tsv"
    )
    with Lab(folder, whole, scale=(whole.rows.ratings.min(), whole.rows.ratings.max())) as lab:
        server, draws = lab.server("--rounds", 400, "--catalogue", split / "items.txt"), random.Random(seed)
        clients = [lab.client(name, "--valid", lab.data / name / "valid.csv") for name in lab.names]
        victims = draws.sample([server, draws.choice(clients)], 2)
        for victim, moment in zip(victims, sorted(draws.sample(range(10, 390, 20), 2)), strict=True):
            server.await_words(f"Round {moment} of")
            victim.kill()
            victim.start()
            print(f"Killed {victim.name} after round {moment}.")
        finished = all(party.wait(900) == 0 for party in (server, *clients))
        models = {name: read_models(lab.sites / name / "run/models.safetensors")[name] for name in lab.names}
        rmse = evaluate(Population(models), tables.read_interactions(split / "test.tsv", rated=True))["rmse"]
        epsilon = max(lab.summary(name)["privacy"]["epsilon"] for name in ("server", *lab.names))
        print(f"{lab.summary('server')['rounds']} rounds, ε = {epsilon:.3f}, test RMSE {rmse:.4f}")
    return finished and epsilon <= 4 and rmse <= 1.68


def long_run(folder, rounds):
    def sizes(party):
        pages = int(Path(f"/proc/{party.process.pid}/statm").read_text().split()[1])
        files = [file for file in (lab.sites / party.name).glob("*/*") if not file.name.startswith(".")]
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20, sum(file.stat().st_size for file in files) / 2**10

    with Lab(folder) as lab:
        parties, samples = [lab.server("--rounds", rounds), *lab.clients()], []
        print("round", *(f"{party.name} (MiB of memory, KiB of disk)" for party in parties), sep="; ")
        for moment in np.linspace(rounds / 10, rounds - 100, 5).astype(int):
            until(lambda moment=moment: f"Round {moment} of" in parties[0].said, 900, pause=0.1)
            samples.append([sizes(party) for party in parties])
            print(moment, *(f"{memory:.1f}, {disk:.0f}" for memory, disk in samples[-1]), sep="; ", flush=True)
        finished = all(party.wait() == 0 for party in parties)
    # The server's checkpoints hold a history that stops growing at 200 points.
    return finished and bool(np.all(np.subtract(samples[-1], samples[0]) < (5, 50)))


def many_clients(folder, clients):
    """The clients are threads, to save memory. Each has its own data, kit, ledger and connection."""

    def take_part(name):
        site, data = lab.sites / name, lab.data / name
        return run_client(
            site / "kit", str(data / "ratings.csv"), lab.dial, site / "run", {"friends": data / "friends.csv"}
        )

    with Lab(folder, clients=clients) as lab, ThreadPoolExecutor(clients) as threads:
        server = lab.server("--quorum", clients)
        summaries = list(threads.map(take_part, lab.names))
        finished, summary = server.wait() == 0, lab.summary("server")
    fewest = min(point["clients"] for point in summary["history"])
    print(f"{len(summaries)} clients finished {summary['rounds']} rounds, with at least {fewest} in each.")
    return finished and fewest == clients and not summary["shortened"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag, kind in ("--kills", Path), ("--rounds", int), ("--clients", int):
        parser.add_argument(flag, type=kind)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    if not (given.kills or given.rounds or given.clients or given.unshared):
        # Small disks that can be filled, and a loopback of its own, which nothing else on the machine sees.
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, "-m", __spec__.name, "--unshared", *sys.argv[1:]])
    with tempfile.TemporaryDirectory() as name:
        if given.kills:
            return two_kills(Path(name), given.kills, given.seed)
        if given.rounds:
            return long_run(Path(name), given.rounds)
        if given.clients:
            return many_clients(Path(name), given.clients)
        return random_faults(Path(name), given.faults, given.seed)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
