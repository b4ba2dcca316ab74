"""The tables of docs/accuracy.md: test figures at default settings, as means of three seeds.

python -m benchmarks.accuracy SPLITS [TABLE ...]

SPLITS has a folder for each set, with train.tsv, test.tsv, friends.tsv and items.txt.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the runs go side by side

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import product
from multiprocessing import get_context

import numpy as np

from benchmarks import labelled_graphs, paper
from benchmarks.data.misleading import misleading_ratings
from benchmarks.markdown import chosen_tables, print_table
from benchmarks.peers import centralised
from fedsocial import inputs
from fedsocial.experiments.modes import simulate
from fedsocial.simulation.generated import social_ratings
from fedsocial.simulation.holdout import read_test
from fedsocial.simulation.scenario import Scenario
from fedsocial_common.data.records import Links
from fedsocial_common.settings.data import Simulation
from fedsocial_common.settings.deployment import Sharing

SEEDS = (0, 1, 2)
SETS = ("filmtrust-fesog", "ciao", "epinions", "lastfm")
SECURE, PRIVATE = {"privacy": "secure", "clients": 10}, {"clients": 50}
SHARING = SECURE | {"share_with_friends": True}


@lru_cache(maxsize=4)
def tables_of(splits, name):
    """The training tables, the test rows, and the settings that go with them."""
    if name == "misleading":
        return *misleading_ratings(), {}
    if name == "newcomers":
        whole, test, given = tables_of(splits, "lastfm")
        return whole, test.take(np.array([user.endswith("0") for user in test.users.texts()])), given
    if name.isdigit():
        return *read_test(0.1, social_ratings(users=100_000, items=int(name), ratings_each=25), {}), {}
    folder = splits / name
    given = {"task": "ranking" if name == "lastfm" else "rating", "catalogue": folder / "items.txt"}
    made = Scenario.read(folder / "train.tsv", folder / "test.tsv", given | {"friends": folder / "friends.tsv"})
    return made.whole, made.test, given


def one_run(splits, name, settings, seed):
    """The task's first metric, joined and alone."""
    (whole, test, given), settings = tables_of(splits, name), dict(settings)
    if peer := settings.get("peer"):
        return [(centralised.ndcg if test.ratings is None else centralised.rmse)(peer, whole.rows, test, seed)] * 2
    if not settings.pop("links", True):
        whole = replace(whole, links=Links.none())
    given = given | settings | {"seed": seed}
    made = Scenario(inputs.draw_up(given, whole), whole, test, Simulation.pick(given), Sharing.pick(given))
    summary = simulate(made).summary
    return [next(iter(summary[side].values())) for side in ("test", "alone")]


class Runs:
    """Gives [seeds, joined or alone] for a set and settings. Each is run once, however many tables show it."""

    def __init__(self, splits, pool):
        self.splits = splits
        self._begin = cache(lambda *job: [pool.submit(one_run, splits, *job, seed) for seed in SEEDS])

    def __call__(self, names, settings):
        begun = [self._begin(name, tuple(sorted(settings.items()))) for name in names]
        return [np.array([future.result() for future in futures]) for futures in begun]


def spread(figures):
    return f"{figures.mean():.4f} ± {figures.std(ddof=1):.4f}"


def headline(runs):
    yield "", *SETS
    for rating, ranking in (("mean", "popularity"), ("Surprise biases", None), ("Surprise SVD++", "implicit ALS")):
        found = runs(SETS[:3], {"peer": rating}) + (runs(SETS[3:], {"peer": ranking}) if ranking else [])
        yield f"centralised: {'; '.join(filter(None, (rating, ranking)))}", *(f"{each.mean():.4f}" for each in found)
    for title, settings in (("`secure`", SECURE), ("`private`", PRIVATE)):
        found = runs(SETS, settings)
        yield f"{settings['clients']} clients, each alone", *(f"{each[:, 1].mean():.4f}" for each in found)
        yield f"{settings['clients']} clients, {title}", *(spread(each[:, 0]) for each in found)


def newcomers(runs):
    yield "lastfm, `secure`, 10 clients", "newcomers", "all users"
    cases = {"no friends": SECURE | {"links": False}, "friends on the same client": SECURE, "shared": SHARING}
    for title, settings in cases.items():
        yield title, *(spread(each[:, 0]) for each in runs(("newcomers", "lastfm"), settings))


def joining(runs):
    yield "gain over alone", *SETS
    for clients, epsilon in product((3, 10, 50), (1, 4, 8)):
        found = runs(SETS, {"clients": clients} | ({} if epsilon == 4 else {"epsilon": epsilon}))
        gains = [100 * (each[:, 0] / each[:, 1] - 1) * sign for each, sign in zip(found, (-1, -1, -1, 1), strict=True)]
        yield f"{clients} clients, ε = {epsilon}", *(f"{g.mean():+.2f} ± {g.std(ddof=1):.2f}%" for g in gains)


def size(runs):
    yield "100,000 users, 50 clients", "alone", "`private` without vectors", "`private`", "`secure`", "distance closed"
    for items in ("1000", "5000"):
        cases = ({"without": "vectors"}, {}, {"privacy": "secure"})
        (plain, _), (private, alone), (exact, _) = (runs([items], PRIVATE | each)[0].mean(axis=0) for each in cases)
        figures = (f"{figure:.4f}" for figure in (alone, plain, private, exact))
        yield f"{int(items):,} items", *figures, f"{(alone - private) / (alone - exact):.0%}"


def ablations(runs):
    yield "", *SETS, "misleading"
    parts = {"attention": {"without": "attention"}, "friends": {"links": False}, "vectors": {"without": "vectors"}}
    for mode, settings in (("`secure`", SECURE), ("`private`", PRIVATE)):
        for title, change in {"": {}, **{f" without {part}": change for part, change in parts.items()}}.items():
            yield mode + title, *(spread(each[:, 0]) for each in runs((*SETS, "misleading"), settings | change))


def models(runs):
    yield "", "filmtrust-fesog, `secure`", "lastfm, `secure`", "filmtrust-fesog, `private`", "lastfm, `private`"
    for model in ("geniepath", "geniepath-lazy", "fedgnn", "fedmf"):
        found = [each for settings in (SECURE, PRIVATE) for each in runs(SETS[::3], settings | {"model": model})]
        yield f"`{model}`", *(f"{each[:, 0].mean():.4f}" for each in found)


def rows_of(benchmark, runs):
    yield "run", "ours", "beside", "published"
    for row in benchmark.accuracy_rows(runs.splits):
        beside = ", ".join(f"{name} {figure:.3f}" for name, figure in row["beside"].items())
        yield row["run"], f"{row['metric']} {row['ours']:.3f}", beside, row["published"]


TABLES = {table.__name__: table for table in (headline, newcomers, joining, size, ablations, models)} | {
    "classification": partial(rows_of, labelled_graphs),
    "paper": partial(rows_of, paper),
}


def main():
    splits, chosen = chosen_tables(__doc__, TABLES)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        runs = Runs(splits, pool)
        for table in chosen:
            print_table(table(runs))


if __name__ == "__main__":
    main()
