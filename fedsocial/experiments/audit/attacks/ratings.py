"""The attack `ratings`: the values that a user gave. It is told which items the user rated."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fedsocial.experiments.audit.evidence import Attack, Findings, Summed, Uploaded
from fedsocial.experiments.audit.recording import Sum, first_of
from fedsocial.experiments.audit.sums import View
from fedsocial.experiments.audit.targets import Knowledge, RatingPrior
from fedsocial.experiments.audit.uploads import Upload
from fedsocial.experiments.paper.devices import CLIP, Devices, plain_batch
from fedsocial_client.contributions.rating import RatingContributor
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.rows import Floats
from fedsocial_common.data.ids import Ids, Positions, as_names
from fedsocial_common.data.records import Interactions
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.items import COUNTS
from fedsocial_common.tasks.rating import BIASES, Rating, RatingParameters

_PRIOR_WEIGHT, _SUPPOSED_USERS = 0.05, 300


def on_uploads(record: Uploaded, findings: Findings) -> None:
    prior = record.knowledge.ratings
    assert prior
    for target, own in zip(record.targets, record.uploads, strict=True):
        guessed = from_uploads(own, target.items, record.devices, prior)
        findings.mark_ratings("gradients inverted", guessed, target.ratings, prior)


def on_sums(record: Summed, findings: Findings) -> None:
    if prior := record.knowledge.ratings:
        for target, views in zip(record.targets, record.views, strict=True):
            supposition = Supposition(record.task, first_of(record.sums)[BIASES], target.items, prior)
            for variant, view in views.items():
                findings.mark_ratings(variant, supposition.from_sums(view, record.knowledge), target.ratings, prior)


ATTACK = Attack("The ratings' values", "share recovered", on_uploads, on_sums)


def from_uploads(uploads: Sequence[Upload], items: Positions, devices: Devices, prior: RatingPrior) -> Floats:
    """In round k, label = prediction − c_k · share, for an unknown c_k. Least squares finds it and the ratings.

    The pseudo-items give c_k away, since their labels are the predictions, rounded.
    """
    unknowns = len(items) + len(uploads)
    equations, results = [_PRIOR_WEIGHT * np.eye(len(items), unknowns)], [_PRIOR_WEIGHT * prior.means[items]]
    for number, upload in enumerate(uploads):
        rated = upload.items[:, None] == items
        real = rated.any(axis=1)
        predicted, shares = _shares_of_the_error(upload, real, devices)
        equations.append(np.hstack([rated, np.outer(shares, np.arange(len(uploads)) == number)]))
        results.append(predicted - np.where(real, 0, devices.label(torch.as_tensor(predicted)).numpy()))
    return np.asarray(np.linalg.lstsq(np.vstack(equations), np.concatenate(results))[0][: len(items)])


def _shares_of_the_error(upload: Upload, real: NDArray[np.bool_], devices: Devices) -> tuple[Floats, Floats]:
    """Each item's prediction, which the server can work out, and the loss's derivative by that prediction.

    The gradient is linear in those derivatives, directly and through attention, wherever it wasn't clipped.
    """
    vectors, friends = upload.item_vectors.astype(np.float64), np.arange(1, len(upload.user_vectors))
    (count, width), weights, users = (
        vectors.shape,
        torch.as_tensor(upload.weights),
        torch.as_tensor(upload.user_vectors),
    )

    def embed(attended: torch.Tensor) -> torch.Tensor:
        batch = plain_batch(users, np.zeros(len(attended), np.int64), attended, 0 * friends, friends)
        return devices.network.embed(weights, batch)[0]

    attended = torch.as_tensor(upload.item_vectors[real])
    embedding = embed(attended).numpy(force=True).astype(np.float64)
    effects = np.einsum("ts,k->tks", np.eye(count), embedding)
    jacobian = torch.autograd.functional.jacobian(embed, attended)  # type: ignore[no-untyped-call]
    effects[real] += np.einsum("jtk,sj->tks", jacobian.numpy(), vectors)
    seen, design = upload.gradients.ravel(), effects.reshape(count * width, count)
    weight = np.where(np.abs(seen) < 0.95 * CLIP, 1, 0.01)
    return vectors @ embedding, np.linalg.lstsq(weight[:, None] * design, weight * seen)[0]


class Supposition:
    """Made-up users who rate the target's items, and what the real client's code would add to the biases for each.

    A linear regression from that back to the ratings inverts the client, whatever its formula is.
    """

    def __init__(self, task: Task, release: Sum, items: Positions, prior: RatingPrior) -> None:
        assert isinstance(task, Rating)
        users, names = _SUPPOSED_USERS + len(items), task.spec.catalogue[items]
        self._items, self._ratings = items, prior.draw(items, users, np.random.default_rng(0))
        raters = Ids(as_names(f"{user:04}" for user in range(users)), np.repeat(np.arange(users), len(items)))
        rows = Interactions(raters, Ids(names, np.tile(np.arange(len(items)), users)), self._ratings.ravel())
        contributor = RatingContributor(task, ClientData(rows), ())
        made_up = contributor.catalogued_rows
        terms, _ = contributor.bias_terms(made_up, RatingParameters(release.shared))
        order = np.argsort(items)
        self._added = np.zeros((users, len(items)))
        self._added[made_up.user, order[np.searchsorted(items, made_up.item, sorter=order)]] = terms

    def from_sums(self, view: View, knowledge: Knowledge) -> Floats:
        """Each other user in a row is more noise, so the rows that the target alone touched count most."""
        release, others, typical = view.sums[BIASES], self._others(view, knowledge), self._added.mean(axis=0)
        spread = self._added - typical
        noise = release.noise**2 + others * np.mean(self._added**2, axis=0) + 1e-9
        surprise = release.table[self._items, 0] - (1 + others) * typical
        solved = np.linalg.solve(spread.T @ spread + len(spread) * np.diag(noise), surprise)
        return np.asarray(self._ratings.mean(axis=0) + self._ratings.T @ (spread @ solved))

    def _others(self, view: View, knowledge: Knowledge) -> Floats:
        """About how many of the crowd rated each item, from its popularity and from its count in this view."""
        counts, expected = view.sums[COUNTS], knowledge.raters[self._items] * view.crowd / knowledge.users
        measured = (counts.table[self._items, 0] - len(self._items) ** -0.5) / knowledge.share_moment(1)
        variance = expected * knowledge.share_moment(2)
        return np.asarray(expected + (measured - expected) * variance / (variance + counts.noise**2)).clip(min=0)
