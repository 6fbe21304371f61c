"""Each vCPU's stacks at a few moments, and which of their frames stayed where they were."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from guestprof.guest.moment import Moment
from guestprof.machine import CpuState
from guestprof.profile.model import FIRMWARE, UNKNOWN, USER, Ending, Frame, Profile


class StackFrame(NamedTuple):
    """One frame of a dumped stack."""

    # An inlined frame has the address of the frame that holds it.
    address: int
    is_return: bool
    is_inlined: bool
    source: Frame
    # The file that the code comes from.
    binary: str | None

    @property
    def function(self) -> str:
        return self.source.function

    @property
    def file(self) -> str | None:
        return self.source.file

    @property
    def line(self) -> int | None:
        return self.source.line or None


class VcpuStack(NamedTuple):
    """One vCPU at one moment."""

    state: CpuState
    # The innermost comes first.
    frames: list[StackFrame]
    ending: Ending

    @property
    def mode(self) -> str:
        """The vCPU's privilege, such as "kernel" or "user"."""
        return self.state.privilege.name.lower()

    @property
    def halted(self) -> bool:
        return self.state.halted

    @property
    def pc(self) -> int:
        return self.state.pc

    @property
    def sp(self) -> int:
        return self.state.sp

    @property
    def is_truncated(self) -> bool:
        return self.ending is Ending.TRUNCATED


class Motion(StrEnum):
    """What a frame did from one moment to another."""

    # It had the same address each time, as had all its callers.
    STILL = "still"
    # It was the same function each time, called from the same place, but at several addresses.
    WITHIN = "within"
    MOVED = "moved"
    # A truncated stack leaves nothing to line the frames up by.
    UNKNOWN = "unknown"


class VcpuDump(NamedTuple):
    """One vCPU at each moment of a dump."""

    stacks: list[VcpuStack]
    # What each frame of the last stack did. It is None if there was only one moment.
    motions: list[Motion] | None

    @property
    def frames(self) -> list[StackFrame]:
        """The frames at the last moment, innermost first."""
        return self.stacks[-1].frames

    @property
    def registers_changed(self) -> bool:
        return len({stack.state for stack in self.stacks}) > 1


class Dump(NamedTuple):
    """Every vCPU's stack at one moment, or at a few."""

    # Whether the guest ran at each moment, as `Moment.run_state` says it.
    run_states: list[str]
    vcpus: list[VcpuDump]
    warnings: list[str]

    @property
    def state(self) -> str:
        """Whether the guest ran at the last moment."""
        return self.run_states[-1]


def dump_of(profile: Profile, moments: Sequence[Moment]) -> Dump:
    """Return the stacks that a profile has for these moments."""
    vcpus = []
    # A vCPU that was plugged in meanwhile has fewer stacks.
    for cpu in range(len(moments[-1].states)):
        stacks = [
            _stack(profile, moment.first_sample + cpu, moment.states[cpu])
            for moment in moments
            if cpu < len(moment.states)
        ]
        vcpus.append(VcpuDump(stacks, motions(stacks) if len(stacks) > 1 else None))
    return Dump([moment.run_state for moment in moments], vcpus, profile.recording.warnings)


def _stack(profile: Profile, sample: int, state: CpuState) -> VcpuStack:
    stack = profile.stacks[profile.samples.stack[sample]]
    frames = []
    for location in (profile.locations[each] for each in stack.locations):
        binary = None if location.mapping is None else profile.mappings[location.mapping].path
        frames += [
            StackFrame(
                location.address, location.is_return, depth < len(location.frames), frame, binary
            )
            for depth, frame in enumerate(location.frames, 1)
        ]
    return VcpuStack(state, frames, stack.ending)


def motions(stacks: Sequence[VcpuStack]) -> list[Motion]:
    """Return what each frame of the last stack did, once the stacks are lined up at their roots."""
    shared: list[Motion] = []
    for frames in zip(*(reversed(stack.frames) for stack in stacks), strict=False):
        if Motion.WITHIN in shared and not all(frame.is_inlined for frame in frames):
            break  # Calls from two places are two calls, even to one function.
        if len({(frame.source.function, frame.source.home) for frame in frames}) > 1:
            break
        if len({frame.address for frame in frames}) == 1:
            shared.append(Motion.STILL)
        elif frames[0].source.function in (UNKNOWN, USER, FIRMWARE):
            break
        else:
            shared.append(Motion.WITHIN)
    is_adrift = not shared and any(stack.is_truncated for stack in stacks)
    rest = [Motion.UNKNOWN if is_adrift else Motion.MOVED] * (len(stacks[-1].frames) - len(shared))
    return rest + shared[::-1]
