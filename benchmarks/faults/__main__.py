"""Real processes under faults. Exits with 1 if an invariant or a target is missed. Needs Linux.

python -m benchmarks.faults [--faults 200] [--seed 0]    faults at random moments
python -m benchmarks.faults --kills SPLIT                400 rounds on a split's ratings, with two kills
python -m benchmarks.faults --rounds 5000                memory and disk over a long run
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from fedsocial.simulation.evaluation import evaluate
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.inference.population import Population
from fedsocial_client.inference.stored_models import read_models
from fedsocial_common.data import tables
from tests.harness.fault_run import FAULTS, FaultRun
from tests.harness.lab import Lab, until
from tests.harness.wiretap import Wiretap

UNSHARE = ("unshare", "--map-root-user", "--mount", "--net")


def random_faults(folder, count, seed):
    """Every kind in turn, in a shuffled order. Only a fault that struck is counted.

    Every fourth run has ten clients, so that some aren't keyholders.
    """
    draws, struck, moments, ends = random.Random(seed), Counter(), Counter(), Counter()
    waiting = [list(FAULTS)[number % len(FAULTS)] for number in range(count)]
    violations, uploads, least_bought = [], 0, 1.0
    draws.shuffle(waiting)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    while waiting:
        with ExitStack() as stack:
            run, clients = folder / str(ends.total()), 10 if ends.total() % 4 == 3 else 3
            for name in "server", *(f"client-{number + 1}" for number in range(clients)):
                (disk := run / "sites" / name).mkdir(parents=True)
                subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "disk", disk], check=True)
                stack.callback(subprocess.run, ["umount", disk], check=True)
            lab = stack.enter_context(Lab(run, clients=clients))
            fault_run = FaultRun(lab, stack.enter_context(Wiretap(lab)), draws)
            while waiting and fault_run.await_moment():
                stage, step = fault_run.witness.moment
                if FAULTS[waiting[-1]](fault_run):
                    struck[waiting.pop()] += 1
                    moments.update([f"faults in the stage {stage}", f"faults after a message {step}"])
                else:
                    waiting.insert(0, waiting.pop())
            fault_run.finalise()
        garbled = ", with garbage" * fault_run.witness.garbled
        ends[f"runs stopped with {fault_run.dead_end!r}" if fault_run.dead_end else f"runs finished{garbled}"] += 1
        violations, uploads = violations + fault_run.violations, uploads + fault_run.witness.uploads
        least_bought = min(least_bought, fault_run.least_bought)
        print(f"{struck.total()} faults, {ends.total()} runs", *fault_run.violations, sep="\n", file=sys.stderr)
    for counts in struck, moments, ends:
        for name, times in sorted(counts.items()):
            print(f"{times:5} {name}")
    print(f"At least {least_bought:.2%} of the charges of a site that took part throughout bought sums.")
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
        files = [
            file for file in (lab.sites / party.name).rglob("*") if file.is_file() and not file.name.startswith(".")
        ]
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


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag, kind in ("--kills", Path), ("--rounds", int):
        parser.add_argument(flag, type=kind)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    if not (given.kills or given.rounds or given.unshared):
        # Small disks that can be filled, and a loopback of its own, which nothing else on the machine sees.
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, "-m", __spec__.name, "--unshared", *sys.argv[1:]])
    with tempfile.TemporaryDirectory() as name:
        if given.kills:
            return two_kills(Path(name), given.kills, given.seed)
        if given.rounds:
            return long_run(Path(name), given.rounds)
        return random_faults(Path(name), given.faults, given.seed)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
