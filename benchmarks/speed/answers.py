"""What a private run on epinions uploads, and how quickly a run then answers.

python -m benchmarks.speed.answers [USERS]    the table of a site in service, on generated data
"""

import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import implicit
import numpy as np
import pandas as pd
import scipy.sparse
from threadpoolctl import threadpool_limits

from benchmarks.markdown import duration, print_table
from benchmarks.speed.load import cpu_seconds, serving, under_load
from benchmarks.speed.processes import fedsocial, files_of
from benchmarks.speed.scale import write_generated
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial.simulation.partition import divide
from fedsocial.simulation.scenario import Scenario
from fedsocial_common.protocol.flower import message_to_bytes
from fedsocial_common.tasks.registry import task_for


def uploaded(splits):
    """Bytes from one client: ours, and 20 dense float32 gradients of a width-8 vector and a bias for every item."""
    folder, sizes = splits / "epinions", []
    made = Scenario.read(folder / "train.tsv", None, {"catalogue": folder / "items.txt"})

    class Weighing(LocalGrid):
        def _deliver(self, messages, timeout):
            for reply in super()._deliver(messages, timeout):
                sizes.append(len(message_to_bytes(reply)))
                yield reply

    task = task_for(made.spec)
    federate(task, simulated_sites(task, divide(made.whole, made.simulation, 0)), Weighing)
    return sum(sizes) / made.simulation.clients, 20 * len(made.spec.catalogue) * (8 + 1) * 4


def recommending(splits):
    folder = splits / "epinions"
    with tempfile.TemporaryDirectory() as run:
        fedsocial("simulate", *files_of(folder), "--privacy", "secure", "--out", run)
        finished = FinishedRun(Path(run))
    users, began = finished.population.users(), time.perf_counter()
    finished.recommend(None, 20, marks=False)
    ours = time.perf_counter() - began

    made = Scenario.read(folder / "train.tsv", None, {"catalogue": folder / "items.txt"})
    rows, width = made.whole.rows, len(finished.population.models[0].search.typical)
    places = rows.users.within(users), rows.items.within(made.spec.catalogue)
    had = scipy.sparse.csr_matrix((rows.ratings.astype(np.float32), places), (len(users), len(made.spec.catalogue)))
    with threadpool_limits(1, "blas"):  # as implicit asks: it has threads of its own
        peer = implicit.als.AlternatingLeastSquares(width, iterations=2, random_state=0)
        peer.fit(had, show_progress=False)
        began = time.perf_counter()
        peer.recommend(np.arange(len(users)), had, 20)
        theirs = time.perf_counter() - began
    yield "top 20 for all users of epinions", f"implicit at width {width}", ours, theirs


def latencies(run, path, requests):
    """Seconds for each of the requests to `fedsocial serve`, for users drawn at random."""
    users = np.random.default_rng(0).choice(FinishedRun(Path(run)).population.users(), requests)
    with serving(run) as server:
        return np.array([_timed(server, ("GET", f"{path}?user={user}", None))[0] for user in [users[0], *users]][1:])


def write_site(folder, users):
    """One site of ranking, with about 30 rows and 10 links for each user, and a genre for each item.

    1% of the rows are set aside in more.csv. Gives the arguments of `simulate`, the users and the items.
    """
    (ratings, *files), _, _ = write_generated(folder, users)
    rows = pd.read_csv(ratings, usecols=["user", "item"])
    (new := rows.sample(frac=0.01, random_state=0)).to_csv(folder / "more.csv", index=False)
    rows.drop(new.index).to_csv(ratings, index=False)
    items = pd.DataFrame({"item": rows.item.unique()})
    items.assign(genre=[f"genre-{number % 5}" for number in items.index]).to_csv(folder / "genres.csv", index=False)
    settings = "--task", "ranking", "--clients", 1, "--item-features", folder / "genres.csv"
    return [ratings, *files[:4], *settings], np.asarray(rows.user.unique()), items.item.to_numpy()


def in_service(size):
    yield f"{size:,} users", "by the clock", "CPU time"
    with tempfile.TemporaryDirectory() as scratch:
        words, users, items = write_site(folder := Path(scratch), size)
        training = spent(fedsocial, "simulate", *words, "--out", folder / "first")
        shutil.copytree(folder / "first", folder / "second")
        updating = spent(fedsocial, "update", folder / "second", folder / "more.csv")
        yield "training", *map(duration, training)
        yield (
            "`update` with 1% new rows",
            *(f"{duration(a)}, {a / b:.0%} of that" for a, b in zip(updating, training, strict=True)),
        )
        yield from answering(folder, users, items)


def answering(folder, users, items):
    """`folder` has the runs `first` and `second`."""
    random, link = np.random.default_rng(0), folder / "served"
    link.symlink_to("first")

    def newcomer(**more):
        had = [{"item": item} for item in random.choice(items, 10)]
        return [("POST", "/newcomer", {"items": had, "friends": random.choice(users, 5).tolist(), **more})]

    def event(user):
        return ("POST", "/events", [{"user": user, "item": random.choice(items)}]), (
            "GET",
            f"/recommend?user={user}",
            None,
        )

    cases = {
        "`POST /events`, and that user's next top 20": lambda: event(random.choice(users)),
        "`POST /newcomer`, top 20 for 10 items and 5 friends": lambda: newcomer(k=20, reasons=False),
        "the same, top 10 with their reasons": newcomer,
    }
    with serving(link) as server:
        for name, requests in cases.items():
            seconds, cpu = np.array([_timed(server, *requests()) for _ in range(101)][1:]).T
            yield name, _spread(seconds), duration(cpu.mean())
        load = under_load(server, link, users, items)
    rate = f"{len(load.seconds) / load.lasted:,.0f} a second, {_spread(load.seconds)}"
    yield "filtered top 20 over 32 connections", rate, f"{len(load.seconds) / load.cpu:,.0f} in a CPU second"
    waiting = FinishedRun(link).waiting.news
    lost = sum(user not in waiting or item not in waiting[user].rows for user, item in load.events)
    yield (
        "meanwhile",
        f"{len(load.events):,} events and {load.swaps} swaps, with {load.errors} errors and {lost} events lost",
        "",
    )


def _timed(server, *requests):
    """Seconds by the clock, and of the server's CPU."""
    began, used = time.perf_counter(), cpu_seconds(server.pid)
    server.ask(*requests)
    return time.perf_counter() - began, cpu_seconds(server.pid) - used


def spent(program, *words):
    """Seconds by the clock and of CPU, for `process` or `fedsocial`."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return program(*words).seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _spread(seconds):
    return "median {}, 99th percentile {}".format(*map(duration, np.percentile(seconds, [50, 99])))


if __name__ == "__main__":
    print_table(in_service(int(sys.argv[1]) if sys.argv[1:] else 100_000))
