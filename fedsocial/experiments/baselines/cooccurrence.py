"""Popularity and EASE. Both follow from sums over users, so both go through the protocol, in either mode.

EASE (Steck 2019) scores a user's row x as x·B, where P = (G + λI)⁻¹ for the Gram matrix G = Σ x xᵀ, and
B_ij = −P_ij / P_jj with a diagonal of 0. G has an entry for each pair, so it covers only the most popular items.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fedsocial.simulation.shortcuts import Contribute
from fedsocial_client.contributions.base import Contributor
from fedsocial_client.contributions.items import ItemContributor
from fedsocial_client.data.rows import Floats
from fedsocial_common.models.base import Network
from fedsocial_common.privacy.clipping import ClientSum, Layout, OuterProducts, Terms
from fedsocial_common.privacy.release import Total
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.laboratory import Laboratory
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.items import COUNTS, ItemParameters, ItemTask, listed_items, most_popular, positions_on
from fedsocial_common.tasks.plan import Stage, Step

GRAM = "gram"
_COUNTS_SHARE = 0.2
_CLEARANCE = 2.0  # deviations of the noise, from which a count puts its item in G
_RIDGE, _NOISY_RIDGE = 4.0, 8.0  # λ, over the mean of G's diagonal, and over the largest eigenvalue of its noise


class Popularity(ItemTask):
    """The whole budget goes to the counts."""

    def initial(self) -> Arrays:
        return self.initial_items(0)

    def least_count(self, noise: float) -> float:
        return max(_CLEARANCE * noise, 1e-6)

    def plan(self, shared: Arrays) -> list[Stage]:
        return [Stage(COUNTS, 1)]

    def inputs(self, purpose: str) -> tuple[str, ...]:
        return {COUNTS: (), GRAM: ("listed",)}[purpose]

    def layout(self, purpose: str, shared: Arrays) -> Layout:
        return self.counts_layout() if purpose == COUNTS else Layout(0, listed_items(shared), listed_items(shared))

    def server_update(self, step: Step, shared: Arrays, total: Total) -> Arrays:
        """Exact sums have each item's number of users. Under noise, a user of n items counts 1/√n for each."""
        changed = self.read_counts(ItemParameters(shared), total)
        return changed if self.settings.private else changed | {"count": total.table[:, 1].astype(np.float32)}

    def network_for(self, shared: Arrays) -> Network:
        raise NotImplementedError("a baseline has no network")


class Ease(Popularity):
    """`vectors` is Bᵀ, so an item's score is its row times x."""

    def __init__(self, spec: RunSpec, laboratory: Laboratory) -> None:
        super().__init__(spec)
        self._laboratory = laboratory

    def plan(self, shared: Arrays) -> list[Stage]:
        return [Stage(COUNTS, _COUNTS_SHARE), Stage(GRAM, 1 - _COUNTS_SHARE)]

    def shape(self, name: str, shared: Arrays) -> tuple[int, ...]:
        return shared[name].shape if name == "vectors" else super().shape(name, shared)

    def server_update(self, step: Step, shared: Arrays, total: Total) -> Arrays:
        if step.stage.purpose == GRAM:
            return {"vectors": item_weights(total.table, total.noise, self._laboratory.ridge).T.astype(np.float32)}
        changed = super().server_update(step, shared, total)
        return changed | {"listed": most_popular(changed["count"], listed_items(changed), 1, self._laboratory.listed)}


def item_weights(gram: Floats, noise: float, ridge: float | None) -> Floats:
    """B. Noise, or a median, can give G negative eigenvalues, so λ is at least what outweighs those of the noise."""
    gram, edge = (gram + gram.T) / 2, noise * (2 * len(gram)) ** 0.5
    ridge = ridge or _RIDGE * max(float(gram.diagonal().mean()), 1e-9) + _NOISY_RIDGE * edge
    inverse = np.linalg.inv(gram + ridge * np.eye(len(gram)))
    return np.asarray(np.eye(len(gram)) - inverse / inverse.diagonal())


def conduct(name: str, contributor: Contributor[Any]) -> Contribute:
    assert isinstance(contributor, ItemContributor)
    return partial(_contributions, contributor)


def _contributions(contributor: ItemContributor[Any], purpose: str, shared: Arrays, salt: int) -> Iterator[Terms]:
    if purpose == COUNTS:
        yield from contributor.counts()
        return
    rows = contributor.catalogued_rows
    rows = rows.renumbered(positions_on(ItemParameters(shared).listed)[rows.item])
    liked = rows.matrix(np.ones(len(rows)), listed_items(shared))
    if contributor.task.settings.private:
        yield OuterProducts(liked, liked)  # which scales each user's row to length 1
    else:
        used = np.unique(rows.item)
        yield ClientSum(np.zeros(0), (liked[:, used].T @ liked).toarray(), used)
