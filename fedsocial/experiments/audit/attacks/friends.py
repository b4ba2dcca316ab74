"""The attack `friends`: which `count` people a user names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedsocial.experiments.audit.evidence import Attack, Findings, Summed, Uploaded
from fedsocial.experiments.audit.recording import Sum, first_of
from fedsocial.experiments.audit.sums import KNOWN, Replica
from fedsocial.experiments.audit.targets import Knowledge, friendless, interactions
from fedsocial_client.data.client_data import ClientData
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.plan import GRADIENTS

_CLEARANCE, _FLOAT_ERROR = 4.5, 1e-6


def on_uploads(record: Uploaded, findings: Findings) -> None:
    """A user sends a gradient for each friend's vector, under the friend's id."""
    for target, own in zip(record.targets, record.uploads, strict=True):
        if target.friends:
            named = _filled(own[0].friends if own else [], len(target.friends), record.knowledge)
            findings.mark_set("ids in the upload", named, target.friends)


def on_sums(record: Summed, findings: Findings) -> None:
    gradients = first_of(record.sums)[GRADIENTS]
    if not gradients.layout.rows:  # under ranking, links reach only the attention's weights, and no row names a friend
        return
    tracing = Tracing(record.task, record.supposed, gradients)
    for target in record.targets:
        if target.friends:
            named = tracing.from_sums(target.name, target.client, len(target.friends), record.knowledge)
            findings.mark_set(KNOWN, named, target.friends)


ATTACK = Attack("Who is linked to whom", "F1", on_uploads, on_sums)


class Tracing:
    """Where a gradient uses a link, it flows into the friend's items, whose vectors make up the friend's own.

    The attacker has everyone's rows and all links but the target's, and so can tell which rows moved unexpectedly.
    """

    def __init__(self, task: Task, supposed: Mapping[str, ClientData], gradients: Sum) -> None:
        self._task, self._supposed, self._gradients = task, supposed, gradients
        self._added = {name: Replica.of_client(task, supposed, name).adds(gradients) for name in supposed}
        self._everyone = sum(self._added.values())

    def from_sums(self, user: str, client: str, count: int, knowledge: Knowledge) -> list[str]:
        release, part = self._gradients, friendless(self._supposed[client], user)
        own = Replica.of_client(self._task, {**self._supposed, client: part}, client).adds(release)
        surprise = replace(release, values=release.values - (self._everyone - self._added[client] + own)).table
        moved = np.abs(surprise) > _CLEARANCE * release.noise + _FLOAT_ERROR * np.abs(release.table)
        return _filled(self._explaining(np.asarray(moved.any(axis=1)), part, user, count), count, knowledge)

    def _explaining(self, moved: NDArray[np.bool_], part: ClientData, user: str, count: int) -> list[str]:
        """Few users whose items, with the target's own, make up the rows that moved: a greedy cover."""
        rows = interactions(part)
        row = rows.items.within(self._task.spec.catalogue[self._gradients.shared["listed"]])
        rater, row, names = rows.users.codes[row >= 0], row[row >= 0], rows.users.names
        unexplained, found = moved.copy(), []
        unexplained[row[names[rater] == user]] = False
        # A held-out row doesn't move, so a few still rows don't rule a user out.
        against = 2 * np.bincount(rater, ~moved[row], len(names))
        for _ in range(count):
            gain = np.bincount(rater, unexplained[row], len(names)) - against
            if gain.max() <= 0:
                break
            found.append(names[gain.argmax()])
            unexplained[row[rater == gain.argmax()]] = False
        return found


def _filled(found: Sequence[str], count: int, knowledge: Knowledge) -> list[str]:
    """The people whom most others name fill the places that are left."""
    return list(dict.fromkeys([*found, *knowledge.most_named[:count]]))[:count]
