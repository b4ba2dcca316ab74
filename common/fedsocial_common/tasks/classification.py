"""Labels from users' features and links: the features' scales first, then gradient rounds on the model."""

import numpy as np

from fedsocial_common.errors import InputError
from fedsocial_common.models.base import Network
from fedsocial_common.models.registry import NEED_ITEMS, build
from fedsocial_common.privacy.accounting import noise_for
from fedsocial_common.privacy.clipping import Layout
from fedsocial_common.privacy.release import Total
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.base import Parameters, Task
from fedsocial_common.tasks.features import Flags, Floats, Values, plain_units, read_moments, read_sizes
from fedsocial_common.tasks.optimiser import adam
from fedsocial_common.tasks.plan import GRADIENTS, Stage, Step, budget_of

SIZES, MOMENTS = "sizes", "moments"

_STATISTICS = 0.04  # of ρ, for each of the two
# Each round and each weight costs noise, so a private run has fewer of both, and takes larger steps.
_ROUNDS, _NOISY_ROUNDS, _MANY_LABELS = 100, 30, 2000
_WIDTH, _NOISY_WIDTH = 64, 16
_RATE, _NOISY_RATE, _DECAY, _FLOOR = 0.02, 0.07, 0.9, 1.0
# Ridge penalties: on all weights, on those for friends (divided by the labelled users), and per unit of noise.
_PULL, _FRIENDS_PULL, _NOISY_PULL = 1.0, 10_000.0, 0.1


class LabelParameters(Parameters):
    count: Floats  # [1]: the number of users
    labelled: Floats  # [1]: and of those who have a label
    units: Floats  # [3, features]: see `features`
    common: Flags  # [features]: those that most users have
    weights: Values


class Classification(Task):
    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        _refuse_misfits(spec)
        self.features, self.labels = len(spec.feature_names), len(spec.catalogue)
        least = _NOISY_WIDTH if self.settings.private else _WIDTH
        width = self.settings.width or min(max(least, 2 * self.labels), 256)
        self.network = build(self.features, self.labels, self.settings.model_copy(update={"width": width}))
        self._for_friends = self.network.for_friends()

    def initial(self) -> Arrays:
        return {
            "count": np.ones(1),
            "labelled": np.ones(1),
            "units": plain_units(self.features),
            "common": np.zeros(self.features, bool),
            "weights": self.network.initial(),
        }

    def plan(self, shared: Arrays) -> list[Stage]:
        first = [
            Stage(purpose, _STATISTICS) for purpose in (SIZES, MOMENTS)[: 1 + int(LabelParameters(shared).common.any())]
        ]
        # Many labels can teach finer things, which take longer to learn.
        exact = _ROUNDS * (1 + int(LabelParameters(shared).labelled[0] > _MANY_LABELS))
        rounds = self.settings.rounds or (_NOISY_ROUNDS if self.settings.private else exact)
        return [*first, Stage(GRADIENTS, 1 - _STATISTICS * len(first), rounds)]

    def inputs(self, purpose: str) -> tuple[str, ...]:
        return {SIZES: (), MOMENTS: ("units", "common"), GRADIENTS: ("labelled", "units", "weights")}[purpose]

    def layout(self, purpose: str, shared: Arrays) -> Layout:
        if purpose == GRADIENTS:
            return Layout(self.network.size + (not self.settings.private))
        return (
            Layout(3, self.features, 2)
            if purpose == SIZES
            else Layout(1 + 2 * int(LabelParameters(shared).common.sum()))
        )

    def server_update(self, step: Step, shared: Arrays, total: Total) -> Arrays:
        if step.stage.purpose == SIZES:
            counts, units, common = read_sizes(total)
            return {"count": counts[:1], "labelled": counts[1:], "units": units, "common": common}
        if step.stage.purpose == MOMENTS:
            return {"units": read_moments(total, LabelParameters(shared).units, LabelParameters(shared).common)}
        return self._descend(step, shared, total)

    def network_for(self, shared: Arrays) -> Network:
        return self.network

    def describe(self, shared: Arrays) -> str:
        return f"{self.network.size:,} weights turn {self.features:,} features into {self.labels:,} labels"

    def trust(self, shared: Arrays) -> float:
        """From 0 to 1: how far the labelled users outweigh the noise on this many weights."""
        if not self.settings.private:
            return 1.0
        signal = max(float(np.nan_to_num(LabelParameters(shared).labelled[0])), 1.0)
        return 0.8 / (1 + 10 * noise_for(rho=budget_of(self.settings)) * float(np.sqrt(self.network.size)) / signal)

    def _descend(self, step: Step, shared: Arrays, total: Total) -> Arrays:
        """The loss is a sum over users and the pull toward zero is fixed, so it matters less as labels grow."""
        size, private, now = self.network.size, self.settings.private, LabelParameters(shared)
        pull = _PULL + _NOISY_PULL * total.noise + self._for_friends * _FRIENDS_PULL / now.labelled
        gradient = total.dense[:size] + pull * now.weights
        rate = (_NOISY_RATE if private else _RATE) * (1 - _DECAY * step.index / step.stage.releases)
        changed = adam(shared, "weights", gradient, rate=rate, step=step.index, floor=_FLOOR * total.noise + 1e-3)
        return changed if private else changed | {"loss": total.dense[size] / now.labelled[0]}


def _refuse_misfits(spec: RunSpec) -> None:
    settings = spec.settings
    if settings.model in NEED_ITEMS:
        raise InputError(
            f"--model {settings.model} learns from the items that users rate, and classification has none. "
            "Choose geniepath or geniepath-lazy, or leave --model out."
        )
    if settings.privacy == "paper":
        raise InputError("--privacy paper is FeSoG's protocol for ratings. For labels, choose private or secure.")
    if "vectors" in settings.without:
        raise InputError("--without vectors: classification has no item vectors. Leave that option out.")
    if not len(spec.feature_names):
        raise InputError(
            "Classification needs --feature-names FILE: the public names of the columns of the clients' --features, "
            "one on each line. `fedsocial split` writes them into feature-names.txt."
        )
    if len(spec.catalogue) < 2:
        raise InputError(
            f"There is only the label {spec.catalogue[0]!r}, and a user without a label counts as unknown. "
            "Give some users another label, such as 'other'."
        )
