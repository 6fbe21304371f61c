"""Every vCPU's stack at one moment, or at a few."""

from enum import StrEnum
from typing import NamedTuple

from guestprof.machine import CpuState
from guestprof.profile.model import Ending, Frame

RUNNING = "running"


class Moment(NamedTuple):
    """One look at all vCPUs."""

    # In QEMU's words: running, paused, prelaunch, guest-panicked, shutdown and so on.
    run_state: str
    states: list[CpuState]
    # The first vCPU's sample in the profile. The others follow it.
    first_sample: int


class StackFrame(NamedTuple):
    # An inlined frame has the address of the frame that holds it.
    address: int
    is_return: bool
    is_inlined: bool
    source: Frame
    # The file that the code comes from.
    binary: str | None


class VcpuStack(NamedTuple):
    state: CpuState
    # Innermost first.
    frames: list[StackFrame]
    ending: Ending


class Motion(StrEnum):
    """What a frame did from one moment to another."""

    # The same address each time, as had all its callers.
    STILL = "still"
    # The same function each time, called from the same place, but at more than one address.
    WITHIN = "within"
    MOVED = "moved"
    # A truncated stack leaves nothing to line the frames up by.
    UNKNOWN = "unknown"


class VcpuDump(NamedTuple):
    # One for each moment.
    stacks: list[VcpuStack]
    # For each frame of the last stack. None with only one moment.
    motions: list[Motion] | None

    @property
    def registers_changed(self) -> bool:
        return len({stack.state for stack in self.stacks}) > 1


class Dump(NamedTuple):
    # One for each moment.
    run_states: list[str]
    vcpus: list[VcpuDump]
