"""What --start-from is worth. Users join month by month, and each month has a run; the last is scored.

python -m benchmarks.training_again SPLIT [--task ranking] [--privacy secure --rounds 10] [--runs 4] [--seeds 3]

SPLIT holds train.tsv, valid.tsv and friends.tsv. The catalogue is each month's items, so it grows too.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from fedsocial.experiments.modes import simulate, simulate_into
from fedsocial.simulation.scenario import Scenario
from fedsocial_common.data import tables
from fedsocial_common.data.ids import hash_uniform, keys
from fedsocial_common.settings.idle import without_idle

FIRST_SHARE = 0.7  # of the users, in the first month


def last_month(split, given, folder):
    """The last month's score, from nothing and from the month before."""
    rated = given["task"] == "rating"
    rows = tables.read_interactions(split / "train.tsv", rated=rated)
    arrival, given = (
        hash_uniform(keys(rows.users.names), 7)[rows.users.codes],
        given | {"friends": split / "friends.tsv"},
    )
    if rated:
        given["scale"] = (rows.ratings.min(), rows.ratings.max())
    earlier = None
    for month, share in enumerate(np.linspace(FIRST_SHARE, 1, given["runs"])[:-1]):
        part, data = rows.take(arrival < share), folder / f"{month}.csv"
        columns = {"user": part.users.texts(), "item": part.items.texts()}
        tables.write_data(data, columns | ({"rating": part.ratings} if rated else {}))
        simulate_into(folder / str(month), Scenario.read(data, None, without_idle(given | {"start_from": earlier})))
        earlier = folder / str(month)
    choices = {"from nothing": {}, "--start-from": {"start_from": earlier}}
    if given["privacy"] == "private":
        choices["one run with the whole budget"] = {"runs": 1}
    summaries = {
        name: simulate(Scenario.read(split / "train.tsv", split / "valid.tsv", without_idle(given | more))).summary
        for name, more in choices.items()
    }
    metric = "rmse" if rated else "ndcg"
    return {name: summary["test"][metric] for name, summary in summaries.items()} | {
        "alone": summaries["from nothing"]["alone"][metric]
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("split", type=Path)
    parser.add_argument("--task", default="rating")
    parser.add_argument("--privacy", default="private")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--clients", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=3)
    given = vars(parser.parse_args())
    split, results = given.pop("split"), []
    for seed in range(given.pop("seeds")):
        with tempfile.TemporaryDirectory() as folder:
            results.append(last_month(split, given | {"seed": seed}, Path(folder)))
    for name in results[0]:
        figures = [result[name] for result in results]
        print(f"{name}: {np.mean(figures):.4f} ± {np.std(figures):.4f}", flush=True)


if __name__ == "__main__":
    main()
