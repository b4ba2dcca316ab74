"""Simulations on the splits, side by side, for the tables of accuracy."""

from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from benchmarks.data.misleading import misleading_ratings
from benchmarks.peers import centralised
from fedsocial import inputs
from fedsocial.experiments.modes import simulate
from fedsocial.simulation.evaluation import by_site, evaluate
from fedsocial.simulation.generated import social_ratings
from fedsocial.simulation.holdout import read_test
from fedsocial.simulation.partition import divide
from fedsocial.simulation.scenario import Scenario
from fedsocial_client.inference.metrics import Tally
from fedsocial_common.data.ids import hash_uniform, keys
from fedsocial_common.data.records import Links
from fedsocial_common.settings.data import Simulation
from fedsocial_common.settings.deployment import Sharing, Turnout
from tests.harness.spoiler import summary_with_spoiler

SEEDS = (0, 1, 2)
RATED = ("filmtrust-fesog", "ciao", "epinions", "movielens-ratings")


@lru_cache(maxsize=2)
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
    given = {"task": "rating" if name in RATED else "ranking", "catalogue": folder / "items.txt"}
    friends = {"friends": next(folder.glob("friends.tsv"), None)}
    made = Scenario.read(folder / "train.tsv", folder / "test.tsv", given | friends)
    return made.whole, made.test, given


def one_run(splits, name, settings, seed):
    """A summary. Besides the product's settings there are `peer`, `links`, `features`, `users`, `spoiler`, `apart`."""
    (whole, test, given), settings = tables_of(splits, name), dict(settings)
    if peer := settings.get("peer"):
        figure = (centralised.ndcg if test.ratings is None else centralised.rmse)(peer, whole.rows, test, seed)
        return {"test": {"figure": figure}}
    if not settings.pop("links", True):
        whole = replace(whole, links=Links.none())
    if settings.pop("features", False):
        settings["item_features"] = splits / name / "item-features.tsv"
    if share := settings.pop("users", None):
        # The same eighth of the users is scored, however many take part.
        whole, test = replace(whole, rows=_of_some_users(whole.rows, share)), _of_some_users(test, 1 / 8)
    spoiler, apart = settings.pop("spoiler", None), settings.pop("apart", False)
    given = given | settings | {"seed": seed}
    if apart:
        return {"test": _each_by_itself(whole, test, given).scores()}
    made = _scenario(whole, test, given)
    return summary_with_spoiler(made, spoiler) if spoiler else simulate(made).summary


def _of_some_users(rows, share):
    return rows.take(hash_uniform(keys(rows.users.names), 9)[rows.users.codes] < share)


def _scenario(whole, test, given):
    spec = inputs.draw_up(given, whole)
    return Scenario(spec, whole, test, Simulation.pick(given), Sharing.pick(given), turnout=Turnout.pick(given))


def _each_by_itself(whole, test, given):
    """Every site makes a run of its own on its own tables, and the test rows are pooled."""
    parts = divide(whole, Simulation.pick(given), given["seed"]).values()
    own = {"task": given["task"], "seed": given["seed"], "clients": 1, "privacy": "secure"}
    models = (simulate(_scenario(part, None, own)).models["client-1"] for part in parts)
    return Tally.joined(list(map(evaluate, models, by_site(test, [part.users() for part in parts]))))


class Runs:
    """Each is run once, however many tables show it."""

    def __init__(self, splits, pool, seeds=SEEDS):
        self.splits = splits
        self._begin = cache(lambda *job: [pool.submit(one_run, splits, *job, seed) for seed in seeds])

    def summaries(self, names, settings):
        """For each set, a summary for each seed."""
        begun = [self._begin(name, tuple(sorted(settings.items()))) for name in names]
        return [[future.result() for future in futures] for futures in begun]

    def __call__(self, names, settings, side="test"):
        """For each set, the task's first metric for each seed."""
        return [np.array([main_figure(run[side]) for run in runs]) for runs in self.summaries(names, settings)]


def main_figure(scores):
    return next(iter(scores.values()))
