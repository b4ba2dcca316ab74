"""What each user contributes to the releases of the ranking task."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray

from fedsocial_client.contributions.isolation import despite_errors
from fedsocial_client.contributions.items import ItemContributor
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.ranked_items import RankedItems
from fedsocial_client.data.rows import Flags, People, Rows, Singles
from fedsocial_client.encoders.ranking import Histories, RankingEncoder
from fedsocial_client.encoders.ranking_loss import RankLoss, sample_wanted
from fedsocial_common.data.ids import Positions, hash_uniform, in_use
from fedsocial_common.data.records import Interactions
from fedsocial_common.models.base import Network
from fedsocial_common.privacy.clipping import ClientSum, Contributions, OuterProducts, Terms, sum_rows
from fedsocial_common.privacy.release import Total
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks import spectral
from fedsocial_common.tasks.items import COUNTS, FINAL, positions_on
from fedsocial_common.tasks.plan import GRADIENTS, Stage, Step
from fedsocial_common.tasks.ranking import GRAM, Ranking, RankingParameters, descend

# Whose gradients are summed in a round: a share of the users, within limits. More would add only time.
_SAMPLED, _FEWEST_SAMPLED, _MOST_SAMPLED, NOISY_SAMPLED = 0.15, 300, 700, 6000
_STRETCH = 2.0  # of a private gradient. More gives a stronger signal, but clipping then biases it
_TUNING_STEPS, _TUNING_RATE, _TUNING_LINKS = 12, 0.06, 300  # fewer links than that teach nothing
_LARGE_CHUNK = 2_000_000  # rows. Each chunk adds up a whole table, so there should be few


class RankingContributor(ItemContributor[Ranking]):
    @staticmethod
    def suits(client_data: ClientData) -> bool:
        return isinstance(client_data.rows, Interactions)

    def contributions(self, purpose: str, shared: Arrays, salt: int) -> Iterator[Terms]:
        now = RankingParameters(shared)
        if purpose == COUNTS:
            yield from self.counts()
        elif purpose == GRADIENTS:
            yield from self._attention(shared, salt)
        elif self.task.settings.private:
            rows = self.catalogued_rows if purpose == FINAL or not self.task.holds_out(shared) else self.catalogued_fit
            yield from self._outer_products(rows, now, gram=purpose == GRAM)
        else:
            yield from self._least_squares(self._listed("rows" if purpose == FINAL else "fit", now.listed), now)

    def friend_vectors(self, shared: Arrays) -> Singles:
        now = RankingParameters(shared)
        return self.encoder(now, final=True).profiles(self._listed("rows", now.listed)).numpy(force=True)

    def encoder(self, now: RankingParameters, *, final: bool) -> RankingEncoder:
        """Unless it is the `final` one, it has seen no held-out row."""
        vectors = now.vectors if final or not hasattr(now, "fit_vectors") else now.fit_vectors
        count, noise, confidence = now.count if final else now.fit_count, now.count_noise, now.confidence
        return self.task.derived(
            f"encoder {final}",
            [vectors, count, noise, now.listed, confidence],
            lambda: RankingEncoder(RankedItems.of(vectors, count[now.listed], float(noise[0]), float(confidence[0]))),
        )

    def social_weights(self, shared: Arrays, people: People) -> Singles:
        """Of the whole network. What serves for friends is trained here if the federation saw none, or not all."""
        now, network = RankingParameters(shared), self.task.network_for(shared)
        start, social = network.with_friends(now.weights), network.whole.for_friends()
        unseen = self.task.settings.private or len(people.remote)
        if not (unseen and social.any() and len(people.friendships) >= _TUNING_LINKS):
            return start
        state, stage = {"weights": start, "head": now.head}, Stage(GRADIENTS, 1, _TUNING_STEPS)
        encoder, people = self.encoder(now, final=False), replace(people, rows=self._listed("fit", now.listed))
        for index in range(stage.releases):
            loss = RankLoss(encoder.items, now.head, self.task.settings.exact(), index)
            users = self._sampled(now.listed, _share_sampled(len(self.users)), index)
            sums = self._whole_gradient(
                network.whole, state["weights"], encoder, loss, people, users, now.listed, index
            )
            total = Total(np.nan_to_num(sums.dense.astype(np.float64), posinf=0, neginf=0), np.zeros((0, 0)), 0)
            state |= descend(state, total, start, Step(stage, index, None), rate=_TUNING_RATE)
            state["weights"] = np.where(social, state["weights"], start)
        return state["weights"]

    def _listed(self, which: str, listed: Flags) -> Rows:
        """The graph's `rows`, `fit` or `held`, with the items as positions on the list."""
        places = self.task.derived("places", [listed], lambda: positions_on(listed))
        if which not in self._prepared or self._prepared[which][0] is not places:
            rows = getattr(self.graph, which)
            self._prepared[which] = places, rows.renumbered(places[self.graph.catalogued[rows.item]])
        return self._prepared[which][1]

    def _least_squares(self, rows: Rows, now: RankingParameters) -> Iterator[Terms]:
        confidence = float(now.confidence[0])
        for part in rows.chunks(_LARGE_CHUNK, _LARGE_CHUNK):
            used, place = in_use(part.item)
            part = replace(part, item=place)
            histories = Histories(part, torch.as_tensor(now.vectors[used]))
            solved, _ = histories.solve(confidence, histories.sum())
            pulls = (confidence - (confidence - 1) * histories.scores(solved)).numpy(force=True)
            users = solved.numpy(force=True)
            table = np.empty((len(histories.vectors), users.shape[1] + 1), np.float32)
            table[:, :-1] = part.matrix(pulls, len(table)).T @ users
            table[:, -1] = sum_rows(part.item, np.square(users).sum(axis=1)[part.user], len(table))
            yield ClientSum((users.T @ users).ravel(), table, used)

    def _outer_products(self, rows: Rows, now: RankingParameters, *, gram: bool) -> Iterator[Terms]:
        noise = float(now.count_noise[0])
        weights, full, core, listed = self.task.derived(
            "weighting",
            [now.count, now.count_noise, now.core, now.listed],
            lambda: (
                *(spectral.item_weights(now.count, noise), spectral.full_length(now.count, noise)),
                *(positions_on(now.core), positions_on(now.listed)),
            ),
        )

        def weighted(part: Rows, places: NDArray[np.int32]) -> scipy.sparse.csr_array:
            """Clipping then shortens the rows that are longer than 1."""
            kept = part.valued(weights[part.item] / np.sqrt(full)).renumbered(places[part.item])
            return kept.matrix(kept.value, int(places.max()) + 1)

        for part in rows.chunks(_LARGE_CHUNK // 8, _LARGE_CHUNK // 64):
            in_core = weighted(part, core)
            if gram:
                yield OuterProducts(in_core, in_core)
            else:
                yield OuterProducts(weighted(part, listed), 1e6 * (in_core @ now.basis))

    def _attention(self, shared: Arrays, salt: int) -> Iterable[Terms]:
        now, private = RankingParameters(shared), self.task.settings.private
        network, encoder = self.task.network_for(shared), self.encoder(now, final=False)
        loss = self.task.derived(
            "loss",
            [now.head, np.array([id(encoder.items), salt % 2**62])],
            lambda: RankLoss(encoder.items, now.head, self.task.settings, salt % 2**62),
        )
        share = NOISY_SAMPLED / max(now.users[0], 1) if private else _share_sampled(now.users[0])
        users, fit = self._sampled(now.listed, share, salt), self._listed("fit", now.listed)
        if not private:
            people = People(fit, self.friendships)
            return [self._whole_gradient(network, now.weights, encoder, loss, people, users, now.listed, salt)]

        def each_users_gradient(chunk: Positions) -> Contributions:
            """Each user has a copy of the weights and no friends, so one backward pass keeps them apart."""
            had, wanted = fit.of_users(chunk), sample_wanted(self._listed("held", now.listed).of_users(chunk), salt)
            copies = torch.tensor(now.weights).expand(len(chunk), -1).requires_grad_()
            by_weights, by_head, _ = loss.gradients(network, copies, encoder.edges(had).batch(), had, wanted)
            return Contributions.only_dense((_STRETCH * torch.cat([by_weights, by_head], dim=1)).numpy(force=True))

        chunks = fit.user_chunks(users, users=512, numbers_each=network.size)
        return despite_errors(each_users_gradient, chunks, lambda chunk: chunk[:, None])

    def _whole_gradient(
        self,
        network: Network,
        weights: Singles,
        encoder: RankingEncoder,
        loss: RankLoss,
        people: People,
        users: Positions,
        listed: Flags,
        salt: int,
    ) -> ClientSum:
        """Exact sums need no clipping, so users may attend to friends, and the client contributes as one."""
        if not len(users):
            return ClientSum(np.zeros(len(weights) + len(loss.head) + 2))
        given, wanted = torch.tensor(weights, requires_grad=True), self._listed("held", listed).of_users(users)
        batch, had = encoder.batch(people, users, network.hops), people.rows.of_users(users)
        by_weights, by_head, total = loss.gradients(network, given, batch, had, sample_wanted(wanted, salt))
        return ClientSum(
            torch.cat([by_weights, by_head.sum(0), total[None], torch.tensor([len(users)])]).numpy(force=True)
        )

    def _sampled(self, listed: Flags, share: float, salt: int) -> Positions:
        """Among the users who have listed rows on both sides, by a draw that follows from their ids and the round."""
        able = (self._listed("fit", listed).counts > 0) & (self._listed("held", listed).counts > 0)
        return np.flatnonzero(able & (hash_uniform(self.user_keys, salt) < share))


def _share_sampled(users: float) -> float:
    return min(max(_SAMPLED * users, _FEWEST_SAMPLED), _MOST_SAMPLED) / max(users, 1)
