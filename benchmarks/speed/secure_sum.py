"""What the secure sum costs a round as the federation grows: `python -m benchmarks.speed.secure_sum`.

Times are CPU seconds, without the gradients and the network.
"""

from typing import NamedTuple

import numpy as np
from flwr.app import Message

from benchmarks.speed.workload import timed
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial_common.privacy import noise
from fedsocial_common.privacy.clipping import UNIT, Layout
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.privacy.release import release
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.flower import message_from_bytes, message_to_bytes

_DIGEST = bytes(32)


class Row(NamedTuple):
    clients: int
    numbers: int  # in the release
    keys: float  # one client's key agreements, which it makes once
    client: float  # one client's noise and masks
    server: float  # decoding and adding all the uploads
    received: int  # bytes, by the server


def rows(clients=(10, 100, 1000), numbers=(1_000, 100_000, 1_000_000)) -> list[Row]:
    """The sizes are about those of a gradient on a short list, of a large catalogue's counts, and of a long list."""
    LocalGrid({})  # Flower makes no message until a grid has said who is speaking
    return [_row(count, size) for count in clients for size in numbers]


def _row(clients, size):
    group = [f"client-{number + 1}" for number in range(clients)]
    keyring = Keyring.for_simulation(group)[group[0]]
    keys, _ = timed(lambda: [keyring.key(other, b"") for other in group[1:]], seconds=0)

    def upload():
        share, mask = noise.share_of(10.0 * UNIT, group=clients, colluders=1), keyring.mask(size, group, _DIGEST)
        return release([], Layout(size), deviation=share, source=noise.generator(), mask=mask)

    client, masked = timed(upload, seconds=0.3)
    encoded = message_to_bytes(Message(messages.Upload(attempt=1).carrying(masked), 1, messages.TRAIN))

    def add_up():
        total = np.zeros(size, np.uint64)
        for _ in group:
            content = message_from_bytes(encoded).content
            messages.Upload.unpack(content)
            total += messages.arrays_of(content)["words"]

    return Row(clients, size, keys, client, timed(add_up, seconds=0.3)[0], clients * len(encoded))


if __name__ == "__main__":
    print("clients    numbers   keys, once   one client     server   received")
    for row in rows():
        times = "".join(f"{1e3 * seconds:9.1f} ms" for seconds in (row.keys, row.client, row.server))
        print(f"{row.clients:7,}{row.numbers:11,}{times}{row.received / 1e6:9.1f} MB")
