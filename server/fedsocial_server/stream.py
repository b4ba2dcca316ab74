"""The server's end of one client's stream: a request goes out, and the next waits until its reply is in."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from queue import SimpleQueue

from flwr.app import Message

from fedsocial_common.protocol import wire
from fedsocial_common.protocol.flower import as_reply, message_from_bytes

log = logging.getLogger("fedsocial")

# A client that sends this many frames in a row that answer nothing is cut off, so that it can't fill the log.
_MAX_STRAYS = 8

# Ends as None when the client leaves or its reply is unreadable. Whoever asked cancels it to stop waiting.
Answer = Future[Message | None]


class Stream:
    """Frames are read only while a reply is due, so gRPC's flow control holds back whatever else a client sends."""

    def __init__(self, name: str, cancel_call: Callable[[], object]) -> None:
        self.name = name
        self.finished = False
        self._cancel_call = cancel_call
        self._outbox: SimpleQueue[tuple[Message | None, bytes, Answer] | None] = SimpleQueue()
        self._lock = threading.RLock()
        self._owed: set[Answer] = set()
        self._closed = False

    @property
    def is_live(self) -> bool:
        """False once closed, and from a missed time limit until the late reply comes."""
        with self._lock:
            return not self._closed and not any(answer.cancelled() for answer in self._owed)

    def ask(self, request: Message, frame: bytes) -> Answer:
        answer = Answer()
        with self._lock:
            if self.is_live:
                self._owed.add(answer)
                self._outbox.put((request, frame, answer))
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
            self._outbox.put((None, wire.PING, answer))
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

    def converse(self, incoming: Iterator[bytes]) -> Iterator[bytes]:
        """Yield the frames to send. Runs in the call's own thread, until the stream is closed or the client is done."""
        while not self.finished and (asked := self._outbox.get()) is not None:
            request, frame, answer = asked
            reply = None
            if not answer.cancelled():
                yield frame
                try:
                    reply = self._read_reply(request, incoming)
                except EOFError:
                    return
            with self._lock:
                self._owed.discard(answer)
                self._closed |= self.finished
            try:
                answer.set_result(reply)
            except InvalidStateError:
                if reply is not None:
                    log.warning("Dropped a reply from %s: it came too late.", self.name)

    def _read_reply(self, request: Message | None, incoming: Iterator[bytes]) -> Message | None:
        """With no `request`, a ping went out."""
        for _, frame in zip(range(_MAX_STRAYS), incoming, strict=False):
            if frame == wire.PING:
                return None
            if frame == wire.LAST:
                self.finished = True
                continue
            try:
                message = message_from_bytes(frame)
            except ValueError:
                log.warning("Dropped a reply from %s: it can't be decoded.", self.name)
                return None
            if request is not None and message.metadata.reply_to_message_id == request.metadata.message_id:
                return as_reply(message, request)
            log.warning("Dropped a reply from %s: it is a duplicate, or wasn't asked for.", self.name)
        raise EOFError
