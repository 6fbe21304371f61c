"""What passes between the recorder and its sampler process, and the channel that carries it."""

import pickle
import select
import socket
import struct
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from guestprof.capture.choose import Obstacle
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import VmmFamily
from guestprof.guest.target import Target
from guestprof.machine import CpuState, Paging, Privilege, Snapshot

Reason = Literal[
    "duration", "command", "marker", "interrupt", "guest exit", "guest paused", "error"
]


class Attach(NamedTuple):
    target: Target
    engine: str
    rate: float | None
    stacks: bool
    duration: float | None


class Run(NamedTuple):
    """Start or suspend sampling. The duration counts from the first start."""

    sampling: bool


class Finish(NamedTuple):
    reason: Reason


class Deepen(NamedTuple):
    depth: int


class FollowLink(NamedTuple):
    address: int


class FollowUserLink(NamedTuple):
    """Kernel stacks hold user mode's stack pointer at this offset in a page."""

    offset: int


class SurveySpaces(NamedTuple):
    """From now on, also with this page among the witnesses if one is given."""

    witness: int | None = None


class ReadMemory(NamedTuple):
    """Answered with bytes, on the channel that it came by."""

    space: Paging | None
    address: int
    size: int


class AskQemu(NamedTuple):
    family: VmmFamily


class AskStates(NamedTuple):
    """Answered with each vCPU's state, or an error. No sample is counted."""


class Attached(NamedTuple):
    engine: str
    summary: str
    obstacles: list[Obstacle]
    rate: float
    stacks: bool
    cpu: str
    vcpus: int
    accelerator: str
    qemu_version: str
    pid: int | None
    kernel: Path | None
    # The host's thread for each vCPU.
    threads: tuple[int, ...] = ()
    has_qmp: bool = False
    memory_is_slow: bool = False


@dataclass
class Tally:
    """Since the start. `ticks` counts moments, each of which samples every vCPU."""

    ticks: int = 0
    late: int = 0
    missed: int = 0
    failed: int = 0
    sampling_ns: int = 0
    paused_ns: int = 0
    held_ns: int = 0
    # On the host's monotonic clock, the zero of the samples' times. 0 until sampling starts.
    origin_ns: int = 0


def flatten(snapshot: Snapshot) -> tuple[Any, ...]:
    """Plain tuples pickle many times faster than named ones, and the sampler must not stall."""
    time_ns, cpu, (pc, sp, registers, bits, privilege, halted, space, variant), *rest = snapshot
    state = pc, sp, registers, bits, int(privilege), halted, space and (*space,), variant
    return time_ns, cpu, state, rest


class Batch(NamedTuple):
    flattened: list[tuple[Any, ...]]
    tally: Tally
    guest_is_paused: bool
    # Where the recorder had best run. Empty for anywhere.
    cores: set[int]

    def snapshots(self) -> list[Snapshot]:
        result = []
        for time_ns, cpu, flat, rest in self.flattened:
            pc, sp, registers, bits, privilege, halted, space, variant = flat
            paging = Paging(*space) if space else None
            state = CpuState(pc, sp, registers, bits, Privilege(privilege), halted, paging, variant)
            result.append(Snapshot(time_ns, cpu, state, *rest))
        return result


class Ended(NamedTuple):
    reason: Reason
    error: GuestprofError | None = None


_LENGTH = struct.Struct("<I")


class Channel:
    """Messages over one end of a private socket pair. `post` never blocks."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._outbox: deque[memoryview] = deque()
        self.backlog = 0

    def fileno(self) -> int:
        return self._socket.fileno()

    def post(self, message: object) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._outbox += memoryview(_LENGTH.pack(len(body))), memoryview(body)
        self.backlog += _LENGTH.size + len(body)
        self.push()

    def push(self) -> None:
        """Send as much as fits. Raises EOFError if the other end has gone."""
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

    def send(self, message: object) -> None:
        self.post(message)
        while self.backlog:
            select.select([], [self], [], 1)
            self.push()

    def is_readable(self, timeout: float) -> bool:
        return bool(select.select([self], [], [], timeout)[0])

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._exactly(_LENGTH.size))
        return pickle.loads(self._exactly(length))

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
