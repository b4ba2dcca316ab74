"""What the server and the clients must agree on about a task."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.models.base import Network
from fedsocial_common.privacy.clipping import Layout
from fedsocial_common.privacy.release import Total
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.plan import Stage, Step

T = TypeVar("T")
_HEADER_BYTES = 2**20
_SWAPPING = threading.Lock()


class Parameters:
    """Shared parameters as typed attributes, which subclasses declare. A client gets only those a release needs."""

    def __init__(self, arrays: Arrays) -> None:
        vars(self).update(arrays)


class Task(ABC):
    """Everything here follows from the spec and from what was released, so none of it costs privacy."""

    def __init__(self, spec: RunSpec) -> None:
        self.spec = spec
        self.settings = spec.settings
        self._derived: dict[str, _Derived] = {}

    @abstractmethod
    def initial(self) -> Arrays:
        """The shared parameters before any release."""

    @abstractmethod
    def plan(self, shared: Arrays) -> list[Stage]:
        """Asked again after each release. A stage that has begun must keep its share."""

    @abstractmethod
    def inputs(self, purpose: str) -> tuple[str, ...]:
        """The shared parameters that a client needs for a release. KeyError for an unknown purpose."""

    @abstractmethod
    def layout(self, purpose: str, shared: Arrays) -> Layout: ...

    @abstractmethod
    def server_update(self, step: Step, shared: Arrays, total: Total) -> Arrays:
        """The shared parameters that the sum changes. One named `loss` goes into the history."""

    @abstractmethod
    def network_for(self, shared: Arrays) -> Network:
        """The model that the `weights` are for."""

    def width_in(self, shared: Arrays) -> int | None:
        """The model's width, if the settings leave it to the server and these parameters show it."""
        return None

    def migrate(self, shared: Arrays) -> Arrays:
        """Shared parameters of format 1 in today's form. Others are returned as they are."""
        return shared

    def derived(self, name: str, arrays: list[NDArray[Any]], work_out: Callable[[], T]) -> T:
        """`work_out()`, kept while the public `arrays` stay equal: over rounds, and among simulated clients."""
        kept = self._derived.get(name)
        if kept is None or not kept.is_for(arrays):
            fresh = _Derived(arrays, [array.copy() if array.flags.writeable else array for array in arrays], work_out())
            with _SWAPPING:  # clients on other threads may have worked it out meanwhile, and all should share one
                other = self._derived.get(name)
                kept = self._derived[name] = other if other and other is not kept and other.is_for(arrays) else fresh
        return cast(T, kept.value)

    def describe(self, shared: Arrays) -> str:
        """What the plan decided, besides the shares."""
        return ""

    def shape(self, name: str, shared: Arrays) -> tuple[int, ...]:
        return self._template[name].shape

    def largest_message(self) -> int:
        """The most bytes that one message of the run can take, whatever is released."""
        shared = self.largest()
        uploads = (8 * self.layout(stage.purpose, shared).size for stage in self.plan(self._template))
        return max(len(self.spec.text), sum(array.nbytes for array in shared.values()), *uploads) + _HEADER_BYTES

    def largest(self) -> Arrays:
        """Shared parameters of the largest shapes that they can have."""
        return self._template

    def final(self, shared: Arrays) -> Arrays:
        """Without the optimiser's state."""
        return {name: shared[name] for name in self._template}

    def check(self, shared: Arrays, purpose: str | None) -> None:
        """Raise ValueError unless these are the inputs of a release, or with no purpose the final parameters.

        An array of the wrong shape could otherwise raise an error for some data and not for other data.
        """
        if set(shared) != set(self._template if purpose is None else self.inputs(purpose)):
            raise ValueError("the wrong parameters")
        for name, array in shared.items():
            if array.dtype != self._template[name].dtype or array.shape != self.shape(name, shared):
                raise ValueError(f"{name} has the wrong shape or type")

    @cached_property
    def _template(self) -> Arrays:
        return self.initial()


@dataclass
class _Derived:
    given: list[NDArray[Any]]
    copies: list[NDArray[Any]]
    value: Any

    def is_for(self, arrays: list[NDArray[Any]]) -> bool:
        if same := all(map(_unchanged, arrays, self.given, self.copies)):
            self.given = arrays
        return same


def _unchanged(array: NDArray[Any], given: NDArray[Any], copy: NDArray[Any]) -> bool:
    """A read-only view of the same memory as before needs no comparison."""
    same_memory = not array.flags.writeable and array.__array_interface__ == given.__array_interface__
    return same_memory or np.array_equal(array, copy)
