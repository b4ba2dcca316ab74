"""Two generated graphs of users with features and labels. Each comes with `valid` rows, and test rows."""

import numpy as np
import scipy.sparse

from fedsocial_client.data.client_data import ClientData
from fedsocial_common.data.ids import Ids, as_names
from fedsocial_common.data.records import Features, Labels, Links


def second_hop(users=6000, topics=8, seed=0):
    """A user has a topic's label if their friends' friends care for it. A quarter of the accounts are fake: they are
    loud on topics at random, make 40% of the links, and count for no label. One noisy feature gives them away."""
    random = np.random.default_rng(seed)
    fake = random.random(users) < 0.25
    real, fakes = np.flatnonzero(~fake), np.flatnonzero(fake)
    true = _mutual(users, *random.choice(real, (2, 2 * len(real))))
    false = _mutual(users, *(random.choice(side, 4 * len(real) // 3) for side in (real, fakes)))
    interest = random.standard_normal((users, topics)) * np.where(fake, 2, 1)[:, None]
    further = true @ true
    further.setdiag(0)
    reach = further.sum(axis=1)
    labels = further @ interest / np.sqrt(np.maximum(reach, 1))[:, None] > 0.3
    sign = 3 * fake + random.standard_normal(users)
    features = np.column_stack([interest, sign, random.standard_normal((users, topics - 1))])
    return _tables(random, features, labels, true + false, shares=(0.6, 0.15))


def communities(users=60_000, kinds=8, features=32, seed=0):
    """Five in six users have their label in DATA. Features hint at it. Users live in towns of about 200, where nine
    in ten of their links stay, and four in ten links are made because the two users have the same label."""
    random = np.random.default_rng(seed)
    town, kind = random.integers(users // 200 + 1, size=users), random.integers(kinds, size=users)
    asker = np.repeat(np.arange(users), 3)
    reason = random.random(len(asker))
    alike, nearby = (_one_of_the_same(random, group, asker) for group in (town * kinds + kind, town))
    asked = np.select([reason < 0.4, reason < 0.9], [alike, nearby], random.integers(users, size=len(asker)))
    centres = 1.6 * random.standard_normal((kinds, features)) / features**0.5
    values = centres[kind] + random.standard_normal((users, features))
    # Real columns come in all sizes, and not around zero.
    values = (values + random.normal(0, 1, features)) * random.lognormal(0, 2, features)
    labels = kind[:, None] == np.arange(kinds)
    return _tables(random, values, labels, _mutual(users, asker, asked), shares=(5 / 6, 1 / 12))


def _one_of_the_same(random, group, asker):
    order, sizes = np.argsort(group, kind="stable"), np.bincount(group)
    return order[(np.cumsum(sizes) - sizes)[group[asker]] + random.integers(sizes[group[asker]])]


def _mutual(users, first, second):
    apart = first != second
    named = scipy.sparse.csr_array((np.ones(apart.sum()), (first[apart], second[apart])), (users, users))
    return (named + named.T).sign()


def _tables(random, features, labels, links, shares):
    users, columns, names = (
        as_names(f"{prefix}-{number:0{len(str(count))}}" for number in range(count))
        for prefix, count in (("user", len(labels)), ("feature", features.shape[1]), ("label", labels.shape[1]))
    )
    part = np.searchsorted(np.cumsum(shares), (random.permutation(len(users)) + 0.5) / len(users))
    user, label = np.nonzero(labels)
    rows = Labels(Ids(users, user), Ids(names, label))
    train, valid, test = (rows.take(part[user] == number) for number in range(3))
    naming, named = links.sorted_indices().nonzero()
    friends = Links(Ids.of(users[naming]), Ids.of(users[named]), Ids.of([""] * len(named)))
    return ClientData(train, friends, Features(users, columns, features.astype(np.float32)), valid), test
