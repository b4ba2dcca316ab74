"""The attack `name` is the `ATTACK` of the module `name`."""

import importlib

from fedsocial.experiments.audit.evidence import Attack

NAMES = ("items", "ratings", "friends", "membership")


def all_attacks() -> dict[str, Attack]:
    return {name: importlib.import_module(f"{__name__}.{name}").ATTACK for name in NAMES}
