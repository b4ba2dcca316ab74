"""Federated social recommendation on Flower."""

import importlib
from typing import TYPE_CHECKING

from fedsocial_common.errors import FedsocialError, InputError

if TYPE_CHECKING:
    from fedsocial.api import Run, client, simulate

__all__ = ["FedsocialError", "InputError", "Run", "client", "simulate"]


def __getattr__(name: str) -> object:
    """The API is imported at its first use, so that the command starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'fedsocial' has no attribute {name!r}")
    return getattr(importlib.import_module("fedsocial.api"), name)


def __dir__() -> list[str]:
    return __all__
