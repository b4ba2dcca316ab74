"""The part of a rating that needs no vectors: biases, and how each user responds to an item's bias and popularity.

It is a sum of products of a user's trait and an item's trait. Their weights are fitted on leave-one-out values.
"""

from dataclasses import dataclass

import numpy as np

from fedsocial_client.data.rows import Floats, Friendships, Rows
from fedsocial_client.scorers.belief_propagation import Biases, BiasPrior, Estimate, posterior, propagate_beliefs

ITEM_TRAITS = ("one", "bias", "popularity", "uncertainty", "federated part")
BIAS, UNCERTAINTY = ITEM_TRAITS.index("bias"), ITEM_TRAITS.index("uncertainty")

# The user's trait, the item's trait, and the weight that the product has until the rows say otherwise.
_TERMS = (
    ("one", "one", 0.0),
    ("bias", "one", 1.0),
    ("bias²", "one", 0.0),
    ("spread", "one", 0.0),
    ("spread · bias", "one", 0.0),
    ("activity", "one", 0.0),
    ("activity · bias", "one", 0.0),
    ("friends' bias", "one", 0.0),
    ("one", "bias", 1.0),
    ("bias", "bias", 0.0),
    ("spread", "bias", 0.0),
    ("slope on bias", "bias", 1.0),
    ("one", "popularity", 0.0),
    ("bias", "popularity", 0.0),
    ("slope on popularity", "popularity", 1.0),
    ("one", "uncertainty", 0.0),
    ("one", "federated part", 0.0),  # noisy counts can make the sums seem surer than they are
)
_LEEWAY = 0.018  # how far, in standard units, a term is expected to move predictions beyond its starting weight
_CHUNK = 500_000


@dataclass(frozen=True)
class Baseline:
    users: Floats  # [users + 1, ITEM_TRAITS]; the last is a user about whom nothing is known
    items: Floats  # [items, ITEM_TRAITS]
    errors: Floats  # each row's leave-one-out error


def fit_baseline(rows: Rows, prior: BiasPrior, popularity: Estimate, friendships: Friendships) -> Baseline:
    """`rows.value` is in standard units."""
    # One more user, who has no rows, stands for strangers.
    rows = Rows(rows.users + 1, rows.user, rows.item, rows.value)
    biases = propagate_beliefs(rows, prior)
    # Centred over the rows, or a user's slope on popularity would be their bias a second time.
    centre = popularity.left_out.sum() / max(len(rows), 1)
    item = {
        "one": Estimate.known(np.ones(len(popularity.whole)), rows.item),
        "bias": biases.item,
        "popularity": Estimate(popularity.whole - centre, popularity.left_out - centre),
        "uncertainty": biases.item_uncertainty,
        "federated part": biases.federated_part,
    }
    user = _user_traits(rows, biases, item, friendships)

    def design(part: slice) -> Floats:
        return np.stack([user[mine].left_out[part] * item[its].left_out[part] for mine, its, _ in _TERMS])

    parts = [slice(start, start + _CHUNK) for start in range(0, len(rows) + 1, _CHUNK)]
    target, weights = rows.value - biases.offset, np.array([weight for _, _, weight in _TERMS])
    gram, pull = np.zeros((len(_TERMS), len(_TERMS))), np.zeros(len(_TERMS))
    for part in parts:
        terms = design(part)
        gram += terms @ terms.T
        pull += terms @ (target[part] - weights @ terms)
    ridge = (np.diag(gram) / max(len(rows), 1) + 1e-6) / _LEEWAY**2
    weights += np.linalg.solve(gram + np.diag(ridge), pull)

    users = np.zeros((rows.users, len(ITEM_TRAITS)))
    users[:, 0] = biases.offset
    for (mine, its, _), weight in zip(_TERMS, weights, strict=True):
        users[:, ITEM_TRAITS.index(its)] += weight * user[mine].whole
    users[:, 0] -= centre * users[:, ITEM_TRAITS.index("popularity")]
    item["popularity"] = popularity
    errors = target - np.concatenate([weights @ design(part) for part in parts])
    return Baseline(users, np.stack([item[name].whole for name in ITEM_TRAITS], axis=1), errors)


def _user_traits(rows: Rows, biases: Biases, item: dict[str, Estimate], links: Friendships) -> dict[str, Estimate]:
    def regression(on: Floats, target: Floats, ridge: float) -> Estimate:
        return posterior(rows.user, rows.users, on * on, on * target, ridge)[0]

    bias, size = biases.user, np.abs(biases.errors)
    spread = regression(np.ones(len(rows)), size / (size.sum() / max(len(rows), 1) + 1e-9) - 1, 8)
    logs = np.log1p(rows.counts)
    usual = logs[rows.user].sum() / max(len(rows), 1)
    activity = Estimate(logs - usual, np.log(rows.counts[rows.user]) - usual)
    # Friends say most about a user who has few rows.
    summed = np.bincount(links.user, bias.whole[links.friend], rows.users)
    friends = summed / (np.bincount(links.user, minlength=rows.users) + 2) / np.sqrt(rows.counts + 4)
    return {
        "one": Estimate.known(np.ones(rows.users), rows.user),
        "bias": bias,
        "bias²": bias * bias,
        "spread": spread,
        "spread · bias": spread * bias,
        "activity": activity,
        "activity · bias": activity * bias,
        "friends' bias": Estimate.known(friends, rows.user),
        "slope on bias": regression(item["bias"].left_out, biases.errors, 10),
        "slope on popularity": regression(item["popularity"].left_out, biases.errors, 120),
    }
