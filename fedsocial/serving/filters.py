"""Which items a list may hold. A filter is applied before the list is cut."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsocial_client.data.rows import Flags
from fedsocial_client.inference.population import Population
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_common.data import tables
from fedsocial_common.data.ids import Ids
from fedsocial_common.data.spelling import require_same_spelling
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import some
from fedsocial_common.run_spec import RunSpec

_KEPT_FLAGS = 2**26  # in the masks of the features that were asked for


@dataclass(frozen=True)
class ItemFilter:
    only: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    features: tuple[str, ...] = ()  # an item must have all of them


ANY_ITEM = ItemFilter()


def read_items(source: tables.Source, population: Population) -> tuple[str, ...]:
    """A list of items. If it spelt them otherwise than the run, a withdrawn item would stay in everyone's lists."""
    names = tables.read_names(source)
    require_same_spelling(Ids.of(names), tables.name_of(source), population.items(), "the run", "item")
    return tuple(names.tolist())


class Masks:
    """Turns filters into flags over a model's items."""

    def __init__(self, spec: Callable[[], RunSpec]) -> None:
        self._spec = spec  # it is read only if a feature is asked for
        self._kept: dict[tuple[SiteModel, str], Flags] = {}

    def of(self, model: SiteModel, wanted: ItemFilter) -> Flags | None:
        if wanted == ANY_ITEM:
            return None
        allowed = np.full(model.unknown_item + 1, wanted.only is None)
        if wanted.only:
            allowed[model.locate(wanted.only)] = True
        if wanted.exclude:
            allowed[model.locate(wanted.exclude)] = False
        for feature in wanted.features:
            allowed &= self._having(model, feature)
        return allowed

    def require_known(self, wanted: ItemFilter) -> None:
        for feature in wanted.features:
            if not self._words:
                raise InputError("This run has no words as features of items. Train it with --item-features.")
            if feature.casefold() not in self._words:
                words = [name for name in self._words if "=" in name]
                raise InputError(f"No item has the feature {feature!r}. There are, for example, {some(words, 5)}.")

    @cached_property
    def _words(self) -> dict[str, list[int]]:
        """Each feature, such as "genres=Drama", goes by that name and by its word alone, in any case."""
        features, words = self._spec().item_features, defaultdict(list)
        for number in [] if features is None else np.flatnonzero(~features.numeric).tolist():
            name = features.names[number].casefold()  # type: ignore[union-attr]
            words[name].append(number)
            words[name.partition("=")[2]].append(number)
        return dict(words)

    def _having(self, model: SiteModel, feature: str) -> Flags:
        if (having := self._kept.get((model, feature))) is None:
            features, having = self._spec().item_features, np.zeros(model.unknown_item + 1, bool)
            assert features is not None
            items = features.item[np.isin(features.feature, self._words[feature.casefold()])]
            having[model.locate(features.items[items])] = True
            if len(self._kept) * len(having) > _KEPT_FLAGS:
                self._kept.clear()
            self._kept[model, feature] = having
        return having
