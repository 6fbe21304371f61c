"""A second process that carries out our will if we die, even of SIGKILL.

The will lies in a shared file, so changing it wakes nobody and takes a microsecond. The guardian
reads it only once its pipe from us has closed.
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

_NO_WILL = b"{}\n"


def bare_python() -> list[str]:
    """The interpreter without our packages: quick to start, and deaf to the environment."""
    return [os.path.realpath(sys.executable), "-I", "-S"]


def will(
    send: bytes = b"",
    terminate: Sequence[int] = (),
    outlive: int | None = None,
    remove: Path | None = None,
    open_gate: Path | None = None,
) -> bytes:
    """`remove` waits for the end of the process `outlive`. `open_gate` is a launch's folder."""
    orders = {
        "open_gate": open_gate and str(open_gate),
        "outlive": outlive,
        "send": send.hex(),
        "terminate": list(terminate),
        "remove": remove and str(remove),
    }
    return json.dumps(orders).encode() + b"\n"


class Guardian:
    def __init__(self, connection: socket.socket | None = None) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed in close()
        self.disarm()
        shared = [self._file.fileno(), *([connection.fileno()] if connection else [])]
        # The source comes through a variable, so that `pkill -f guestprof` passes this process by.
        source = Path(__file__).with_name("watchdog_program.py").read_text()
        self._process = subprocess.Popen(
            [*bare_python(), "-c", "import os; exec(os.environ['SOURCE'])", *map(str, shared)],
            env={**os.environ, "SOURCE": source},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=shared,
            cwd="/",
            start_new_session=True,
        )

    def arm(self, orders: bytes) -> None:
        os.pwrite(self._file.fileno(), orders, 0)
        self.is_armed = orders != _NO_WILL

    def disarm(self) -> None:
        self.arm(_NO_WILL)

    def close(self) -> None:
        """A will that still stands is carried out now, however long QEMU takes to listen."""
        assert self._process.stdin
        self._process.stdin.close()
        self._file.close()
        if not self.is_armed:
            self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=0.5)
