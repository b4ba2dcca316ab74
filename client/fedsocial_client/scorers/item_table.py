"""A row of numbers for every item that a site's model can be asked about."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsocial_client.data.rows import CatalogueItems, ModelItems, OwnItems


@dataclass(frozen=True, eq=False)
class ItemTable:
    """The site's own items have their rows in `own`, and others in `catalogue`. Either may be missing, and the other
    then serves for all. The last row of each is for the items that it lacks."""

    own: NDArray[Any] | None = None  # [own items + 1, width]
    catalogue: NDArray[Any] | None = None  # [rows + 1, width]: one object for all the clients of a simulation
    catalogued: CatalogueItems | None = None  # [own items], if there is a `catalogue`
    rows: NDArray[np.int32] | None = None  # [catalogue's items + 1], if only some of them have a row

    @classmethod
    def of_own(cls, rows: NDArray[np.floating], other: float = 0.0) -> "ItemTable":
        """From [own items, width]."""
        return cls(np.vstack([rows, np.full((1, rows.shape[1]), other)], dtype=np.float32))

    @property
    def width(self) -> int:
        return int(self[np.zeros(0, np.int64)].shape[1])

    def __getitem__(self, item: ModelItems) -> NDArray[Any]:
        if self.catalogue is None:
            assert self.own is not None
            return self.own.take(np.minimum(item, len(self.own) - 1), axis=0)
        assert self.catalogued is not None
        position = item - len(self.catalogued)
        own = position < 0
        position[own] = self.catalogued[item[own]]
        found = self.catalogue.take(position if self.rows is None else self.rows[position], axis=0)
        if self.own is not None:
            found[own] = self.own[item[own]]
        return found

    def renumbered(self, earlier: OwnItems, catalogued: CatalogueItems) -> "ItemTable":
        """For new own items, each of which had the number `earlier`, or -1 if it is new to the site."""
        item = np.where(earlier >= 0, earlier, self._count + catalogued)
        item[(earlier < 0) & (catalogued < 0)] = self._unknown
        own = None if self.own is None else np.vstack([self[item], self.own[-1:]])
        return replace(self, own=own, catalogued=None if self.catalogue is None else catalogued)

    @property
    def _count(self) -> int:
        return len(self.own) - 1 if self.own is not None else len(self.catalogued)  # type: ignore[arg-type]

    @property
    def _unknown(self) -> int:
        listed = self.catalogue if self.rows is None else self.rows
        return self._count + (0 if listed is None else len(listed) - 1)
