"""Which clients of the roster have joined the run and can be asked now, and how they have answered."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedsocial_common.kits.roster import some_names
from fedsocial_common.privacy.members import Members
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.flower import node_id
from fedsocial_common.protocol.messages import Done, Joined, Refusal, Refused

log = logging.getLogger("fedsocial")

_POLL_SECONDS, _REMIND_SECONDS = 0.05, 15
_LONGEST_UNINVITED = 30  # seconds
_MOST_USELESS = 3  # answers, after which a client isn't asked the same again


class Attendance:
    def __init__(self, grid: Grid, spec_text: str, members: Members, timeout: float) -> None:
        self.members, self.timeout = members, timeout
        self.joined: dict[str, Joined] = {}
        self.refusals: dict[str, Refusal] = {}  # each client's answer to the last message, if it refused
        self.on_wait: Callable[[], None] = lambda: None
        self._grid, self._invitation = grid, messages.invitation(spec_text)
        # Our grids take a node's id from its certificate. On Flower's runtime a node says who it is when it joins.
        self._names = {node_id(name): name for name in members.clients}
        self._nodes: dict[str, int] = {}
        self._failed_joins: Counter[int] = Counter()
        self._uninvited_until: dict[int, float] = {}

    def present(self) -> list[str]:
        """Invite whoever is new, and name all who are ready."""
        now = time.monotonic()
        connected = {node for node in self._grid.get_node_ids() if self._uninvited_until.get(node, 0) <= now}
        self.joined = {name: answer for name, answer in self.joined.items() if self._nodes[name] in connected}
        if new := connected - {self._nodes[name] for name in self.joined}:
            for reply in self._send(Message(self._invitation, node, messages.JOIN) for node in sorted(new)):
                self._admit(reply)
        return sorted(self.joined)

    def wait_until(self, ready: Callable[[], object], seconds: float, awaited: Collection[str]) -> bool:
        """Whether `ready` came true in time. It is asked after each look at who is present."""
        start = time.monotonic()
        reminder = start + 1
        while True:
            self.present()
            if ready():
                return True
            if (now := time.monotonic()) >= start + seconds:
                return False
            if now > reminder and (absent := sorted(set(awaited) - self.joined.keys())):
                log.info("Waiting up to %.0f s more for %s.", start + seconds - now, some_names(absent))
                reminder = now + _REMIND_SECONDS
            self.on_wait()
            time.sleep(_POLL_SECONDS)

    def address(self, name: str, content: RecordDict, kind: str) -> Message:
        self.refusals.pop(name, None)
        return Message(content, self._nodes[name], kind)

    def ask(self, kind: str, contents: Mapping[str, RecordDict]) -> Iterator[tuple[str, RecordDict]]:
        """Those of the clients who have joined."""
        sent = [self.address(name, content, kind) for name, content in contents.items() if name in self.joined]
        return self.answers(self._send(sent) if sent else ())

    def insist(
        self,
        names: Iterable[str],
        kind: str,
        content: RecordDict,
        take: Callable[[str, RecordDict], bool],
        seconds: float,
    ) -> set[str]:
        """Ask each client until it gives an answer to `take`. Gives those who hadn't in time, or clearly won't."""
        awaited, useless = set(names), Counter[str]()

        def done() -> bool:
            asked = sorted(awaited & self.joined.keys())
            for name, reply in self.ask(kind, dict.fromkeys(asked, content)):
                if name in awaited and take(name, reply):
                    awaited.remove(name)
                else:
                    useless[name] += 1
            useless.update(name for name in asked if self.refusals.get(name) not in (None, Refusal.FAILED))
            self.dismiss(awaited)
            return not awaited or any(useless[name] >= _MOST_USELESS for name in awaited)

        self.wait_until(done, seconds, awaited)
        return awaited

    def roll_call(self, names: Iterable[str], seconds: float) -> set[str]:
        """Those who don't answer."""
        return self.insist(names, messages.ROLL_CALL, Done().pack(), lambda name, reply: True, seconds)

    def answers(self, replies: Iterable[Message]) -> Iterator[tuple[str, RecordDict]]:
        """Each reply that is neither an error nor a refusal, with its sender."""
        for reply in replies:
            if (content := self._content(reply)) is not None:
                yield self._name(reply.metadata.src_node_id), content

    def dismiss(self, names: Iterable[str]) -> None:
        """They have to join again before they are asked anything else."""
        for name in names:
            self.joined.pop(name, None)

    def invite_all_again(self) -> None:
        self._failed_joins.clear()
        self._uninvited_until.clear()

    def _send(self, sent: Iterable[Message]) -> Iterable[Message]:
        # A SuperLink's grid goes through the messages twice, so it needs a list.
        return self._grid.send_and_receive(list(sent), timeout=self.timeout)

    def _name(self, node: int) -> str:
        return self._names.get(node, f"node {node}")

    def _content(self, reply: Message) -> RecordDict | None:
        if reply.has_error():
            return None
        if not Refused.heads(reply.content):
            return reply.content
        name = self._name(reply.metadata.src_node_id)
        try:
            self.refusals[name] = Refused.unpack(reply.content).code
        except ValueError:
            self.refusals[name] = Refusal.FAILED
        log.warning("%s refused: %s.", name, self.refusals[name])
        return None

    def _admit(self, reply: Message) -> None:
        node, content = reply.metadata.src_node_id, self._content(reply)
        if content is not None and (problem := self._enrol(node, content)):
            log.warning("%s can't join: %s.", self._name(node), problem)
        elif content is not None:
            return
        pause = min(2 ** min(self._failed_joins[node], 16) - 1, _LONGEST_UNINVITED)
        self._uninvited_until[node] = time.monotonic() + pause
        self._failed_joins[node] += 1

    def _enrol(self, node: int, content: RecordDict) -> str | None:
        try:
            answer = Joined.unpack(content)
        except (KeyError, ValueError):
            return "its answer is malformed"
        members = self.members
        if answer.roster != members.fingerprint:
            return (
                f"its roster has the fingerprint {answer.roster[:80]!r}, and the server's has {members.fingerprint!r}"
            )
        if answer.name not in members.clients or self._names.get(node, answer.name) != answer.name:
            return f"it calls itself {answer.name[:80]!r}"
        if answer.name in self.joined:
            return f"{answer.name} has joined already"
        if not members.allows_for(answer.colluders):
            return f"the roster has too few keyholders for its --colluders {answer.colluders}"
        self.joined[answer.name], self._nodes[answer.name], self._names[node] = answer, node, answer.name
        return None
