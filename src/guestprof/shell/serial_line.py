"""Sends and receives the bytes of a guest's serial line, with a limit on every wait."""

import os
import select
import socket
import stat
import time
from collections.abc import Sequence

from guestprof.shell.shell import NoAnswerError, no_answer
from guestprof.shell.where import SerialPlace

_CONNECT_TIMEOUT_S = 10
_CHUNK = 1 << 16


class SerialLine:
    """A connection to a serial line, through a socket or a terminal device.

    What the guest writes is added to `received`, without carriage returns. The caller removes
    from it what it has used.
    """

    def __init__(self, place: SerialPlace) -> None:
        self.name = str(place)
        self.received = bytearray()
        # If this is a list, each read adds the length of `received` and the monotonic time in ns.
        self.arrivals: list[tuple[int, int]] | None = None
        try:
            self._descriptor = _open(place)
        except OSError as error:
            raise NoAnswerError(
                f"Cannot open {place}: {error.strerror or error}.",
                "Start QEMU with -serial unix:PATH,server=on,wait=off, and give serial:PATH.",
            ) from error
        os.set_blocking(self._descriptor, False)

    def send(self, data: bytes, timeout: float) -> None:
        """Send all of `data`.

        The echo is received meanwhile, because a guest that cannot write stops reading.
        """
        deadline, rest = time.monotonic() + timeout, memoryview(data)
        while rest:
            if (left := deadline - time.monotonic()) <= 0:
                raise no_answer(self.name, timeout)
            readable, writable, _ = select.select([self._descriptor], [self._descriptor], [], left)
            if readable:
                self._read_chunk()
            if writable:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:
                    continue
                except OSError as error:
                    raise self._closed_error() from error

    def receive(self, deadline: float) -> bool:
        """Wait for more bytes until the monotonic time `deadline`; return whether any came."""
        if not select.select([self._descriptor], [], [], max(0, deadline - time.monotonic()))[0]:
            return False
        self._read_chunk()
        return True

    def wait_for(self, texts: Sequence[bytes], deadline: float) -> bytes | None:
        """Return the first of `texts` that has been received, or None if none is by `deadline`."""
        searched, longest = 0, max(map(len, texts))
        while True:
            for text in texts:
                if self.received.find(text, max(searched - longest, 0)) >= 0:
                    return text
            searched = len(self.received)
            if time.monotonic() >= deadline or not self.receive(deadline):
                return None

    def _read_chunk(self) -> None:
        try:
            data = os.read(self._descriptor, _CHUNK)
        except OSError as error:
            raise self._closed_error() from error
        if not data:
            raise self._closed_error()
        self.received += data.replace(b"\r", b"")
        if self.arrivals is not None:
            self.arrivals.append((len(self.received), time.monotonic_ns()))

    def _closed_error(self) -> NoAnswerError:
        return NoAnswerError(f"{self.name} was closed.", "See whether QEMU has exited.")

    def close(self) -> None:
        os.close(self._descriptor)


def _open(place: SerialPlace) -> int:
    """Return a descriptor of the TCP socket, terminal or Unix socket that `place` names."""
    if place.port:
        return socket.create_connection((place.address, place.port), _CONNECT_TIMEOUT_S).detach()
    if stat.S_ISCHR(os.stat(place.address).st_mode):
        return _open_terminal(place.address)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_CONNECT_TIMEOUT_S)
        connection.connect(place.address)
        return connection.detach()


def _open_terminal(path: str) -> int:
    import tty

    descriptor = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    if not os.isatty(descriptor):
        os.close(descriptor)
        raise OSError("it is neither a socket nor a terminal")
    tty.setraw(descriptor)
    return descriptor
