"""Item features as fields of a run's spec.

The arrays are little-endian, in base64. They aren't compressed, since every party must arrive at the same text.
"""

import base64
import itertools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fedsocial_common.data.ids import Names, as_names, positions
from fedsocial_common.data.records import ItemFeatures

# Limits, since the features travel to every client in one message. docs/data.md states them.
MOST_ENTRIES = 20_000_000
MOST_NAMES = 1_000_000
LONGEST_NAME = 1_000
LARGEST_NUMBER = 1e18

_FIELDS = {"names", "numeric", "counts", "features", "numbers"}


def pack(features: ItemFeatures, catalogue: Names) -> dict[str, Any]:
    """`counts` gives each item of the catalogue its number of `features`. Only the numeric ones have `numbers`."""
    features = features.of_items(catalogue)
    item, index = positions(features.items, catalogue)[features.item], _index_type(len(features.names))
    order = np.argsort(item, kind="stable")
    feature, value = features.feature[order], features.value[order]
    return {
        "names": features.names.tolist(),
        "numeric": _encoded(np.flatnonzero(features.numeric), index),
        "counts": _encoded(np.bincount(item, minlength=len(catalogue)), index),
        "features": _encoded(feature, index),
        "numbers": _encoded(value[features.numeric[feature]], "<f8"),
    }


def unpack(fields: Any, catalogue: Names) -> ItemFeatures:
    """The server may lie, so whatever `ItemFeatures` promises is checked, and a breach raises `ValueError`."""
    _require(isinstance(fields, dict) and fields.keys() == _FIELDS and isinstance(fields["names"], list), "fields")
    names = fields["names"]
    _require(0 < len(names) <= MOST_NAMES, "number of names")
    _require(all(isinstance(name, str) and 0 < len(name) <= LONGEST_NAME for name in names), "names")
    "".join(names).encode()  # half of a surrogate pair could never be stored
    numeric, counts, feature = (
        _decoded(fields[name], _index_type(len(names))).astype(np.int64) for name in ("numeric", "counts", "features")
    )
    _require(len(counts) == len(catalogue) and counts.sum() == len(feature) <= MOST_ENTRIES, "counts")
    _require((numeric < len(names)).all() and np.array_equal(np.unique(feature), np.arange(len(names))), "features")
    items, item = catalogue[counts > 0], np.repeat(np.arange(np.count_nonzero(counts)), counts[counts > 0])
    in_order = all(first < second for ids in (names, items) for first, second in itertools.pairwise(ids))
    _require(in_order and (np.diff(item * len(names) + feature) > 0).all(), "order")
    is_numeric, numbers = np.isin(np.arange(len(names)), numeric), _decoded(fields["numbers"], "<f8")
    _require(len(numbers) == is_numeric[feature].sum() and (abs(numbers) <= LARGEST_NUMBER).all(), "numbers")
    value = np.ones(len(feature))
    value[is_numeric[feature]] = numbers
    return ItemFeatures(items, as_names(names), is_numeric, item, feature, value)


def _index_type(names: int) -> DTypeLike:
    return np.min_scalar_type(names).newbyteorder("<")


def _encoded(values: NDArray[Any], kind: DTypeLike) -> str:
    return base64.b64encode(values.astype(kind).tobytes()).decode()


def _decoded(text: object, kind: DTypeLike) -> NDArray[Any]:
    _require(isinstance(text, str), "arrays")
    return np.frombuffer(base64.b64decode(str(text), validate=True), kind)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"the item features have wrong {what}")
