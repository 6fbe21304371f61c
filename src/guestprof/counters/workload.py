"""Runs and times the command whose effect on counters is measured."""

import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from shlex import join
from typing import NamedTuple

from guestprof.counters.changes import CounterDelta
from guestprof.errors import GuestprofError
from guestprof.files import write_all
from guestprof.notices import Notice
from guestprof.shell.shell import Shell

# Exit statuses as a shell gives them. That of a signal is its number more than _SIGNALLED.
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128
_LOOK_EVERY_S = 0.1


class CannotRunError(GuestprofError):
    """A command could not be started. `status` is what a shell would exit with."""

    def __init__(self, cause: str, remedy: str = "", status: int = _CANNOT_RUN) -> None:
        super().__init__(cause, remedy)
        self.status = status


class CountedRun(NamedTuple):
    """How a command ended, and how counters changed while it ran."""

    command: Sequence[str]
    seconds: float
    # As a shell would give it. It is None if the guest was lost first, and `failure` says how.
    status: int | None
    failure: GuestprofError | None
    changes: list[CounterDelta]
    warnings: list[Notice]


class Workload:
    """A command that runs on this machine, or in a guest's shell.

    A thread of its own waits for it, so that reading counters does not add to its time.
    """

    def __init__(self, command: Sequence[str], shell: Shell | None, output: int) -> None:
        """`output` is the descriptor that gets its standard output."""
        self._command, self._shell, self._output = command, shell, output
        self._process: subprocess.Popen[bytes] | None = None
        self._ended = threading.Event()
        self._signal = 0
        self.seconds = 0.0
        # These two are as in CountedRun.
        self.status: int | None = None
        self.failure: GuestprofError | None = None

    @property
    def is_local(self) -> bool:
        return self._shell is None

    def start(self) -> None:
        """Start the command. Raises CannotRunError if this machine cannot run its program."""
        start = time.monotonic()
        if not self._shell:
            try:
                self._process = subprocess.Popen(self._command, stdout=self._output)
            except OSError as error:
                raise CannotRunError(
                    f"Cannot run {self._command[0]}: {error.strerror}.",
                    "For a pipeline, write `-- sh -c '...'`.",
                    _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN,
                ) from error
        wait = self._run_in_guest if self._shell else self._wait_here
        threading.Thread(target=self._time, args=[wait, start], daemon=True).start()

    def has_ended(self, timeout: float) -> bool:
        """Wait for at most `timeout` seconds, and return whether the command has ended."""
        return self._ended.wait(timeout)

    def signal(self, number: int) -> None:
        """Signal the command, or end it if it is in a guest. A signal handler may call this."""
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
