"""What the server of `--privacy paper` receives from each target, beside what it holds itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fedsocial.experiments.audit.targets import Target
from fedsocial.experiments.paper.protocol import SAMPLED, Protocol
from fedsocial.experiments.paper.server import Vectors
from fedsocial_common.data.ids import Positions, as_names, positions

_TIMES_SAMPLED, _MOST_KEPT = 10, 6


@dataclass(frozen=True)
class Upload:
    """One user's item gradients and friend list in one round, with the server's own parameters for them."""

    items: Positions
    gradients: Vectors  # [items, width]
    friends: list[str]
    item_vectors: Vectors  # [items, width]
    user_vectors: Vectors  # [1 + friends, width]: the user's own comes first
    weights: Vectors


def record_uploads(protocol: Protocol, targets: Sequence[Target]) -> list[list[Upload]]:
    """Each target's first few uploads. The rounds stop once nearly everyone has been sampled several times."""
    rounds = math.ceil(_TIMES_SAMPLED * max(len(protocol.raters) / SAMPLED, 1))
    users = positions(as_names(target.name for target in targets), protocol.users)
    found: list[list[Upload]] = [[] for _ in targets]
    for held, sent in islice(protocol.rounds(), min(rounds, protocol.settings.rounds or rounds)):
        for number in np.flatnonzero(np.isin(users, sent.senders)):
            if len(found[number]) < _MOST_KEPT:
                user = users[number]
                sender = np.searchsorted(sent.senders, user)
                own, named = sent.items.sender == sender, sent.users.row[sent.users.sender == sender]
                items, friends = sent.items.row[own], named[named != user]
                vectors = held.items[items], held.users[np.r_[user, friends]]
                names = protocol.users[friends].tolist()
                found[number].append(Upload(items, sent.items.values[own], names, *vectors, held.weights))
    return found
