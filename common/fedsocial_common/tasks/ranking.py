"""Plays, clicks or purchases: item counts, then item vectors, then gradient rounds for the attention on top of them.

The vectors come from `least_squares` with exact sums, and from `spectral` with noisy ones. The attention is trained on
held-out rows, which the vectors have not seen, and the FINAL rounds then fit the vectors on those rows too.
"""

import numpy as np
from numpy.typing import NDArray

from fedsocial_common.models.base import Network
from fedsocial_common.models.registry import build
from fedsocial_common.privacy.accounting import noise_for
from fedsocial_common.privacy.clipping import Layout
from fedsocial_common.privacy.release import Total
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks import least_squares, spectral
from fedsocial_common.tasks.items import COUNTS, FINAL, Floats, ItemParameters, ItemTask, Singles, listed_items
from fedsocial_common.tasks.least_squares import WIDEST, Shape
from fedsocial_common.tasks.optimiser import adam
from fedsocial_common.tasks.plan import GRADIENTS, Stage, Step, budget_of

GRAM, VECTORS = "gram", "vectors"
HEAD = 8  # weights that turn an embedding and an item's vector and count into a score

_COUNTS_SHARE, _GRAM_SHARE = 0.17, 0.55  # of ρ, and of what the counts and the attention leave of it
_ATTENTION_USERS = 80  # the attention gets this over the number of users as its share, within limits
_LEAST_CLEARANCE = 1.5  # deviations of the noise, from which a count gets its item a vector
_HIDING_NOISE = 0.6  # on the counts. Under this much, a row leaves no trace, so none need be held out of the sums
_VECTOR_ROUNDS, _FINAL_ROUNDS, _ROUNDS, _NOISY_ROUNDS = 7, 3, 30, 10
_USERS_A_ROUND = 30  # fewer users need fewer rounds
_RATE, _NOISY_RATE, _SMALL_NETWORK = 0.14, 0.12, 64
_PULL = 1.0  # a ridge penalty on the weights' distance from their start, in users' worth of evidence


class RankingParameters(ItemParameters):
    fit_count: Singles  # [items]: the count without the held-out rows, where sums are exact
    confidence: Floats  # [1]: α
    head: Singles  # [HEAD]
    core: NDArray[np.bool_]  # [items]: the rows of the basis
    basis: Singles  # [core, width]
    continued: NDArray[np.bool_]  # [1]: whether the basis is the vectors of an earlier run
    # The rest stay on the server.
    item_users: Singles  # [listed]
    from_gram: Singles  # [core, width]
    gram_noise: Floats  # [width]
    earlier_vectors: Singles  # [listed, width]
    projection: Floats  # [listed, width]
    projection_noise: Floats  # [1]


