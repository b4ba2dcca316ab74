"""The users' side of a search for the top k. Users of different requests can be searched for together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsocial_client.data.rows import Flags, Floats, ModelItems, Singles
from fedsocial_common.data.ids import Positions


@dataclass(frozen=True, eq=False)
class Queries:
    """A score is the user's factors · the item's, plus `added[k]` for the pair `user[k]`, `item[k]`.

    The pairs are sorted by user, and each stands once. -inf is added for an item that the user has.
    """

    factors: Singles  # [users, width]
    personal: Flags  # [users]: whether anything supports a taste of their own
    user: Positions
    item: ModelItems
    added: Floats

    def __len__(self) -> int:
        return len(self.factors)

    @classmethod
    def joined(cls, parts: Sequence["Queries"]) -> "Queries":
        if len(parts) == 1:
            return parts[0]
        firsts = np.cumsum([0, *map(len, parts[:-1])])
        return cls(
            np.vstack([each.factors for each in parts]),
            np.concatenate([each.personal for each in parts]),
            np.concatenate([each.user + first for each, first in zip(parts, firsts, strict=True)]),
            np.concatenate([each.item for each in parts]),
            np.concatenate([each.added for each in parts]),
        )

    def of_user(self, user: int) -> "Queries":
        pairs, row = np.arange(*np.searchsorted(self.user, [user, user + 1])), [user]
        return Queries(self.factors[row], self.personal[row], 0 * pairs, self.item[pairs], self.added[pairs])
