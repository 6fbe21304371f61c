"""The channel between a recorder and its sampler process, the one place where we pickle."""

import pickle
import select
import socket
import struct
from collections import deque
from typing import Generic, TypeVar

Outgoing = TypeVar("Outgoing")
Incoming = TypeVar("Incoming")

_LENGTH = struct.Struct("<I")


class Channel(Generic[Outgoing, Incoming]):
    """One end of a private socket pair that carries messages.

    Sending and receiving raise EOFError once the other end has gone.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._outbox: deque[memoryview] = deque()
        # The bytes that have been posted and not yet sent.
        self.backlog = 0

    def fileno(self) -> int:
        return self._socket.fileno()

    def post(self, message: Outgoing) -> None:
        """Queue a message and send what fits, without blocking. `push` sends the rest."""
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._outbox += memoryview(_LENGTH.pack(len(body))), memoryview(body)
        self.backlog += _LENGTH.size + len(body)
        self.push()

    def push(self) -> None:
        """Send as much of the queue as fits."""
        while self._outbox:
            try:
                sent = self._socket.send(self._outbox[0], socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except OSError as error:
                raise EOFError from error
            self.backlog -= sent
            if rest := self._outbox.popleft()[sent:]:
                self._outbox.appendleft(rest)

    def send(self, message: Outgoing) -> None:
        """Send a message, and wait until all of it has gone."""
        self.post(message)
        while self.backlog:
            select.select([], [self], [], 1)
            self.push()

    def is_readable(self, timeout: float) -> bool:
        return bool(select.select([self], [], [], timeout)[0])

    def receive(self) -> Incoming:
        """Wait for the next message, and return it."""
        (length,) = _LENGTH.unpack(self._exactly(_LENGTH.size))
        message: Incoming = pickle.loads(self._exactly(length))
        return message

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                piece = self._socket.recv(size - len(data), socket.MSG_WAITALL)
            except OSError as error:
                raise EOFError from error
            if not piece:
                raise EOFError
            data += piece
        return data

    def close(self) -> None:
        self._socket.close()
