"""Generated ratings in which a share of the friendships and of each history mislead."""

from dataclasses import replace

import numpy as np

from fedsocial.simulation.generated import SCALE, social_ratings
from fedsocial_common.data.ids import Ids
from fedsocial_common.data.records import Links


def misleading_ratings(users=10_000, items=150, grudges=0.15, strangers=0.3, seed=0):
    """The training tables, and a tenth of the rows to test on. A share of the ratings are `grudges`, one star whatever
    the user thinks of the item, and a share of the links join `strangers`."""
    random = np.random.default_rng(seed)
    whole = social_ratings(users=users, items=items, ratings_each=25, hits=50, quality=0.3, seed=seed)
    rows, links = whole.rows, whole.links
    rows = replace(rows, ratings=np.where(random.random(len(rows.users)) < grudges, SCALE[0], rows.ratings))
    count = int(len(links.users) * strangers / (1 - strangers))
    added = Links(
        *(Ids(ids.names, random.choice(ids.codes, count)) for ids in (links.users, links.friends, links.clients))
    )
    added = added.take(added.users.texts() != added.friends.texts())
    tested = random.random(len(rows.users)) < 0.1
    return replace(whole, rows=rows.take(~tested), links=Links.joined([links, added])), rows.take(tested)
