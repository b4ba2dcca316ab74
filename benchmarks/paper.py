"""FeSoG's paper, reproduced: python -m benchmarks.paper SPLITS [--seeds N].

SPLITS holds the folders filmtrust-fesog, ciao and epinions, each with train.tsv, valid.tsv, test.tsv, friends.tsv
and items.txt.
"""

import argparse
from pathlib import Path
from statistics import fmean

from fedsocial.experiments.modes import simulate
from fedsocial.simulation.scenario import Scenario

SEEDS = (0, 1, 2)
PUBLISHED = {
    "filmtrust-fesog": {"fesog": 2.094, "fedgnn": 2.13, "fedmf": 2.795},
    "ciao": {"fesog": 1.914, "fedgnn": 2.02, "fedmf": 2.42},
    "epinions": {"fesog": 1.797, "fedgnn": 1.835, "fedmf": 2.07},
}
_OWN_SPLIT = "filmtrust-fesog"


def accuracy_rows(splits, seeds=SEEDS):
    """Yields `run`, `metric`, `ours`, the figures `beside` it, `target`, `met` and `published`: means over seeds."""

    def row(name, model, words, within=None, published="", **given):
        folder = Path(splits) / name
        given |= {"friends": folder / "friends.tsv", "valid": folder / "valid.tsv", "catalogue": folder / "items.txt"}
        files = folder / "train.tsv", folder / "test.tsv"
        runs = [simulate(Scenario.read(*files, given | {"model": model, "seed": seed})).summary for seed in seeds]
        ours, alone = (fmean(run[side]["rmse"] for run in runs) for side in ("test", "alone"))
        low, high = within or (None, None)
        return {
            "run": f"{name}, {model}, {words}",
            "metric": "RMSE",
            "ours": ours,
            "beside": {"clients alone": alone} if "clients" in given else {},
            "target": "" if within is None else f"{low} to {high}" if low else f"≤ {high}",
            "met": within is None or low <= ours <= high,
            "published": str(published),
        }

    for model in ("fedgnn", "fedmf"):
        yield row(_OWN_SPLIT, model, "private, 50 clients", (0, 1.665), clients=50)
    for part in ("second-layer", "relations", "pseudo-items"):
        yield row(_OWN_SPLIT, "fesog", f"paper, without {part}", privacy="paper", without=part)
    for name, figures in PUBLISHED.items():
        for model, figure in figures.items():
            within = (2.0, 2.2) if (name, model) == (_OWN_SPLIT, "fesog") else None
            yield row(name, model, "paper", within, figure, privacy="paper")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", type=Path)
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    arguments = parser.parse_args()
    for row in accuracy_rows(arguments.splits, range(arguments.seeds)):
        notes = [f"{name} {figure:.3f}" for name, figure in row["beside"].items()]
        notes += [f"published {row['published']}"] * bool(row["published"])
        notes += [f"{row['target']}: {'met' if row['met'] else 'MISSED'}"] * bool(row["target"])
        print("; ".join([f"{row['run']}: RMSE {row['ours']:.3f}", *notes]), flush=True)


if __name__ == "__main__":
    main()
