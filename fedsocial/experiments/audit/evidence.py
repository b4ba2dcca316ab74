"""What an attack is: what it is given, and how it reports its guesses."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from fedsocial.experiments.audit.recording import Sum
from fedsocial.experiments.audit.sums import Subtraction, View
from fedsocial.experiments.audit.targets import Knowledge, RatingPrior, Target
from fedsocial.experiments.audit.uploads import Upload
from fedsocial.experiments.paper.devices import Devices
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.rows import Floats
from fedsocial_common.tasks.base import Task


@dataclass(frozen=True)
class Uploaded:
    """The record of a run under `paper`, with each target's uploads."""

    targets: Sequence[Target]
    knowledge: Knowledge
    uploads: Sequence[Sequence[Upload]]
    devices: Devices


@dataclass(frozen=True)
class Summed:
    """The record of a run under `secure` or `private`. The `supposed` parts hold the targets even if the run didn't."""

    targets: Sequence[Target]
    knowledge: Knowledge
    task: Task
    sums: Sequence[Sum]
    views: Sequence[Mapping[str, View]]  # for each target, by variant
    others: Subtraction
    supposed: Mapping[str, ClientData]


@dataclass
class Findings:
    """One attack's, by variant. For each target, `marks` has a score's numerator and denominator, and `suspicions`
    a number that should be higher if the target took part."""

    marks: dict[str, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    suspicions: dict[str, Floats] = field(default_factory=dict)

    def mark_set(self, variant: str, guessed: Collection[Hashable], true: Collection[Hashable]) -> None:
        """F1 = 2 · right / (guessed + true)."""
        self.marks[variant].append((2 * len(set(guessed) & set(true)), len(guessed) + len(true)))

    def mark_ratings(self, variant: str, guessed: Floats, true: Floats, prior: RatingPrior) -> None:
        right = prior.nearest_step(guessed) == prior.nearest_step(true)
        self.marks[variant].append((int(right.sum()), len(right)))


@dataclass(frozen=True)
class Attack:
    """An attack that doesn't apply to a run adds nothing to the findings."""

    question: str
    measure: str
    on_uploads: Callable[[Uploaded, Findings], None]
    on_sums: Callable[[Summed, Findings], None]
