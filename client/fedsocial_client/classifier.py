"""What a client ends up with for classification: the labels of each of its users."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.store.storage import Arrays


@dataclass(frozen=True, eq=False)
class Classifier:
    users: Names
    labels: Names
    chosen: NDArray[np.bool_]  # [users + 1, labels]; the last row is for a user unheard of

    def stored(self) -> tuple[Arrays, dict[str, Any]]:
        return {"chosen": self.chosen}, {"users": self.users.tolist(), "labels": self.labels.tolist()}

    @classmethod
    def restore(cls, arrays: Arrays, fields: dict[str, Any]) -> "Classifier":
        return cls(as_names(fields["users"]), as_names(fields["labels"]), arrays["chosen"])


def choose(chances: NDArray[np.float32], *, multi_label: bool) -> NDArray[np.bool_]:
    """Each user's likeliest label. Where users may have several, also those above the bar that gives the best
    micro-F1 if the chances are true. A label raises F1 just when its chance is over half of that F1."""
    likeliest: NDArray[np.bool_] = np.arange(chances.shape[1]) == chances.argmax(axis=1)[:, None]
    if not (multi_label and chances.size):
        return likeliest
    right = np.cumsum(np.sort(chances, axis=None)[::-1], dtype=np.float64)
    best = np.max(2 * right / (np.arange(1, len(right) + 1) + right[-1]))
    return likeliest | (chances > float(best) / 2)
