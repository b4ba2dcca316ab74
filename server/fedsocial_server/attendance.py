"""Which clients of the roster have joined the run and can be asked now."""

import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedsocial_common.protocol import messages
from fedsocial_common.protocol.flower import node_id
from fedsocial_common.protocol.messages import Joined, Refused
from fedsocial_common.run_spec import RunSpec

log = logging.getLogger("fedsocial")

_POLL_SECONDS, _REMIND_SECONDS = 0.05, 15
_LONGEST_UNINVITED = 30  # seconds; an invitation costs no budget, unlike a spoilt round


class Attendance:
    def __init__(self, grid: Grid, spec: RunSpec, clients: Collection[str], roster: str, timeout: float) -> None:
        self.clients = clients
        self.joined: dict[str, Joined] = {}
        self._grid, self._spec, self._roster, self._timeout = grid, spec, roster, timeout
        # Our grids take a node's id from its certificate. On Flower's runtime a node says who it is when it joins.
        self._names = {node_id(name): name for name in clients}
        self._nodes: dict[str, int] = {}
        self._faults: Counter[int] = Counter()
        self._benched_until: dict[int, float] = {}

    def present(self) -> list[str]:
        """Invite whoever is new, and name all who are ready."""
        now = time.monotonic()
        connected = {node for node in self._grid.get_node_ids() if self._benched_until.get(node, 0) <= now}
        self.joined = {name: answer for name, answer in self.joined.items() if self._nodes[name] in connected}
        if new := connected - {self._nodes[name] for name in self.joined}:
            content = messages.invitation(self._spec.text)
            for reply in self._send(Message(content, node, messages.JOIN) for node in sorted(new)):
                self._admit(reply)
        return sorted(self.joined)

    def wait_for(self, count: int, seconds: float) -> list[str]:
        """Those present once there are `count` of them, or once the time is up."""
        start = time.monotonic()
        reminder = start + 1
        while len(present := self.present()) < count and time.monotonic() < start + seconds:
            if time.monotonic() > reminder:
                absent = ", ".join(name for name in self.clients if name not in present)
                log.info("Waiting up to %.0f s more for %s.", start + seconds - time.monotonic(), absent)
                reminder += _REMIND_SECONDS
            time.sleep(_POLL_SECONDS)
        return present

    def address(self, name: str, content: RecordDict, kind: str) -> Message:
        return Message(content, self._nodes[name], kind)

    def ask(self, kind: str, contents: Mapping[str, RecordDict]) -> Iterator[tuple[str, RecordDict]]:
        return self.answers(self._send(self.address(name, content, kind) for name, content in contents.items()))

    def answers(self, replies: Iterable[Message]) -> Iterator[tuple[str, RecordDict]]:
        """Each reply that is neither an error nor a refusal, with its sender."""
        for reply in replies:
            if (content := self._content(reply)) is not None:
                yield self._name(reply.metadata.src_node_id), content

    def fault(self, name: str) -> None:
        """The client has to join again. One that keeps spoiling rounds is kept out for longer each time."""
        self.joined.pop(name, None)
        self._bench(self._nodes[name])

    def forgive(self, names: Iterable[str]) -> None:
        for name in names:
            self._faults.pop(self._nodes[name], None)

    def readmit_all(self) -> None:
        self._faults.clear()
        self._benched_until.clear()

    def _bench(self, node: int, longest: float = math.inf) -> None:
        self._benched_until[node] = time.monotonic() + min(2 ** self._faults[node] - 1, longest)
        self._faults[node] += 1

    def _send(self, sent: Iterable[Message]) -> Iterable[Message]:
        # A SuperLink's grid goes through the messages twice, so it needs a list.
        return self._grid.send_and_receive(list(sent), timeout=self._timeout)

    def _name(self, node: int) -> str:
        return self._names.get(node, f"node {node}")

    def _content(self, reply: Message) -> RecordDict | None:
        if reply.has_error():
            return None
        try:
            refusal = Refused.unpack(reply.content)
        except (KeyError, ValueError):
            return reply.content
        log.warning("%s refused: %s.", self._name(reply.metadata.src_node_id), refusal.code)
        return None

    def _admit(self, reply: Message) -> None:
        node, content = reply.metadata.src_node_id, self._content(reply)
        if content is None:
            self._bench(node, _LONGEST_UNINVITED)
        elif problem := self._enrol(node, content):
            log.warning("%s can't join: %s.", self._name(node), problem)
            self._bench(node, _LONGEST_UNINVITED)

    def _enrol(self, node: int, content: RecordDict) -> str | None:
        try:
            answer = Joined.unpack(content)
        except (KeyError, ValueError):
            return "its answer is malformed"
        if answer.roster != self._roster:
            return f"its roster has the fingerprint {answer.roster!r}, and the server's has {self._roster!r}"
        if answer.name not in self.clients or self._names.get(node, answer.name) != answer.name:
            return f"it calls itself {answer.name!r}"
        if answer.name in self.joined:
            return f"{answer.name} has joined already"
        self.joined[answer.name], self._nodes[answer.name], self._names[node] = answer, node, answer.name
        return None
