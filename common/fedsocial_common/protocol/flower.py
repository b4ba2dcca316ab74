"""Every private Flower name that our grids need. Flower is pinned to one minor version for this module's sake."""

import hashlib
import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator

from flwr.app import Context, Message, RecordDict
from flwr.common import serde
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

# Our grids carry one run at a time, so Flower's number for it means nothing.
_RUN_ID = 1


def node_id(name: str) -> int:
    """Flower's number for the client of this name: the same in every process, and within a signed 64-bit integer."""
    digest = hashlib.sha256(name.encode()).digest()
    return int.from_bytes(digest[:8]) >> 2 | 1 << 62


def message_to_bytes(message: Message) -> bytes:
    return serde.message_to_proto(message).SerializeToString()


def message_from_bytes(encoded: bytes) -> Message:
    """Raises ValueError if the bytes aren't a message."""
    try:
        return serde.message_from_proto(ProtoMessage.FromString(encoded))
    except Exception as error:  # a peer chose these bytes, and Flower's decoder has no error type of its own
        raise ValueError("not a Flower message") from error


def as_reply(answer: Message, request: Message) -> Message:
    """The answer's content or error, with every other field taken from the request and none from its sender."""
    if answer.has_error():
        return Message(answer.error, reply_to=request)
    return Message(answer.content, reply_to=request)


def client_context(name: str) -> Context:
    return _context(node_id(name))


def run_server_app(app: ServerApp, grid: Grid) -> None:
    app(grid, _context(SUPERLINK_NODE_ID))


def _context(node: int) -> Context:
    return Context(run_id=_RUN_ID, node_id=node, node_config={}, state=RecordDict(), run_config={})


class BaseGrid(Grid):
    """A Grid that lacks only `get_node_ids` and `_deliver`."""

    def __init__(self) -> None:
        # Message() reads these three, which belong to the whole process, and fails while they are unset.
        TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = _RUN_ID, SUPERLINK_NODE_ID, 0
        self._run = Run.create_empty(_RUN_ID)
        self._message_numbers = itertools.count(1)
        self._unpulled: dict[str, Message] = {}

    @abstractmethod
    def _deliver(self, messages: Iterable[Message], timeout: float | None) -> Iterable[Message]:
        """Hand each message to its addressee, and give the replies that come in time."""

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterable[Message]:
        return self._deliver(self._numbered(messages), timeout)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Unlike Flower's own, this waits for the replies; `pull_messages` then hands them over."""
        numbered = list(self._numbered(messages))
        self._unpulled |= {reply.metadata.reply_to_message_id: reply for reply in self._deliver(numbered, None)}
        return [message.metadata.message_id for message in numbered]

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._unpulled.pop(message_id) for message_id in message_ids if message_id in self._unpulled]

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def _numbered(self, messages: Iterable[Message]) -> Iterator[Message]:
        for message in messages:
            message.metadata.__dict__["_message_id"] = str(next(self._message_numbers))
            yield message
