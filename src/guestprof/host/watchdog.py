"""The watchdog: a second process that carries out a cleanup plan if we die, even of SIGKILL.

The plan lies in a file that both have open, so changing it wakes nobody and takes a microsecond.
The watchdog reads it only once its pipe from us has closed. Its program is `watchdog_program.py`.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NewType

# One line of JSON, encoded beforehand so that arming is quick enough for a guest to wait for it.
CleanupPlan = NewType("CleanupPlan", bytes)

_NO_PLAN = CleanupPlan(b"{}\n")


class Delivery(NamedTuple):
    """A message for the socket of a process that may not have started, or may not listen yet."""

    # A symbolic link that the process makes when it starts, with its id as the target. If there is
    # none yet, the watchdog makes it, so that no process can claim it later, and sends nothing.
    claim: Path
    # The message is sent once this file exists, and is given up when the process has ended.
    ready: Path
    socket: Path
    message: bytes


class Veto(NamedTuple):
    """A question for the other end of the connection, whose answer may forbid a plan's message."""

    question: bytes
    # The answer is whole once this has come.
    end: bytes
    # The message is not sent if the answer has this.
    objection: bytes


class SharedBits(NamedTuple):
    """Bits of one byte in the first page of a file that is shared through mmap."""

    # One of the descriptors that the watchdog was made with.
    descriptor: int
    offset: int
    mask: int


def cleanup_plan(
    *,
    clear: Sequence[SharedBits] = (),
    terminate: Sequence[int] = (),
    deliver: Delivery | None = None,
    outlive: int | None = None,
    remove: Path | None = None,
    send: bytes = b"",
    unless: Veto | None = None,
) -> CleanupPlan:
    """Return a plan. Each of its steps is optional, and they are taken in this order.

    1. Clear the bits `clear`. Send SIGTERM to the processes `terminate` and their descendants.
    2. Make the delivery `deliver`.
    3. Wait for the process `outlive` to end.
    4. Remove the folder `remove`.
    5. Write `send` to the connection that the watchdog was made with, if `unless` allows it.
    """
    steps: dict[str, object] = {"terminate": list(terminate), "outlive": outlive}
    if clear:
        steps["clear"] = clear
    if deliver:
        steps["deliver"] = {
            "claim": str(deliver.claim),
            "ready": str(deliver.ready),
            "address": str(deliver.socket),
            "message": deliver.message.hex(),
        }
    if remove:
        steps["remove"] = str(remove)
    if unless:
        steps["unless"] = [part.hex() for part in unless]
    steps["send"] = send.hex()
    return CleanupPlan(json.dumps(steps).encode() + b"\n")


def bare_python() -> list[str]:
    """Return the command for an interpreter that ignores our packages and the environment."""
    return [os.path.realpath(sys.executable), "-I", "-S"]


class Watchdog:
    """Our end of one watchdog process, which starts with no plan.

    It shares `connection`, and so keeps that open after our death until it has sent on it.
    It also shares `descriptors`, for a plan to name.
    """

    def __init__(
        self, connection: socket.socket | None = None, descriptors: Sequence[int] = ()
    ) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed in close()
        self.disarm()
        shared = [self._file.fileno()]
        if connection:
            shared.append(connection.fileno())
        # The source comes through a variable, so that `pkill -f guestprof` passes this process by.
        source = Path(__file__).with_name("watchdog_program.py").read_text()
        self._process = subprocess.Popen(
            [*bare_python(), "-c", "import os; exec(os.environ['SOURCE'])", *map(str, shared)],
            env={**os.environ, "SOURCE": source},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[*shared, *descriptors],
            cwd="/",
            start_new_session=True,
        )

    def arm(self, plan: CleanupPlan) -> None:
        """Replace the plan. What is left of a longer one lies after the line that is read."""
        os.pwrite(self._file.fileno(), plan, 0)
        self.is_armed = plan != _NO_PLAN

    def disarm(self) -> None:
        """Withdraw the plan, so that nothing is done if we die."""
        self.arm(_NO_PLAN)

    def close(self) -> None:
        """Part with the watchdog. It carries out a plan that still stands, however long it takes.

        We wait for that only briefly.
        """
        assert self._process.stdin
        self._process.stdin.close()
        self._file.close()
        if not self.is_armed:
            self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=0.5)
