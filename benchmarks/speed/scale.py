"""From generated files to a private model, at two sizes ten times apart."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.speed.processes import fedsocial
from fedsocial.simulation.generated import SCALE, social_ratings
from fedsocial.simulation.partition import write_client_data
from fedsocial_common.data import tables
from fedsocial_common.data.ids import Ids, as_names
from fedsocial_common.data.records import Interactions, Links


def write_generated(folder, users, *, hubs=False, unrated=0):
    """About 30 ratings and 10 links for each user, with heavy tails. Gives the arguments of `simulate`."""
    whole = social_ratings(users=users, items=users // 10, ratings_each=37 - users**0.5 / 400, friends_each=9.3)
    if hubs:
        whole = _with_hubs(whole)
    write_client_data(whole, folder)
    more = (f"unrated-{number}" for number in range(unrated))
    tables.write_names(folder / "items.txt", as_names([*whole.rows.items.names, *more]))
    files = folder / "ratings.csv", "--friends", folder / "friends.csv", "--catalogue", folder / "items.txt"
    return [*files, "--scale", *SCALE], len(whole.rows.users), len(whole.links.users)


def _with_hubs(whole):
    """Ten users who have rated everything, who name everyone, and whom everyone names."""
    users, items = whole.rows.users.names, whole.rows.items.names

    def pairs(others):
        return Ids(users, np.repeat(np.arange(10), len(others))), Ids(others, np.tile(np.arange(len(others)), 10))

    hub, everyone = pairs(users)
    nowhere = Ids(as_names([""]), np.zeros(len(hub), np.int64))
    links = Links.joined([whole.links, Links(hub, everyone, nowhere), Links(everyone, hub, nowhere)])
    rows = Interactions.joined([whole.rows, Interactions(*pairs(items), np.full(10 * len(items), 3.0))])
    return replace(whole, rows=rows, links=links)


def measured(users, *, clients=10, **shape):
    with tempfile.TemporaryDirectory() as scratch:
        words, ratings, links = write_generated(Path(scratch), users, **shape)
        spent = fedsocial("simulate", *words, "--clients", clients, "--out", Path(scratch, "run"))
    return f"{users:,}", f"{ratings:,}", f"{links:,}", f"{spent.seconds:.0f} s", f"{spent.gigabytes:.1f} GB"


def table():
    yield "shape", "users", "ratings", "links", "time", "memory"
    for users in (10_000, 100_000):
        yield "ten hub users", *measured(users, hubs=True)
        yield "catalogue of 50 times the users", *measured(users, unrated=50 * users)
        yield "1,000 clients", *measured(users, clients=1000)
    for users in (100_000, 1_000_000):
        yield "plain", *measured(users)
