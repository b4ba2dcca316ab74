"""The public description of a run, which the server hands to each client that joins."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.data.packed_features import pack, unpack
from fedsocial_common.data.records import ItemFeatures
from fedsocial_common.settings.base import flag
from fedsocial_common.settings.idle import idle_settings
from fedsocial_common.settings.training import Training


@dataclass(frozen=True, eq=False)
class RunSpec:
    """`catalogue` lists the items, or for classification the labels. `item_features` are of items in it."""

    run: str
    settings: Training
    catalogue: Names
    feature_names: Names = field(default_factory=lambda: as_names([]))
    item_features: ItemFeatures | None = None

    def fields(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "settings": self.settings.model_dump(mode="json"),
            "catalogue": self.catalogue.tolist(),
            "feature_names": self.feature_names.tolist(),
        } | ({} if self.item_features is None else {"item_features": pack(self.item_features, self.catalogue)})

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "RunSpec":
        settings = Training.model_validate(fields["settings"])
        catalogue, feature_names = (as_names(map(str, fields[name])) for name in ("catalogue", "feature_names"))
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", fields["run"]):  # it stays in a client's ledger, and is printed
            raise ValueError("not the id of a run")
        item_features = unpack(fields["item_features"], catalogue) if "item_features" in fields else None
        return cls(fields["run"], settings, catalogue, feature_names, item_features)

    @cached_property
    def text(self) -> str:
        return json.dumps(self.fields())

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @cached_property
    def position(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.catalogue.tolist())}

    def differences(self, earlier: "RunSpec") -> list[str]:
        idle = set(idle_settings(earlier.settings.model_dump()))  # 0.1.0 took these, which can't be given again
        found = changed(earlier.settings.model_dump(), self.settings.model_dump(exclude=idle))
        if self.catalogue.tolist() != earlier.catalogue.tolist():
            found.append("the catalogue differs")
        if self.feature_names.tolist() != earlier.feature_names.tolist():
            found.append("the feature names differ")
        if self.fields().get("item_features") != earlier.fields().get("item_features"):
            found.append("the item features differ")
        return found


def changed(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{flag(name)} was {earlier.get(name)} and is now {value}"
        for name, value in now.items()
        if earlier.get(name) != value
    ]
