"""What a client's model keeps so that it can explain a score, and be fitted again on more rows."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.data.ids import Names, Positions, as_names
from fedsocial_common.store.storage import Arrays


def _nothing() -> NDArray[np.float32]:
    return np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Grounds:
    """User `naming[k]` attends to `named[k]`. Past the client's own users, that counts on among the remote_friends."""

    weights: NDArray[np.float32]  # of the whole network, as the personal stage left them
    naming: Positions
    named: Positions
    visitors: Names
    visitor_vectors: NDArray[np.float32]
    weighed_on: int  # how many rows the client had when the weights and choices were settled
    choices: NDArray[np.float32] = field(default_factory=_nothing)  # what the held-out rows decided
    first_column: int = 0  # where a user's embedding, times `strength`, enters their factors
    strength: float = 0.0
    values: NDArray[np.float32] = field(default_factory=_nothing)  # what the network saw of each row of the history
    echo: NDArray[np.float32] = field(default_factory=_nothing)  # the last factors are this times the items' sum

    def stored(self) -> tuple[Arrays, dict[str, Any]]:
        plain = {name: getattr(self, name) for name in ("weighed_on", "first_column", "strength")}
        plain["visitors"] = self.visitors.tolist()
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name not in plain}, plain

    @classmethod
    def restore(cls, arrays: Arrays, plain: dict[str, Any]) -> "Grounds":
        given: dict[str, Any] = {each.name: arrays.get(each.name) for each in fields(cls)} | plain
        given["visitors"] = as_names(plain["visitors"])
        return cls(**given)
