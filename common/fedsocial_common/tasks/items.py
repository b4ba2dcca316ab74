"""What rating and ranking have in common: item counts, a short list of items with vectors, and gradient rounds."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedsocial_common.models.registry import build
from fedsocial_common.privacy.clipping import Layout
from fedsocial_common.privacy.release import Total
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.counts import denoise
from fedsocial_common.tasks.optimiser import adam
from fedsocial_common.tasks.plan import GRADIENTS, Step
from fedsocial_common.tasks.pooling import pool

COUNTS = "counts"
_FEWEST_LISTED, _MOST_LISTED = 32, 200_000
_DECAY, _FLOOR = 0.6, 5.0


@dataclass(frozen=True)
class Descent:
    start: float  # the deviation of the first vectors
    rate: float
    weight_rate: float
    momentum: float
    penalty: float  # a private gradient has no natural size, so there this is a multiple of the noise
    weight_pull: float  # a multiple of the penalty


class ItemTask(Task):
    """Shares `count` [items], to which each user adds 1/√n for each of their n items; `listed` [items], which marks
    the items that have a vector; `vectors` [listed, columns]; and the model's `weights`."""

    columns: int

    def __init__(self, spec: RunSpec, *, traits: int, width: int, descent: Descent) -> None:
        """An embedding has the `length` of an item's public traits and its vector together."""
        super().__init__(spec)
        self.width = 0 if "vectors" in self.settings.without else self.settings.width or width
        self.length, self.descent = traits + self.width, descent
        self.network = build(self.length, self.length, self.settings)
        self._first_weights = self.network.initial()
        self._lasting: Arrays = {}

    @abstractmethod
    def traits(self, shared: Arrays) -> NDArray[np.float32]:
        """[listed, traits]: what is public of each listed item and isn't trained, such as its popularity."""

    @abstractmethod
    def edges(self, value: Tensor, traits: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For some rows: the target that an embedding is multiplied by to score the item [rows, length], what the
        item tells the user [rows, length], and the edge's features."""

    def lasting(self, shared: Arrays) -> Arrays:
        """The inputs that gradient rounds don't change, and the `traits`: one object, for as long as they are equal."""
        given = {name: shared[name] for name in self.inputs(GRADIENTS) if name not in ("vectors", "weights")}
        if not (self._lasting and all(np.array_equal(array, self._lasting[name]) for name, array in given.items())):
            self._lasting = {name: array.copy() for name, array in given.items()} | {"traits": self.traits(shared)}
        return self._lasting

    @abstractmethod
    def least_count(self, noise: float) -> float:
        """The count from which an item gets a vector."""

    def initial(self) -> Arrays:
        items = len(self.spec.catalogue)
        return {
            "count": np.zeros(items, np.float32),
            "met_count": np.zeros(items, np.float32),
            "noisy_count": np.zeros(items, np.float32),
            "count_noise": np.zeros(1),
            "listed": np.zeros(items, bool),
            "vectors": np.zeros((0, self.columns), np.float32),
            "weights": self.network.initial(),
        }

    def shape(self, name: str, shared: Arrays) -> tuple[int, ...]:
        return (listed_items(shared), self.columns) if name == "vectors" else super().shape(name, shared)

    def largest(self) -> Arrays:
        listed = np.arange(len(self.spec.catalogue)) < _MOST_LISTED
        vectors = np.broadcast_to(np.float32(0), (int(listed.sum()), self.columns))
        return super().largest() | {"listed": listed, "vectors": vectors}

    def describe(self, shared: Arrays) -> str:
        return f"{listed_items(shared):,} of {len(self.spec.catalogue):,} items get a vector"

    def gradient_layout(self, shared: Arrays, *, more: int = 0) -> Layout:
        """The weights' gradient, `more` numbers of the task's own, and with exact sums the loss and its rows."""
        return Layout(self.network.size + more + 2 * (not self.settings.private), listed_items(shared), self.columns)

    def descend(self, step: Step, shared: Arrays, total: Total, by_vectors: NDArray[np.float64]) -> Arrays:
        """Vectors are pulled toward zero, and the weights toward their start, or they would grow to undo that."""
        descent, private = self.descent, self.settings.private
        pull, strayed = descent.penalty * (total.noise if private else 1), shared["weights"] - self._first_weights
        gradients = {
            "vectors": (by_vectors + pull * shared["vectors"], descent.rate),
            "weights": (total.dense[: len(strayed)] + descent.weight_pull * pull * strayed, descent.weight_rate),
        }
        slowing, floor = 1 - _DECAY * step.index / step.stage.releases, _FLOOR * total.noise + 1e-3
        changed = {} if private else {"loss": total.dense[-2] / max(total.dense[-1], 1)}
        for name, (gradient, rate) in gradients.items():
            changed |= adam(
                shared, name, gradient, rate=rate * slowing, step=step.index, floor=floor, momentum=descent.momentum
            )
        return changed

    def absorb_counts(self, shared: Arrays, total: Total) -> Arrays:
        earlier = np.column_stack([shared["noisy_count"], shared["count"]]).astype(np.float64)
        sums, noise = pool(total.table[:, [0, 0]], total.noise, earlier, float(shared["count_noise"][0]))
        count, met = denoise(sums[:, 0], noise)
        chosen = np.clip(np.sum(count >= self.least_count(noise)), _FEWEST_LISTED, _MOST_LISTED)
        listed = np.zeros(len(count), bool)
        listed[np.argsort(-count, kind="stable")[:chosen]] = True
        vectors = np.random.default_rng(self.settings.seed or 0).standard_normal((listed.sum(), self.columns))
        return {
            "count": count.astype(np.float32),
            "met_count": met.astype(np.float32),
            "noisy_count": sums[:, 0].astype(np.float32),
            "count_noise": np.array([noise]),
            "listed": listed,
            "vectors": (self.descent.start * vectors).astype(np.float32),
        }


def listed_items(shared: Arrays) -> int:
    return int(np.count_nonzero(shared["listed"]))
