"""From the sums of a run to what they say of one target, with more or less knowledge of the others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fedsocial.experiments.audit.recording import Sum, first_of
from fedsocial.experiments.audit.targets import Target
from fedsocial.experiments.laboratory.rounds import clipped_sum
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.rows import Floats
from fedsocial_common.tasks.base import Task
from fedsocial_common.tasks.items import COUNTS
from fedsocial_common.tasks.rating import BIASES

WHOLE, ISOLATED, KNOWN = "the sum of all", "one client's sum", "everyone else known"
Lie = Callable[[Sequence[Sum]], Callable[[str], list[Sum]]]  # from the sums wanted to those of one named client


class Replica:
    """The attacker's own copy of a client, on data that the attacker knows or supposes."""

    def __init__(self, task: Task, client_data: ClientData, elsewhere: Sequence[str] = ()) -> None:
        self.contributor = contributor_for(task.settings.task)(task, client_data, elsewhere)

    @classmethod
    def of_client(cls, task: Task, parts: Mapping[str, ClientData], name: str) -> "Replica":
        return cls(task, parts[name], [other for other in parts if other != name])

    def adds(self, release: Sum) -> Floats:
        asked = release.request
        return clipped_sum(self.contributor, asked.purpose, release.shared, asked.round, release.bound)


class Subtraction:
    """An attacker who has everyone's data but the target's takes all of that off a sum.

    `parts` are those of the run. If it had the targets, each is known while another is attacked.
    """

    def __init__(self, task: Task, parts: Mapping[str, ClientData], targets: Sequence[Target]) -> None:
        self._clients = [Replica.of_client(task, parts, name) for name in parts]
        self._targets = [Replica(task, target.client_data) for target in targets]
        self._held = [target.name in parts[target.client].rows.users.names for target in targets]

    def each(self, release: Sum) -> Iterator[tuple[Floats, Sum]]:
        """For each target: what they would add to the sum, and the sum less what all the others added."""
        everyone = sum(client.adds(release) for client in self._clients)
        for target, held in zip(self._targets, self._held, strict=True):
            own = target.adds(release)
            others = everyone - own if held else everyone
            yield own, replace(release, values=release.values - others)


@dataclass(frozen=True)
class View:
    """Sums with a row for each item, by purpose, which hold `crowd` unknown users besides the target."""

    sums: dict[str, Sum]
    crowd: int


def views(
    parts: Mapping[str, ClientData], sums: Sequence[Sum], targets: Sequence[Target], others: Subtraction, lie: Lie
) -> Iterator[dict[str, View]]:
    """For each target, the view of each variant of attack."""
    whole = {purpose: release for purpose, release in first_of(sums).items() if purpose in (COUNTS, BIASES)}
    sums_of, sizes = lie(list(whole.values())), {n: len(p.rows.users.names) for n, p in parts.items()}
    isolated = {client: first_of(sums_of(client)) for client in sorted({target.client for target in targets})}
    for target, *left in zip(targets, *map(others.each, whole.values()), strict=True):
        found = {
            WHOLE: View(whole, sum(sizes.values()) - 1),
            ISOLATED: View(isolated[target.client], max(sizes[target.client] - 1, 0)),
            KNOWN: View(first_of([rest.with_noise_measured() for _, rest in left]), 0),
        }
        yield {variant: view for variant, view in found.items() if view.sums}
