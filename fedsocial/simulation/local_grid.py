"""The grid of a simulation: every client is a ClientApp in this process."""

from collections.abc import Iterable, Iterator, Mapping

from flwr.app import Message
from flwr.clientapp import ClientApp

from fedsocial_common.protocol.flower import BaseGrid, client_context, node_id


class LocalGrid(BaseGrid):
    """Nothing is copied, so an app must not change a message that it receives. No client ever times out.

    A client runs when its reply is asked for, so that all the uploads are never in memory together. A caller that
    has no use for the replies must still iterate over them.
    """

    def __init__(self, apps: Mapping[str, ClientApp]) -> None:
        super().__init__()
        self._clients = {node_id(name): (app, client_context(name)) for name, app in apps.items()}

    def get_node_ids(self) -> list[int]:
        return list(self._clients)

    def _deliver(self, messages: Iterable[Message], timeout: float | None) -> Iterator[Message]:
        for message in messages:
            app, context = self._clients[message.metadata.dst_node_id]
            yield app(message, context)
