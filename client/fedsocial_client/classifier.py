"""What a client ends up with for classification: how likely each label is for each of its users."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.ids import Names, Positions, as_names
from fedsocial_common.storage import Arrays


@dataclass(frozen=True, eq=False)
class Classifier:
    users: Names
    labels: Names
    chances: NDArray[np.float32]  # [users + 1, labels]; the last row is for a user unheard of
    multi_label: bool

    def choose(self, user: Positions) -> NDArray[np.bool_]:
        """[rows, labels]. `user` is a position, or -1 for a user unheard of."""
        return chosen(self.chances[user], multi_label=self.multi_label)

    def stored(self) -> tuple[Arrays, dict[str, Any]]:
        fields = {"users": self.users.tolist(), "labels": self.labels.tolist(), "multi_label": self.multi_label}
        return {"chances": self.chances}, fields

    @classmethod
    def restore(cls, arrays: Arrays, fields: dict[str, Any]) -> "Classifier":
        return cls(as_names(fields["users"]), as_names(fields["labels"]), arrays["chances"], fields["multi_label"])


def chosen(chances: NDArray[np.float32], *, multi_label: bool) -> NDArray[np.bool_]:
    """The likeliest label, and where users may have several, all others that are more likely than not."""
    likeliest: NDArray[np.bool_] = np.arange(chances.shape[1]) == chances.argmax(axis=1)[:, None]
    return likeliest | (chances > 0.5) if multi_label else likeliest