class Ranking(ItemTask):
    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        # Without learned vectors, an item's only column is its popularity.
        self.learns_vectors = "vectors" not in self.settings.without
        self.fixed_width = self.settings.width if self.learns_vectors else 1
        self.network_for(self._template)

    def network_for(self, shared: Arrays) -> Network:
        width = RankingParameters(shared).vectors.shape[1]
        return build(width, width, self.settings)

    def width_in(self, shared: Arrays) -> int | None:
        return None if self.fixed_width or "weights" not in shared else RankingParameters(shared).vectors.shape[1]

    def initial(self) -> Arrays:
        items = self.initial_items(width := self.fixed_width or 8)
        return items | {
            "fit_count": items["count"],
            "confidence": np.array([spectral.CONFIDENCE]),
            "weights": self.network_for(items).initial(),
            "head": np.zeros(HEAD, np.float32),
            "core": items["listed"],
            "basis": np.zeros((0, width), np.float32),
            "continued": np.zeros(1, bool),
        }

    def least_count(self, noise: float) -> float:
        return max(_LEAST_CLEARANCE * noise, 1e-6)

    def holds_out(self, shared: Arrays) -> bool:
        """Whether the vectors are first fitted without the held-out rows."""
        noise = RankingParameters(shared).count_noise[0]
        return self.learns_vectors and not (self.settings.private and noise >= _HIDING_NOISE)

    def plan(self, shared: Arrays) -> list[Stage]:
        now, given = RankingParameters(shared), self.settings.rounds
        users = float(now.users[0])
        if not self.settings.private:
            stages = [
                Stage(COUNTS, 0),
                Stage(VECTORS, 0, min(_VECTOR_ROUNDS, given or _VECTOR_ROUNDS)),
                Stage(GRADIENTS, 1, given or int(np.clip(users // _USERS_A_ROUND, 1, _ROUNDS))),
                Stage(FINAL, 0, min(_FINAL_ROUNDS, given or _FINAL_ROUNDS)),
            ]
            return stages if self.learns_vectors else stages[::2]
        counts, attention = Stage(COUNTS, _COUNTS_SHARE), float(np.clip(_ATTENTION_USERS / users, 0.02, 0.08))
        if not self.learns_vectors:
            return [Stage(COUNTS, 0.9), Stage(GRADIENTS, 0.1, given or _NOISY_ROUNDS)]
        rest = 1 - counts.share - attention
        gram = 0 if now.continued[0] else _GRAM_SHARE * rest
        final = (rest - gram) / 2 * self.holds_out(shared)
        stages = [counts, Stage(GRAM, gram), Stage(VECTORS, rest - gram - final)]
        stages += [Stage(GRADIENTS, attention, given or _NOISY_ROUNDS), Stage(FINAL, final)]
        return [stage for stage in stages if stage.share]

    def inputs(self, purpose: str) -> tuple[str, ...]:
        counts, solve = ("count", "count_noise", "listed"), ("listed", "vectors", "confidence")
        vectors = (*counts, "core", "basis") if self.settings.private else solve
        attention = (*solve, "users", "fit_count", "count_noise", "weights", "head")
        inputs = {COUNTS: (), VECTORS: vectors, GRADIENTS: attention, FINAL: vectors}
        return (inputs | {GRAM: (*counts, "core")} if self.settings.private else inputs)[purpose]

    def layout(self, purpose: str, shared: Arrays) -> Layout:
        now, private = RankingParameters(shared), self.settings.private
        if purpose == COUNTS:
            return self.counts_layout()
        if purpose == GRAM:
            return Layout(0, *(int(now.core.sum()),) * 2)
        if purpose == GRADIENTS:  # exact sums also have the loss and its number of users
            return Layout(len(now.weights) + HEAD + 2 * (not private))
        if private:
            return Layout(0, listed_items(shared), now.basis.shape[1])
        return Layout(now.vectors.shape[1] ** 2, listed_items(shared), now.vectors.shape[1] + 1)

    def shape(self, name: str, shared: Arrays) -> tuple[int, ...]:
        now = RankingParameters(shared)
        if name == "weights":
            self.shape("vectors", shared)
            return (self.network_for(shared).size,)
        if name == "core" and "basis" not in shared and np.count_nonzero(now.core) > spectral.MOST_CORE:
            raise ValueError("the core is too large")
        if name not in ("vectors", "fit_vectors", "basis"):
            return super().shape(name, shared)
        *_, width = (now.vectors if "vectors" in shared else now.basis).shape
        if width not in ([self.fixed_width] if self.fixed_width else range(8, WIDEST + 1, 8)):
            raise ValueError("the vectors have a width that this run doesn't allow")
        return int(np.count_nonzero(now.core if name == "basis" else now.listed)), width

    def largest(self) -> Arrays:
        items = self.largest_list(self.fixed_width or WIDEST)
        core = np.arange(len(self.spec.catalogue)) < spectral.MOST_CORE
        basis = items["vectors"][: spectral.MOST_CORE]
        return super().largest() | items | {"core": core, "basis": basis, "weights": self.network_for(items).initial()}

    def server_update(self, step: Step, shared: Arrays, total: Total) -> Arrays:
        now, purpose = RankingParameters(shared), step.stage.purpose
        if purpose == COUNTS:
            return self._after_counts(shared, total)
        if purpose == GRAM:
            return self._after_gram(now, total)
        if purpose == GRADIENTS:
            return self._descend(step, shared, total)
        changed = self._after_projection(now, total, purpose) if self.settings.private else self._solve(now, total)
        return changed if purpose == FINAL else changed | {"fit_vectors": changed["vectors"]}

    def migrate(self, shared: Arrays) -> Arrays:
        """Format 1 had vectors for a mean in place of a solve, and another network. The vectors carry over."""
        if "head" in shared:
            return shared
        old, start = RankingParameters(shared), self.initial()
        vectors = _by_popularity(old.count[old.listed])
        if self.learns_vectors and len(vectors):
            vectors = spectral.whiten(old.vectors)
        kept = {name: shared[name] for name in ("count", "met_count", "noisy_count", "count_noise", "listed")}
        users = np.array([max(float(old.count.sum()) / 5, 1)])  # a typical user adds about 5 to the counts
        return start | kept | self._with_vectors(vectors) | {"fit_count": old.count, "users": users}

    def _with_vectors(self, vectors: Singles) -> Arrays:
        weights = self.network_for({"vectors": vectors}).initial()
        return {"vectors": vectors, "fit_vectors": vectors, "weights": weights, "basis": vectors[:0]}

    def _after_counts(self, shared: Arrays, total: Total) -> Arrays:
        """The new list's vectors are placeholders. Those of an earlier run then replace them, item by item."""
        now, changed = RankingParameters(shared), self.read_counts(RankingParameters(shared), total)
        new, continued = RankingParameters(changed), bool(now.vectors.any())
        width = now.vectors.shape[1] if continued else self.fixed_width
        if self.settings.private:
            vectors, changed["fit_count"] = np.zeros((int(new.listed.sum()), width or 8), np.float32), new.count
            noise = noise_for(rho=budget_of(self.settings) * _GRAM_SHARE * (1 - _COUNTS_SHARE))
            changed["core"] = now.listed if continued else spectral.choose_core(new.count, new.listed, noise)
        else:
            changed["fit_count"] = total.table[:, 2].astype(np.float32)
            item_users = changed["item_users"] = total.table[new.listed, 1].astype(np.float32)
            shape = Shape.of(float(new.users[0]), item_users)
            vectors = least_squares.random_start(len(item_users), width or shape.width, self.settings.seed or 0)
            changed |= {"confidence": np.array([shape.confidence]), "core": np.zeros_like(new.listed)}
        if not self.learns_vectors:
            vectors, changed["core"] = _by_popularity(new.count[new.listed]), np.zeros_like(new.listed)
        changed |= self._with_vectors(vectors) | {"continued": np.array([continued])}
        changed["basis"] = (now.vectors if continued else vectors)[: int(changed["core"].sum())]
        return changed | {"weights": now.weights} if continued else changed

    def _after_gram(self, now: RankingParameters, total: Total) -> Arrays:
        clear = spectral.clearance(now.count, float(now.count_noise[0]))
        basis, from_gram = spectral.find_basis(total.table, total.noise, clear, now.users[0], self.fixed_width)
        noise = total.noise * np.linalg.norm(basis, axis=0).astype(np.float64) / 2**0.5
        vectors = np.zeros((len(now.vectors), basis.shape[1]), np.float32)
        return self._with_vectors(vectors) | {"basis": basis, "from_gram": from_gram, "gram_noise": noise}

    def _after_projection(self, now: RankingParameters, total: Total, purpose: str) -> Arrays:
        projection, noise = total.table.copy(), total.noise
        earlier = now.earlier_vectors if purpose == FINAL else now.vectors
        if purpose == FINAL:
            # The first one lacks the held-out rows, so it is worth having only as far as noise matters.
            weight = 0.5 / (1 + spectral.clearance(now.count, noise) / 100)
            projection += weight * (now.projection - projection)
            noise = float(np.hypot(weight * now.projection_noise[0], (1 - weight) * noise))
        if not now.continued[0]:
            core = now.core[now.listed]
            share = 1 + spectral.clearance(now.count, noise) / 30  # the two differ by more than noise, too
            projection[core] = spectral.pool_with_gram(projection[core], noise, now.from_gram, share * now.gram_noise)
        weights = spectral.item_weights(now.count, float(now.count_noise[0]))[now.listed, None]
        count = (np.maximum(now.count[now.listed], 0) * weights[:, 0]).astype(np.float64)
        vectors = spectral.whiten(spectral.shrink(projection, noise, count, earlier / weights)) * weights
        if now.continued[0]:
            vectors = earlier + np.float32(now.fresh[0] ** 2) * (vectors - earlier)
        kept = {"projection": total.table, "projection_noise": np.array([total.noise]), "earlier_vectors": earlier}
        return kept | {"vectors": vectors}

    def _solve(self, now: RankingParameters, total: Total) -> Arrays:
        shape, gram = Shape.of(float(now.users[0]), now.item_users), total.dense.reshape(now.vectors.shape[1], -1)
        return {"vectors": least_squares.newton_step(now.vectors, shape, now.item_users, gram, total.table)}

    def _descend(self, step: Step, shared: Arrays, total: Total) -> Arrays:
        start, private = self.network_for(shared).initial(), self.settings.private
        rate = _NOISY_RATE if private else _RATE
        changed = descend(shared, total, start, step, rate=rate * float(RankingParameters(shared).fresh[0]) ** 2)
        return changed if private else changed | {"loss": total.dense[-2] / max(total.dense[-1], 1)}


def descend(state: Arrays, total: Total, start: Singles, step: Step, *, rate: float = _RATE) -> Arrays:
    """One step of Adam on the `weights` and the `head`. A large network takes smaller steps."""
    now, size, slowing = RankingParameters(state), len(start), 1 - step.index / step.stage.releases
    gradients = {
        "weights": (total.dense[:size] + _PULL * (now.weights - start), min((_SMALL_NETWORK / max(size, 1)) ** 0.5, 1)),
        "head": (total.dense[size : size + HEAD] + _PULL * now.head, 1),
    }
    changed: Arrays = {}
    for name, (gradient, pace) in gradients.items():
        changed |= adam(state, name, gradient, rate=rate * pace * slowing, step=step.index, floor=1 + 2 * total.noise)
    return changed


def _by_popularity(count: Singles) -> Singles:
    root = np.sqrt(np.maximum(count, 0))
    return np.asarray(root / (2 * np.linalg.norm(root) + 1e-9), np.float32)[:, None]
