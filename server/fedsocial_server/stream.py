"""The server's end of one client's stream: a request goes out, and the next waits until its reply is in."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue

from flwr.app import Message

from fedsocial_common.protocol import wire
from fedsocial_common.protocol.flower import as_reply, message_from_bytes
from fedsocial_server.room import Room

log = logging.getLogger("fedsocial")

# A client that sends this many frames in a row that answer nothing is cut off, so that it can't fill the log.
_MAX_STRAYS = 8

# Ends as None when the client leaves or its reply is unreadable. Whoever asked cancels it to stop waiting.
Answer = Future[Message | None]


@dataclass(frozen=True)
class _Exchange:
    request: Message | None  # None for a ping
    room: Room
    answer: Answer


class Stream:
    """Frames are read only while a reply is due, so gRPC's flow control holds back whatever else a client sends."""

    def __init__(self, name: str, cancel_call: Callable[[], object]) -> None:
        self.name = name
        self.finished = False
        self._cancel_call = cancel_call
        self._outbox: SimpleQueue[_Exchange | None] = SimpleQueue()
        self._lock = threading.RLock()
        self._owed: set[Answer] = set()
        self._closed = False

    @property
    def is_live(self) -> bool:
        """False once closed, and from a missed time limit until the late reply comes."""
        with self._lock:
            return not self._closed and not any(answer.cancelled() for answer in self._owed)

    def ask(self, request: Message, room: Room) -> Answer:
        """A large reply keeps its place in the `room` until whoever asked frees it."""
        answer = Answer()
        with self._lock:
            if self.is_live:
                self._owed.add(answer)
                self._outbox.put(_Exchange(request, room, answer))
            else:
                answer.set_result(None)
        return answer

    def outlasts(self, seconds: float) -> bool:
        """Whether a process is still at the other end: it answers a ping, or is busy and its connection holds."""
        answer = Answer()
        with self._lock:
            if self._closed:
                return False
            self._owed.add(answer)
            self._outbox.put(_Exchange(None, Room(), answer))
        wait([answer], seconds)
        return not self._closed

    def close(self) -> None:
        with self._lock:
            self._closed = True
            owed, self._owed = self._owed, set()
        self._outbox.put(None)
        for answer in owed:
            with suppress(InvalidStateError):
                answer.set_result(None)
        if owed:
            self._cancel_call()  # nothing else wakes a thread that is reading from, or writing to, a frozen client

    def converse(self, incoming: Iterator[bytes]) -> Iterator[Message | bytes]:
        """Yield what to send. Runs in the call's own thread, until the stream is closed or the client is done."""
        while not self.finished and (exchange := self._outbox.get()) is not None:
            try:
                yield from self._exchange(exchange, incoming)
            except EOFError:
                return
            del exchange  # or its reply would stay in memory until the next request

    def _exchange(self, exchange: _Exchange, incoming: Iterator[bytes]) -> Iterator[Message | bytes]:
        request, room, answer = exchange.request, exchange.room, exchange.answer
        reply = None
        if not answer.cancelled():
            room.take(answer, 0 if request is None else wire.size_of(request))
            yield wire.PING if request is None else request
            room.free(answer)
            for _, frame in zip(range(_MAX_STRAYS), incoming, strict=False):
                if (size := wire.announced_size(frame)) is not None:
                    room.take(answer, size)
                    yield wire.GO
                elif frame == wire.LAST:
                    self.finished = True
                elif not self._is_stray(reply := None if frame == wire.PING else self._decoded(frame), request):
                    break
            else:
                raise EOFError
        with self._lock:
            self._owed.discard(answer)
            self._closed |= self.finished
        try:
            answer.set_result(None if reply is None or request is None else as_reply(reply, request))
        except InvalidStateError:
            if reply is not None:
                log.warning("Dropped a reply from %s: it came too late.", self.name)

    def _decoded(self, frame: bytes) -> Message | None:
        try:
            return message_from_bytes(frame)
        except ValueError:
            log.warning("Dropped a reply from %s: it can't be decoded.", self.name)
            return None

    def _is_stray(self, reply: Message | None, request: Message | None) -> bool:
        if reply is None or (request and reply.metadata.reply_to_message_id == request.metadata.message_id):
            return False
        log.warning("Dropped a reply from %s: it is a duplicate, or wasn't asked for.", self.name)
        return True
