"""What the server receives under `private` and `secure`: masked words and openings, which tell nothing but a sum."""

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
from fedsocial_client.data.rows import Floats
from fedsocial_client.federation.site import Site
from fedsocial_common.privacy.accounting import noise_for
from fedsocial_common.privacy.clipping import UNIT, Layout
from fedsocial_common.privacy.masks import Words
from fedsocial_common.privacy.noise import share_of
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Open, Request
from fedsocial_common.settings.deployment import Limits
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.plan import budget_of

ROUNDING = 3 / UNIT  # all the noise that an exact sum has


@dataclass(frozen=True)
class Sum:
    """One step as the server has it: what it asked, the parameters that it sent, and the sum of the answers."""

    request: Request
    shared: Arrays
    layout: Layout
    values: Floats
    noise: float  # the deviation of each value
    bound: float = 1.0  # on a user's contribution, which is the values' unit

    @property
    def table(self) -> Floats:
        return self.values[self.layout.dense :].reshape(self.layout.rows, self.layout.width)

    def with_noise_measured(self) -> "Sum":
        """For a sum that is nearly all noise. It may have less than the server asked for."""
        measured = np.median(np.abs(self.values)) / ndtri(0.75)
        return replace(self, noise=float(np.clip(measured, ROUNDING, self.noise)))

    def pooled(self, again: "Sum") -> "Sum":
        """Two noisy releases of one step, as the single release that would have cost as much."""
        assert self.request.noise and again.request.noise
        weight = self.noise**2 / (self.noise**2 + again.noise**2)
        request = self.request.model_copy(update={"noise": (self.request.noise**-2 + again.request.noise**-2) ** -0.5})
        values = (1 - weight) * self.values + weight * again.values
        return replace(self, request=request, values=values, noise=again.noise * math.sqrt(weight))


class RecordingGrid(LocalGrid):
    """Adds to `sums` each release that passes through it. No client drops out, so each is opened."""

    def __init__(self, apps: Mapping[str, ClientApp], task: Task, sums: list[Sum]) -> None:
        super().__init__(apps)
        self._task, self._sums = task, sums
        self._asked, self._uploads = RecordDict(), list[Words]()

    def _deliver(self, sent: Iterable[Message], timeout: float | None) -> Iterator[Message]:
        batch = list(sent)
        replies, kind = list(super()._deliver(batch, timeout)), batch[0].metadata.message_type
        if kind == messages.TRAIN:
            self._asked, self._uploads = batch[0].content, [messages.words_of(reply.content) for reply in replies]
        elif kind == messages.OPEN and Request.unpack(self._asked).purpose != messages.PROBE:
            openings = [messages.words_of(reply.content) for reply in replies]
            self._note(_summed(self._task, self._asked, self._uploads, openings))
        return iter(replies)

    def _note(self, new: Sum) -> None:
        last = self._sums[-1].request if self._sums else None
        if last and (last.purpose, last.round) == (new.request.purpose, new.request.round):
            self._sums[-1] = self._sums[-1].pooled(new)
        else:
            self._sums.append(new)


def record(
    task: Task, parts: Mapping[str, ClientData], *, shares_with_friends: bool = False, colluders: int = 1
) -> list[Sum]:
    """Every step of a whole run of the real apps, with their pads."""
    sums: list[Sum] = []
    sites = simulated_sites(task, parts, shares_with_friends=shares_with_friends, masked=True, colluders=colluders)
    federate(task, sites, lambda apps: RecordingGrid(apps, task, sums))
    return sums


def first_of(sums: Sequence[Sum]) -> dict[str, Sum]:
    """The first step of each purpose."""
    return {each.request.purpose: each for each in reversed(sums)}


class LyingServer:
    """Gets one client's sum by choosing whom it asks, as far as a deployed client would let it.

    Under `private` it sums that client with one that is in league with it, and spends the whole budget on what it
    `wants`. An exact sum is refused to so few, so under `secure` it sums a group with the client and without, and
    subtracts.
    """

    def __init__(self, task: Task, parts: Mapping[str, ClientData], wants: Sequence[Sum]) -> None:
        self._task, self._wants, self._attempts = task, wants, itertools.count(1)
        self._sites: dict[str, Site] = simulated_sites(task, parts, masked=True)
        self._members = next(iter(self._sites.values())).guard.members
        for site in self._sites.values():
            site.join(messages.invitation(task.spec.text))

    def sums_of(self, client: str) -> list[Sum]:
        """Empty if there are too few clients to form two groups."""
        settings, cover = self._task.settings, Limits().colluders + 2
        others = tuple(name for name in self._sites if name != client)[:cover]
        if settings.private:
            noise = noise_for(rho=budget_of(settings) * (1 - 1e-9) / len(self._wants))
            return [self._ask(wanted, (client,), others[:1], noise) for wanted in self._wants]
        if len(others) < cover:
            return []
        pairs = [
            [self._ask(wanted, group, (), None) for group in ((client, *others), others)] for wanted in self._wants
        ]
        return [replace(larger, values=larger.values - smaller.values) for larger, smaller in pairs]

    def _ask(self, wanted: Sum, honest: tuple[str, ...], colluding: tuple[str, ...], noise: float | None) -> Sum:
        summed, keyholders = (*honest, *colluding), tuple(self._members.keyholders)
        lies = {"attempt": next(self._attempts), "noise": noise, "keyholders": keyholders, "fewest": len(summed)}
        request = wanted.request.model_copy(update=lies)
        content, digest = request.pack(wanted.shared), request.digest(self._members.fingerprint)
        uploads = [messages.words_of(self._sites[name].train(content)) for name in honest]
        uploads += [self._sites[name].guard.keyring.upload_pads(keyholders, digest, request.size) for name in colluding]
        openings = [self._sites[name].guard.keyholder.open(Open(request=request, summed=summed)) for name in keyholders]
        found = _summed(self._task, content, uploads, openings)
        return replace(found, noise=found.noise * math.sqrt(len(honest) / len(summed)))


def _summed(task: Task, asked: RecordDict, uploads: Sequence[Words], openings: Sequence[Words]) -> Sum:
    request, shared = Request.unpack(asked), messages.arrays_of(asked)
    words = np.sum(uploads, axis=0) - np.sum(openings, axis=0)
    share = share_of(request.noise or 0, fewest=request.fewest, colluders=request.colluders)
    noise = max(share * math.sqrt(len(uploads)), ROUNDING)
    return Sum(request, shared, task.layout(request.purpose, shared), words.view(np.int64) / UNIT, noise)
