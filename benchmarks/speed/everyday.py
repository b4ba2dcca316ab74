"""Every other command, the Python API and the HTTP API, on a small and a large generated input."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.markdown import duration
from benchmarks.speed.answers import latencies
from benchmarks.speed.processes import fedsocial
from benchmarks.speed.scale import write_generated
from fedsocial import Run


def seconds_of(folder, users):
    words, _, _ = write_generated(folder, users)
    run, ratings, more = folder / "run", words[0], folder / "more.csv"
    lines = ratings.read_text().splitlines(keepends=True)
    more.write_text("".join(lines[::100]))
    user = lines[1].partition(",")[0]
    commands = {
        "`simulate`": ["simulate", *words, "--out", run],
        "`split`": ["split", *words[:3], "--out", folder / "split"],
        "`predict`, every row": ["predict", run, ratings],
        "`recommend`, all users": ["recommend", run],
        "`recommend --user`": ["recommend", run, "--user", user],
        "`explain`": ["explain", run, "--user", user],
        "`update`, 1% of the rows": ["update", run, more],
        "`report`": ["report", run, "--out", folder / "report.html"],
    }
    found = {name: fedsocial(*each).seconds for name, each in commands.items()}
    opened = Run(run)
    calls = {"recommend": [user], "explain": [user], "recommend_new": [[lines[1].split(",")[1]], [user]]}
    for name, arguments in calls.items():
        getattr(opened, name)(*arguments)
        began = time.perf_counter()
        getattr(opened, name)(*arguments)
        found[f"`Run.{name}`, one user"] = time.perf_counter() - began
    return found | {
        f"`GET {path}`, median": np.median(latencies(run, path, 200)) for path in ("/recommend", "/explain")
    }


def table():
    yield "", "1,000 users", "100,000 users"
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        both = seconds_of(Path(small), 1000), seconds_of(Path(large), 100_000)
    for name in both[0]:
        yield name, *(duration(each[name]) for each in both)
