"""The clients' finished models, and the one file that holds them.

A model is a tree of dataclasses. Its arrays go into the file once each, however many clients and scorers share them,
and the rest into its JSON, with each dataclass under a name from a fixed list. Loading it runs no code of the file's.
"""

import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from fedsocial_client.data.outcome import RemoteFriends
from fedsocial_client.data.ranked_items import RankedItems
from fedsocial_client.data.rows import Friendships, Rows
from fedsocial_client.inference.classifier import Classifier
from fedsocial_client.inference.migration import models_of_format_1
from fedsocial_client.inference.search import Catalogue
from fedsocial_client.inference.site_model import History, SiteModel
from fedsocial_client.scorers.base import Scorer
from fedsocial_client.scorers.biases import Expectation
from fedsocial_client.scorers.exposure_cap import ExposureCap
from fedsocial_client.scorers.fixed import FixedFactors
from fedsocial_client.scorers.item_features import FeatureTable
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_client.scorers.registry import SCORERS
from fedsocial_common.data.ids import Ids, as_names
from fedsocial_common.data.records import Links
from fedsocial_common.errors import FedsocialError
from fedsocial_common.settings.training import Training
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.store.storage import Arrays

Predictor = SiteModel | Classifier
_RECORDS = (
    *(SiteModel, Classifier, Catalogue, History, Rows, Friendships, RemoteFriends, Links, Ids),
    *(ItemTable, RankedItems, Expectation, FeatureTable),
)
_NARROWER = {"int64": np.int32, "float64": np.float32}


def write_models(path: Path, models: Mapping[str, Any]) -> None:
    """One file, so that the old models stay whole until all the new ones are."""
    writer = _Writer()
    tree = writer.encoded(dict(models))
    storage.write_arrays(path, writer.arrays, {"models": tree})


def read_models(path: Path) -> dict[str, Any]:
    arrays, stored = storage.read_arrays(path)
    if "models" not in stored:
        return models_of_format_1(RunFolder(path.parent), arrays, stored)
    try:
        return _Reader(arrays).decoded(stored["models"])  # type: ignore[no-any-return]
    except (KeyError, TypeError, ValueError) as error:
        raise storage.DamagedFileError(path) from error


def _kinds() -> dict[str, type]:
    scorers: list[type[Scorer]] = [FixedFactors, ExposureCap, *(kind for kinds in SCORERS.values() for kind in kinds)]
    return {**{kind.__name__: kind for kind in _RECORDS}, **{kind.name: kind for kind in scorers}}


class _Writer:
    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self._names = {kind: name for name, kind in _kinds().items()}
        self._by_id: dict[int, tuple[Any, list[Any]]] = {}
        self._by_content: dict[tuple[Any, ...], str] = {}

    def encoded(self, value: Any) -> Any:
        """Plain values stand as they are, and anything else as [kind, ...]."""
        if isinstance(value, np.ndarray):
            if id(value) not in self._by_id:
                self._by_id[id(value)] = value, self._array(value)
            return self._by_id[id(value)][1]
        if isinstance(value, scipy.sparse.csr_array):
            return [
                "sparse",
                *map(self.encoded, (value.data, value.indices, value.indptr)),
                list(map(int, value.shape)),
            ]
        if isinstance(value, Training):
            return ["settings", value.model_dump(mode="json")]
        if isinstance(value, tuple):
            return ["tuple", *map(self.encoded, value)]
        if isinstance(value, dict):
            return {name: self.encoded(each) for name, each in value.items()}
        if is_dataclass(value):
            assert type(value) in self._names, f"to store a {type(value).__name__}, add it to _RECORDS"
            return [
                self._names[type(value)],
                {each.name: self.encoded(getattr(value, each.name)) for each in fields(value)},
            ]
        return value.item() if isinstance(value, np.generic) else value

    def _array(self, array: np.ndarray) -> list[Any]:
        if array.dtype == object:  # ids, which hold no line break
            stored = np.frombuffer("".join(f"{name}\n" for name in array.tolist()).encode(), np.uint8)
        else:
            with np.errstate(over="ignore"):
                narrow = array.astype(_NARROWER.get(array.dtype.name, array.dtype), order="C", copy=False)
            stored = (
                narrow if narrow.dtype == array.dtype or np.array_equal(narrow, array) else np.ascontiguousarray(array)
            )
        key = stored.dtype.name, stored.shape, zlib.crc32(stored.ravel().view(np.uint8).data)
        name = self._by_content.get(key)
        if name is None or not np.array_equal(self.arrays[name], stored):
            name = self._by_content[key] = str(len(self.arrays))
            self.arrays[name] = stored
        return ["array", name, array.dtype.name]


class _Reader:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self._kinds = arrays, _kinds()
        self._shared: dict[tuple[Any, ...], Any] = {}

    def decoded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.decoded(each) for name, each in value.items()}
        if not isinstance(value, list):
            return value
        kind, *parts = value
        if kind in ("array", "Catalogue", "settings"):  # one object, for all that had the same
            if (key := (kind, repr(parts))) not in self._shared:
                self._shared[key] = self._built(kind, parts)
            return self._shared[key]
        return self._built(kind, parts)

    def _built(self, kind: str, parts: list[Any]) -> Any:
        if kind == "array":
            stored, dtype = self._arrays[parts[0]], parts[1]
            return (
                as_names(stored.tobytes().decode().split("\n")[:-1])
                if dtype == "object"
                else stored.astype(dtype, copy=False)
            )
        if kind == "sparse":
            return scipy.sparse.csr_array(tuple(map(self.decoded, parts[:3])), tuple(parts[3]))
        if kind == "settings":
            return Training.model_validate(parts[0])
        if kind == "tuple":
            return tuple(map(self.decoded, parts))
        if kind not in self._kinds:
            raise FedsocialError(
                f"This run has a scorer {kind!r}, which this fedsocial lacks. Use the one that made it."
            )
        return self._kinds[kind](**self.decoded(parts[0]))
