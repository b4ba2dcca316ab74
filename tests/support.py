"""What many tests need: small federations in this process, and the command as a process."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedsocial import inputs
from fedsocial.experiments.modes import simulate
from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial.simulation.generated import SCALE, social_ratings
from fedsocial.simulation.partition import divide
from fedsocial.simulation.scenario import Scenario
from fedsocial_common.settings.data import Simulation
from fedsocial_common.settings.deployment import Sharing
from fedsocial_common.tasks.registry import task_for

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the real data sets aren't here")


def small_ratings(seed=0, users=150, items=60):
    return social_ratings(users=users, items=items, ratings_each=10, friends_each=4, seed=seed)


def small_plays(seed=0, users=150, items=60, *, timed=False):
    """The same rows as likes, with strengths, and perhaps with times."""
    whole, random = small_ratings(seed, users, items), np.random.default_rng(seed)
    times = random.integers(1, 30, len(whole.rows.users)).astype(float) if timed else None
    return replace(whole, rows=replace(whole.rows, ratings=None, strengths=whole.rows.ratings, times=times))


def scenario(whole=None, test=None, **given):
    """A simulation of generated ratings, with settings as keywords."""
    given = {"seed": 0, "clients": 3, "scale": SCALE, "rounds": 3} | given
    whole = whole or small_ratings()
    return Scenario(inputs.draw_up(given, whole), whole, test, Simulation.pick(given), Sharing.pick(given))


def summary_of(whole, test, **given):
    """Of a simulation of classification."""
    given = {"task": "classification"} | given
    scenario = Scenario(inputs.draw_up(given, whole), whole, test, Simulation.pick(given), Sharing.pick(given))
    return simulate(scenario).summary


def trained_parameters(made, start=None):
    """The shared parameters that a scenario's federation ends with."""
    task = task_for(made.spec)
    return federate(task, simulated_sites(task, divide(made.whole, made.simulation, 0)), start=start).progress.shared


def command(*words):
    return [sys.executable, "-m", "fedsocial", *map(str, words)]


def run(*words, timeout=180):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=timeout, check=False)


def frames(whole=None):
    """Generated ratings and friendships, as pandas frames."""
    whole = whole or small_ratings()
    rows, links = whole.rows, whole.links
    ratings = pd.DataFrame({"user": rows.users.texts(), "item": rows.items.texts(), "rating": rows.ratings})
    return ratings, pd.DataFrame({"user": links.users.texts(), "friend": links.friends.texts()})
