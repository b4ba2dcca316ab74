"""Small experiments, with settings as keywords."""

import re
from pathlib import Path

from fedsocial.experiments.modes import require_offered, train
from fedsocial.simulation.partition import divide
from fedsocial.simulation.simulate import sites_of
from tests.support import scenario, small_plays

STUDY = Path(__file__).parents[2] / "docs" / "study.md"


def plays(users=60, items=80):
    return small_plays(users=users, items=items)


def experiment(whole, test=None, **given):
    """Ranking for plays, and rating for ratings."""
    given = ({"task": "ranking", "scale": None} if whole.rows.ratings is None else {}) | given
    return scenario(whole, test, **given).with_options({"clients": 3} | given)


def trained(made):
    """The summary and the shared parameters, without a personal stage."""
    task = require_offered(made)
    summary, outcomes = train(task, made, sites_of(task, made, divide(made.whole, made.simulation, 0)))
    return summary, outcomes["client-1"].shared


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", STUDY.read_text(), re.S)
