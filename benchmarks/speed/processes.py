"""Commands, timed as whole processes."""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pandas as pd

from fedsocial_client.data.outcome import read_outcomes
from fedsocial_common.store.run_folder import RunFolder


class Spent(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def process(*words, status=0):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        with subprocess.Popen([sys.executable, *map(str, words)], stdout=output, stderr=errors) as child:
            _, ending, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if os.waitstatus_to_exitcode(ending) != status:
            raise RuntimeError(errors.read())
        return Spent(seconds, usage.ru_maxrss / 2**20, output.read())


def fedsocial(*words, status=0):
    return process("-m", "fedsocial", *words, status=status)


def files_of(folder, train="train.tsv"):
    return folder / train, "--friends", folder / "friends.tsv", "--catalogue", folder / "items.txt"


def starting(splits):
    def usual(*words, status=0):
        return median(process(*words, status=status).seconds for _ in range(15))

    numpy = usual("-c", "import numpy")
    yield "`fedsocial --help`", "importing NumPy", usual("-m", "fedsocial", "--help"), numpy
    yield "a usage error", "importing NumPy", usual("-m", "fedsocial", "simulate", "--wrong", status=2), numpy


def training(splits):
    folder = splits / "epinions"
    true = pd.read_csv(folder / "test.tsv", sep="\t").rating

    def rmse(spent):
        return ((pd.read_csv(io.StringIO(spent.output)).prediction - true) ** 2).mean() ** 0.5

    with tempfile.TemporaryDirectory() as run:
        trained = fedsocial("simulate", *files_of(folder), "--privacy", "secure", "--out", run)
        ours = fedsocial("predict", run, folder / "test.tsv")
    peer = process(Path(__file__).with_name("svdpp.py"), folder / "train.tsv", folder / "test.tsv")
    work = f"`simulate --privacy secure` and `predict` on epinions, RMSE {rmse(ours):.3f}"
    yield work, f"Surprise's SVD++, RMSE {rmse(peer):.3f}", trained.seconds + ours.seconds, peer.seconds


def ranking(splits):
    for name in ("douban-book", "yelp"):
        with tempfile.TemporaryDirectory() as run:
            options = "--task", "ranking", "--privacy", "secure", "--out", run
            ours = (
                fedsocial("simulate", *files_of(splits / name), *options).seconds + fedsocial("recommend", run).seconds
            )
            width = next(iter(read_outcomes(RunFolder(Path(run)).shared)[0].values())).shared["vectors"].shape[1]
        peer = process(Path(__file__).with_name("als.py"), splits / name / "train.tsv", width)
        yield f"`simulate --privacy secure` and `recommend` on {name}", f"implicit at width {width}", ours, peer.seconds


def updating(splits):
    folder = splits / "epinions"
    rows = pd.read_csv(folder / "train.tsv", sep="\t")
    new = rows.sample(frac=0.01, random_state=0)
    with tempfile.TemporaryDirectory() as scratch:
        earlier, more, run, again = (Path(scratch, name) for name in ("earlier.csv", "more.csv", "run", "again"))
        rows.drop(new.index).to_csv(earlier, index=False)
        new.to_csv(more, index=False)
        fedsocial("simulate", *files_of(folder, earlier), "--out", run)
        ours, peer = fedsocial("update", run, more), fedsocial("simulate", *files_of(folder), "--out", again)
    yield "`update` with 1% new rows on epinions", "training again", ours.seconds, peer.seconds
