"""The command that counters are read across."""

import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from shlex import join

from guestprof.errors import GuestprofError
from guestprof.files import write_all
from guestprof.shell.shell import Shell

_SIGNALLED = 128
_LOOK_EVERY_S = 0.1


class Workload:
    """Runs here, or in a guest's shell. A thread waits for it, so nothing delays its timing."""

    def __init__(self, command: Sequence[str], shell: Shell | None, output: int) -> None:
        """`output` is the descriptor that gets its standard output."""
        self._command, self._shell, self._output = command, shell, output
        self._process: subprocess.Popen[bytes] | None = None
        self._ended = threading.Event()
        self._signal = 0
        self.seconds = 0.0
        # As a shell would give it. None if the guest was lost first; `failure` then says how.
        self.status: int | None = None
        self.failure: GuestprofError | None = None

    def start(self) -> None:
        """Raises OSError if there is no such program here."""
        start = time.monotonic()
        if not self._shell:
            self._process = subprocess.Popen(self._command, stdout=self._output)
        wait = self._run_in_guest if self._shell else self._wait_here
        threading.Thread(target=self._time, args=[wait, start], daemon=True).start()

    def has_ended(self, timeout: float) -> bool:
        return self._ended.wait(timeout)

    def signal(self, number: int) -> None:
        """Safe in a signal handler."""
        self._signal = number
        if self._process:
            self._process.send_signal(number)

    def _time(self, wait: Callable[[], int], start: float) -> None:
        try:
            self.status = wait()
        except GuestprofError as error:
            self.failure = error
        finally:
            self.seconds = time.monotonic() - start
            self._ended.set()

    def _wait_here(self) -> int:
        assert self._process
        status = self._process.wait()
        return status if status >= 0 else _SIGNALLED - status

    def _run_in_guest(self) -> int:
        assert self._shell
        with self._shell.start(join(self._command)) as job:
            while job.status is None and not self._signal:
                _pass_on(self._output, job.read(_LOOK_EVERY_S) or b"")
            _pass_on(2, job.errors.encode())
            if self._signal or job.status is None:
                return _SIGNALLED + (self._signal or signal.SIGINT)
            return job.status


def _pass_on(descriptor: int, data: bytes) -> None:
    with suppress(OSError):
        write_all(descriptor, data)
