"""What a private run on epinions uploads, and how quickly it then answers."""

import http.client
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import implicit
import numpy as np
import scipy.sparse

from benchmarks.speed.processes import fedsocial, files_of
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial.simulation.partition import divide
from fedsocial.simulation.scenario import Scenario
from fedsocial_common.data.ids import Ids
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
        population = FinishedRun(Path(run)).population
    users, began = Ids.of(population.users()), time.perf_counter()
    population.top(users, 20)
    ours = time.perf_counter() - began

    made = Scenario.read(folder / "train.tsv", None, {"catalogue": folder / "items.txt"})
    rows, width = made.whole.rows, population.models[0].user_factors.shape[1]
    places = rows.users.within(users.names), rows.items.within(made.spec.catalogue)
    had = scipy.sparse.csr_matrix((rows.ratings.astype(np.float32), places), (len(users), len(made.spec.catalogue)))
    peer = implicit.als.AlternatingLeastSquares(width, iterations=2, random_state=0)
    peer.fit(had, show_progress=False)
    began = time.perf_counter()
    peer.recommend(np.arange(len(users)), had, 20)
    yield "top 20 for all users of epinions", f"implicit at width {width}", ours, time.perf_counter() - began


def latencies(run, path, requests):
    """Seconds for each of the requests to `fedsocial serve`, for users drawn at random."""
    users = np.random.default_rng(0).choice(FinishedRun(Path(run)).population.users(), requests)
    words = [sys.executable, "-m", "fedsocial", "serve", run, "--port", "0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            connection = http.client.HTTPConnection(re.search(r"http://([\d.:]+\d)", server.stderr.readline())[1])
            found = []
            for user in [users[0], *users]:
                began = time.perf_counter()
                connection.request("GET", f"{path}?user={user}")
                response = connection.getresponse()
                assert response.read() and response.status == 200
                found.append(time.perf_counter() - began)
        finally:
            server.terminate()
    return np.array(found[1:])
