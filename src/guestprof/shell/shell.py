"""The interface of a shell on some system, and of a command that runs in it.

Commands are shell text, so callers quote their arguments with `shlex`. Timeouts are in seconds.
"""

import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

from guestprof.errors import GuestprofError

COMMAND_TIMEOUT_S = 30
COPY_TIMEOUT_S = 300

# Succeeds where there is a /dev/null. Writing to it would create a file where there is none.
NULL_DEVICE_TEST = "(test -c /dev/null && true </dev/null)"


class NoAnswerError(GuestprofError):
    """The system cannot be reached, or has stopped answering."""


class Finished(NamedTuple):
    """The exit status, standard output and standard error of a command that has ended."""

    status: int
    output: bytes
    errors: str

    @property
    def text(self) -> str:
        """The standard output as text."""
        return self.output.decode(errors="replace")

    @property
    def complaint(self) -> str:
        """Why the command failed: the last line of its standard error, or else its exit status."""
        return last_line(self.errors) or f"exit status {self.status}"


class Job(ABC):
    """A running command. Leaving its `with` block before it has ended abandons it.

    `status` and `errors` (its standard error) are set once `read` has reported the end.
    """

    def __init__(self, place: str) -> None:
        self.place = place
        self.status: int | None = None
        self.errors = ""

    @abstractmethod
    def read(self, timeout: float) -> bytes | None:
        """Return more of standard output: b"" at the end, and None if nothing came in time."""

    @abstractmethod
    def send_newline(self) -> None:
        """Send an empty line to the command, which must have been started with `keep_stdin`."""

    @abstractmethod
    def close(self) -> None:
        """Stop the command if it is still running, and free what the job holds."""

    def lines(self, timeout: float) -> Iterator[str]:
        """Yield the lines of standard output as they arrive, without their line ends.

        Raises NoAnswerError if the command is silent for `timeout` seconds.
        """
        rest = b""
        while data := self.read(timeout):
            *whole, rest = (rest + data).split(b"\n")
            yield from (line.decode(errors="replace") for line in whole)
        if data is None:
            raise no_answer(self.place, timeout)
        if rest:
            yield rest.decode(errors="replace")

    def finish(self, timeout: float) -> Finished:
        """Wait for the command to end. Raises NoAnswerError if that takes over `timeout`."""
        deadline, output = time.monotonic() + timeout, bytearray()
        while data := self.read(max(0, deadline - time.monotonic())):
            output += data
            if time.monotonic() > deadline:
                break
        if self.status is None:
            raise no_answer(self.place, timeout)
        return Finished(self.status, bytes(output), self.errors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Shell(ABC):
    """A way to run commands on one system. Use it in a `with` block.

    Callers run one job at a time, because a serial console cannot run more.
    """

    # The system as messages name it: `host`, or the guest's place.
    name: str

    @abstractmethod
    def start(self, command: str, *, keep_stdin: bool = False) -> Job:
        """Start a command. Its standard input is empty, unless `keep_stdin` leaves it open."""

    @abstractmethod
    def put(self, content: bytes, path: str, timeout: float = COPY_TIMEOUT_S) -> None:
        """Create a file on the system. Raises if `path` exists already."""

    @cached_property
    def has_null_device(self) -> bool:
        """Whether commands can be redirected to and from /dev/null."""
        return self.run(NULL_DEVICE_TEST).status == 0

    def run(self, command: str, timeout: float = COMMAND_TIMEOUT_S) -> Finished:
        """Run a command to its end, whatever its exit status."""
        with self.start(command) as job:
            return job.finish(timeout)

    def check(self, command: str, purpose: str, timeout: float = COMMAND_TIMEOUT_S) -> Finished:
        """Run a command, and raise if it fails. `purpose` completes the message "Cannot ..."."""
        return self._require_success(self.run(command, timeout), purpose)

    def fetch(self, path: str, timeout: float = COPY_TIMEOUT_S) -> bytes:
        """Return the content of a file on the system."""
        return self.check(f"cat {quote_path(path)}", f"read {path}", timeout).output

    def close(self) -> None:  # noqa: B027 (not every shell holds something)
        """Disconnect from the system."""

    def _require_success(self, finished: Finished, purpose: str) -> Finished:
        if finished.status:
            raise GuestprofError(f"Cannot {purpose} on {self.name}: {finished.complaint}")
        return finished

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def quote_path(path: str) -> str:
    """Quote a path for the shell, in such a way that no command takes it for an option."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def last_line(text: str) -> str:
    """Return the last line that is not blank, which is where commands say why they failed."""
    return text.strip().rpartition("\n")[2].strip()


def no_answer(place: str, seconds: float) -> NoAnswerError:
    """Return the error for a system that has been silent for `seconds`."""
    return NoAnswerError(
        f"There was no answer from {place} within {seconds:.3g} s.",
        "If a guest hangs or is paused, `guestprof dump` shows where.",
    )
