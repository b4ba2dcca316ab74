"""What each user contributes to the releases of the ranking task."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from fedsocial_client.batches import Circle, Halves
from fedsocial_client.contributions.base import Personal
from fedsocial_client.contributions.items import ItemContributor, listed
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.graph import Floats, Rows
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.grounds import Grounds
from fedsocial_client.personal.ranking import Federated, personal_ranking
from fedsocial_common.data.records import Interactions
from fedsocial_common.models.batch import transform
from fedsocial_common.privacy.clipping import Contributions
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.plan import GRADIENTS
from fedsocial_common.tasks.ranking import WANTED, Ranking, gram_scale


class RankingContributor(ItemContributor[Ranking]):
    @staticmethod
    def suits(client_data: ClientData) -> bool:
        return isinstance(client_data.rows, Interactions)

    def contributions(self, purpose: str, shared: Arrays, salt: int) -> Iterable[Contributions]:
        return self.gradients(shared, salt) if purpose == GRADIENTS else self.counts(self.public_rows)

    def valued(self, rows: Rows, shared: Arrays) -> Rows:
        return rows.valued(np.ones(len(rows)))

    def loss(self, halves: Halves, embeddings: Tensor, targets: Tensor, shared: Arrays) -> tuple[Tensor, Tensor]:
        every = np.hstack([self.task.traits(shared), shared["vectors"]])
        # A half with no items has nothing to go by.
        h = embeddings[: 2 * halves.users] * (halves.context.counts > 0)[:, None]
        wanted, own = halves.scores(h, targets), halves.context.dot(h, targets)
        over_all = (transform(torch.as_tensor(every.T @ every).expand(len(h), -1, -1), h) * h).sum()
        loss = (over_all + (WANTED * (wanted - 1).square() - wanted.square() - own.square()).sum()) / 2
        # Under `secure` the client contributes as one.
        both = h.detach().view(2, halves.users, -1).transpose(0, 1) if self.task.settings.private else h.detach()[None]
        return loss, gram_scale(every) * (both.mT @ both[..., 1:]).flatten(1)

    def fitted(self, outcome: Outcome, circle: Circle, grounds: Grounds) -> Personal:
        shared = outcome.shared

        def embed(rows: Rows) -> Floats:
            attended = listed(self.valued(self.graph.public(rows), shared), shared)
            return self.embeddings(grounds.weights, attended, shared, circle)

        return personal_ranking(self.graph, self.friendships, self.task, Federated(shared, embed, grounds))

    def alone(self) -> Personal:
        return personal_ranking(self.graph, self.friendships, self.task, None)
