"""The recorder's handle on its sampler process."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from guestprof.capture.messages import Attached, Batch, Channel, Ended, ReadMemory
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.machine import Paging

_READ_TIMEOUT_S = 10.0
_EXIT_TIMEOUT_S = 5.0


class RemoteSampler:
    def __init__(self) -> None:
        orders, their_orders = socket.socketpair()
        results, their_results = socket.socketpair()
        their_results.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        with their_orders, their_results:
            shared = their_orders.fileno(), their_results.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "guestprof.capture.sampler", *map(str, shared)],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=shared,
                start_new_session=True,
            )
        self._orders, self._results = Channel(orders), Channel(results)
        self._sending, self._asking = threading.Lock(), threading.Lock()
        self._still_answers = True

    @property
    def pid(self) -> int:
        return self._process.pid

    def order(self, message: object) -> None:
        """Safe from any thread. If the sampler has gone, `receive` says so."""
        with self._sending, suppress(EOFError):
            self._orders.send(message)

    def receive(self, timeout: float) -> Attached | Batch | Ended | None:
        if not self._results.is_readable(timeout):
            return None
        try:
            message: Attached | Batch | Ended = self._results.receive()
        except EOFError:
            cause = "The sampler process ended without warning."
            return Ended("error", GuestprofError(cause, "The guest has been let go. Record again."))
        return message

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        """Guest memory as it is now. Empty once the guest cannot be reached."""
        with suppress(GuestprofError):
            return bytes(self.ask(ReadMemory(space, address, size)))
        return b""

    def ask(self, question: object) -> Any:
        """Safe from any thread."""
        with self._asking:
            if self._still_answers:
                self.order(question)
                with suppress(EOFError):
                    if self._orders.is_readable(_READ_TIMEOUT_S):
                        if isinstance(answer := self._orders.receive(), GuestprofError):
                            raise answer
                        return answer
            # A late answer would be taken for the next one.
            self._still_answers = False
        raise GuestGoneError("QEMU has stopped answering.")

    def close(self) -> None:
        """Returns when the guest has been let go."""
        with self._asking, self._sending:
            self._still_answers = False
            self._orders.close()
        self._results.close()
        try:
            self._process.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()  # Its guardians see to the guest.
            self._process.wait()
