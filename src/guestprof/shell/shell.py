"""What every way into a system offers. Commands are shell text: quote with `shlex`."""

import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Self

from guestprof.errors import GuestprofError

COMMAND_TIMEOUT_S = 30
COPY_TIMEOUT_S = 300


class NoAnswerError(GuestprofError):
    """The system cannot be reached, or has stopped answering."""


class Finished(NamedTuple):
    status: int
    output: bytes
    errors: str

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")

    @property
    def complaint(self) -> str:
        return last_line(self.errors) or f"exit status {self.status}"


class Job(ABC):
    """A running command. Leaving its `with` block early abandons it.

    `status` and `errors` (its standard error) are set once `read` has returned nothing.
    """

    def __init__(self, place: str) -> None:
        self.place = place
        self.status: int | None = None
        self.errors = ""

    @abstractmethod
    def read(self, timeout: float) -> bytes | None:
        """More of standard output; empty at the end, and None if nothing came in time."""

    @abstractmethod
    def answer(self) -> None:
        """Send an empty line to a job that `is_answered`."""

    @abstractmethod
    def close(self) -> None: ...

    def lines(self, silence: float) -> Iterator[str]:
        """Lines as they arrive, without their ends. At most `silence` seconds may lie between."""
        rest = b""
        while data := self.read(silence):
            *whole, rest = (rest + data).split(b"\n")
            yield from (line.decode(errors="replace") for line in whole)
        if data is None:
            raise no_answer(self.place, silence)
        if rest:
            yield rest.decode(errors="replace")

    def finish(self, timeout: float) -> Finished:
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
    """A serial console runs one job at a time, so callers keep to that."""

    name: str

    @abstractmethod
    def start(self, command: str, is_answered: bool = False) -> Job:
        """Its standard input is empty, unless it `is_answered`."""

    @abstractmethod
    def put(self, content: bytes, path: str, timeout: float = COPY_TIMEOUT_S) -> None:
        """Make a file. One that exists is refused."""

    def run(self, command: str, timeout: float = COMMAND_TIMEOUT_S) -> Finished:
        with self.start(command) as job:
            return job.finish(timeout)

    def check(self, command: str, purpose: str, timeout: float = COMMAND_TIMEOUT_S) -> Finished:
        """Run what has to succeed. `purpose` completes "Cannot ..."."""
        return self._checked(self.run(command, timeout), purpose)

    def fetch(self, path: str, timeout: float = COPY_TIMEOUT_S) -> bytes:
        return self.check(f"cat {quote_path(path)}", f"read {path}", timeout).output

    def close(self) -> None:  # noqa: B027 (not every shell holds something)
        pass

    def _checked(self, finished: Finished, purpose: str) -> Finished:
        if finished.status:
            raise GuestprofError(f"Cannot {purpose} on {self.name}: {finished.complaint}")
        return finished

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def quote_path(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()


def no_answer(place: str, seconds: float) -> NoAnswerError:
    return NoAnswerError(
        f"There was no answer from {place} within {seconds:.3g} s.",
        "If a guest hangs or is paused, `guestprof dump` shows where.",
    )
