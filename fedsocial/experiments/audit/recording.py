"""What the server receives under `private` and `secure`: masked words, which tell nothing but their sum."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from scipy.special import ndtri

from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.graph import Floats
from fedsocial_client.federation.site import Site
from fedsocial_common.privacy.accounting import noise_for
from fedsocial_common.privacy.clipping import UNIT, Layout
from fedsocial_common.privacy.noise import share_of
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Request
from fedsocial_common.settings.deployment import Limits
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.plan import budget_of

_ROUNDING = 3 / UNIT  # all the noise that an exact sum has
_MOST_MASKED = 50  # clients. Masks take time in the square of their number, and change no sum


@dataclass(frozen=True)
class Sum:
    """One release as the server has it: what it asked, the parameters that it sent, and the sum of the answers."""

    request: Request
    shared: Arrays
    layout: Layout
    values: Floats
    noise: float  # the deviation of each value

    @property
    def table(self) -> Floats:
        return self.values[self.layout.dense :].reshape(self.layout.rows, self.layout.width)

    def with_noise_measured(self) -> "Sum":
        """For a sum that is nearly all noise. It may have less than the server asked for."""
        measured = np.median(np.abs(self.values)) / ndtri(0.75)
        return replace(self, noise=float(np.clip(measured, _ROUNDING, self.noise)))


class RecordingGrid(LocalGrid):
    """Adds to `sums` each release that passes through it."""

    def __init__(self, apps: Mapping[str, ClientApp], task: Task, sums: list[Sum]) -> None:
        super().__init__(apps)
        self._task, self._sums = task, sums

    def _deliver(self, messages: Iterable[Message], timeout: float | None) -> Iterator[Message]:
        sent = list(messages)
        replies = list(super()._deliver(sent, timeout))
        if sent and _asks_for_a_release(sent[0]):
            self._sums.append(_summed(self._task, sent[0].content, [reply.content for reply in replies]))
        return iter(replies)


def record(task: Task, parts: Mapping[str, ClientData], *, shares_with_friends: bool = False) -> list[Sum]:
    """Every release of a whole run of the real apps."""
    sums: list[Sum] = []
    sites = simulated_sites(task, parts, shares_with_friends=shares_with_friends, masked=len(parts) <= _MOST_MASKED)
    federate(task, sites, lambda apps: RecordingGrid(apps, task, sums))
    return sums


def first_of(sums: Sequence[Sum]) -> dict[str, Sum]:
    """The first release of each purpose."""
    return {each.request.purpose: each for each in reversed(sums)}


class LyingServer:
    """Gets one client's sum by choosing its groups, as far as a deployed client would let it.

    Under `private` it asks that client alone, and spends the whole budget on what it `wants`. An exact sum is
    refused to so small a group, so under `secure` it asks a group with the client and without, and subtracts.
    """

    def __init__(self, task: Task, parts: Mapping[str, ClientData], wants: Sequence[Sum]) -> None:
        self._task, self._wants, self._attempts = task, wants, itertools.count(1)
        self._sites: dict[str, Site] = simulated_sites(task, parts, masked=True)
        for site in self._sites.values():
            site.join(messages.invitation(task.spec.text))

    def sums_of(self, client: str) -> list[Sum]:
        """Empty if there are too few clients to form two groups."""
        settings, cover = self._task.settings, Limits().colluders + 2
        if settings.private:
            rho = budget_of(settings) * (1 - 1e-9) / len(self._wants)
            return [self._ask(wanted, (client,), noise_for(rho=rho)) for wanted in self._wants]
        others = tuple(name for name in self._sites if name != client)[:cover]
        if len(others) < cover:
            return []
        pairs = [
            (self._ask(wanted, (client, *others), None), self._ask(wanted, others, None)) for wanted in self._wants
        ]
        return [replace(larger, values=larger.values - smaller.values) for larger, smaller in pairs]

    def _ask(self, wanted: Sum, group: tuple[str, ...], noise: float | None) -> Sum:
        request = wanted.request.model_copy(update={"attempt": next(self._attempts), "group": group, "noise": noise})
        content = request.pack(wanted.shared)
        return _summed(self._task, content, [self._sites[name].train(content) for name in group])


def _asks_for_a_release(message: Message) -> bool:
    return bool(message.metadata.message_type == messages.TRAIN)


def _summed(task: Task, asked: RecordDict, uploads: Sequence[RecordDict]) -> Sum:
    request, shared = Request.unpack(asked), messages.arrays_of(asked)
    words = np.sum([messages.arrays_of(upload)["words"] for upload in uploads], axis=0)
    share = share_of(request.noise or 0, group=len(uploads), colluders=Limits().colluders)
    noise = max(share * math.sqrt(len(uploads)), _ROUNDING)
    return Sum(request, shared, task.layout(request.purpose, shared), words.view(np.int64) / UNIT, noise)
