"""Clients that miss attempts at random, on any grid. The server deals with them as it would in a deployment."""

import random
from collections.abc import Iterable, Iterator
from typing import cast

from flwr.app import Message
from flwr.serverapp import Grid

from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Joined

_BACK_IN_TIME = 0.5  # the chance that a keyholder which has missed its upload is there again to open the sum


class _Dropouts:
    def __init__(self, grid: Grid, chance: float, seed: int | None) -> None:
        self._grid, self._chance, self._random = grid, chance, random.Random(seed)
        self._names: dict[int, str] = {}  # draws go by name, since Flower's engine numbers its nodes at random
        self._lost: dict[str, set[int]] = {}

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def send_and_receive(self, sent: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        batch = list(sent)
        kind = batch[0].metadata.message_type if batch else ""
        if kind == messages.TRAIN:
            draws = {node: self._random.random() for node in sorted(self._names, key=self._names.__getitem__)}
            chances = {messages.TRAIN: self._chance, messages.ROLL_CALL: self._chance * (1 - _BACK_IN_TIME)}
            self._lost = {lost: {node for node in draws if draws[node] < chance} for lost, chance in chances.items()}
        reaching = [message for message in batch if message.metadata.dst_node_id not in self._lost.get(kind, ())]
        for reply in self._grid.send_and_receive(reaching, timeout=timeout):
            if kind == messages.JOIN and Joined.heads(reply.content):
                self._names[reply.metadata.src_node_id] = Joined.unpack(reply.content).name
            yield reply


def with_dropouts(grid: Grid, chance: float, seed: int | None) -> Grid:
    return cast(Grid, _Dropouts(grid, chance, seed)) if chance else grid
