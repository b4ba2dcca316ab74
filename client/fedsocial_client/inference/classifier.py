"""What a site ends up with for classification: named scorers and their weights, and the labels that they give."""

from dataclasses import dataclass

import numpy as np

from fedsocial_client.data.rows import Flags, Floats
from fedsocial_client.scorers.base import Scorer
from fedsocial_common.data.ids import Names
from fedsocial_common.data.records import Links


@dataclass(frozen=True, eq=False)
class Classifier:
    users: Names
    labels: Names
    chosen: Flags  # [users + 1, labels]; the last row is for a user unheard of
    links: Links | None  # as they were given. Format 1 didn't keep them
    scorers: dict[str, Scorer]
    weights: dict[str, float]


def choose(chances: Floats, *, multi_label: bool) -> Flags:
    """Each user's likeliest label. Where users may have several, also those above the bar that gives the best
    micro-F1 if the chances are true. A label raises F1 just when its chance is over half of that F1."""
    likeliest: Flags = np.arange(chances.shape[1]) == chances.argmax(axis=1)[:, None]
    if not (multi_label and chances.size):
        return likeliest
    right = np.cumsum(np.sort(chances, axis=None)[::-1], dtype=np.float64)
    best = np.max(2 * right / (np.arange(1, len(right) + 1) + right[-1]))
    return likeliest | (chances > float(best) / 2)
