"""From users' contributions to a release, and from a group's releases to their sum."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.privacy.clipping import UNIT, Contributions, Layout, bounded_sum
from fedsocial_common.privacy.masks import Words
from fedsocial_common.privacy.noise import discrete_gaussian


@dataclass(frozen=True)
class Release:
    """The only thing computed from users' data that a client sends to the server."""

    words: Words


def release(
    contributions: Iterable[Contributions],
    layout: Layout,
    *,
    deviation: float | None,
    source: np.random.Generator,
    mask: Words | None,
) -> Release:
    """Clip, sum, add this client's share of the noise (in integer units), and mask.

    Under `secure` there is no deviation, and nothing is clipped. A simulation may skip the mask, since masks cancel.
    """
    total = bounded_sum(contributions, layout, clip=deviation is not None)
    if deviation is not None:
        total += discrete_gaussian(deviation, layout.size, source)
    words = total.view(np.uint64)
    return Release(words if mask is None else words + mask)


@dataclass(frozen=True)
class Total:
    """The sum over all users of a group: `dense` [dense] and `table` [rows, width], with the noise's deviation."""

    dense: NDArray[np.float64]
    table: NDArray[np.float64]
    noise: float

    @classmethod
    def of(cls, words: Words, layout: Layout, noise: float) -> "Total":
        values = words.view(np.int64) / UNIT
        return cls(values[: layout.dense], values[layout.dense :].reshape(layout.rows, layout.width), noise)
