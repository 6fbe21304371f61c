"""A dump: every vCPU's stack at one moment, or at a few."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from guestprof.analysis.dump_motion import Motion, motions
from guestprof.analysis.dumped_stack import StackFrame, VcpuStack
from guestprof.analysis.dumped_threads import Status, ThreadDump
from guestprof.guest.moment import Moment
from guestprof.machine import CpuState
from guestprof.profile.model import Profile, Stack
from guestprof.recipes.threads import ThreadFacts


class VcpuDump(NamedTuple):
    """One vCPU at each moment of a dump."""

    stacks: list[VcpuStack]

    @property
    def motions(self) -> list[Motion] | None:
        """What each frame of the last stack did. It is None if there was only one moment."""
        return [each.motion for each in motions(self.stacks)] if len(self.stacks) > 1 else None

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
    # None unless they were asked for.
    threads: list[ThreadDump] | None = None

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
        vcpus.append(VcpuDump(stacks))
    return Dump([moment.run_state for moment in moments], vcpus, profile.recording.warnings)


def _stack(profile: Profile, sample: int, state: CpuState) -> VcpuStack:
    stack = profile.stacks[profile.samples.stack[sample]]
    return VcpuStack(state, _frames(profile, stack), stack.ending)


def dumped_threads(
    profile: Profile, dump: Dump, threads: Sequence[ThreadFacts], name_of: Callable[[int], str]
) -> list[ThreadDump]:
    """Return the threads with their stacks. Those that no vCPU runs are the profile's last waits.

    `name_of` names what a thread waits on.
    """
    sleepers, waits = sum(each.vcpu is None for each in threads), profile.waits
    last_waits = iter([waits.stacks[n] for n in waits.stack[-sleepers:]] if waits else [])
    dumped = []
    for label, state, is_running, is_ready, waiting_on, vcpu in threads:
        if vcpu is None:
            stack = next(last_waits)
            ending = stack.ending
            frames = [each for each in _frames(profile, stack) if each.address]
        else:
            _, frames, ending = dump.vcpus[vcpu].stacks[-1]
        status: Status = "running" if is_running else "ready" if is_ready else "blocked"
        dumped.append(
            ThreadDump(
                id=label.id,
                name=label.text,
                state=state or status,
                status=status,
                waiting_on=None if waiting_on is None else name_of(waiting_on),
                frames=frames,
                ending=ending,
                address=label.address,
                vcpu=vcpu,
            )
        )
    return dumped


def _frames(profile: Profile, stack: Stack) -> list[StackFrame]:
    frames = []
    for location in (profile.locations[each] for each in stack.locations):
        binary = None if location.mapping is None else profile.mappings[location.mapping].path
        frames += [
            StackFrame(
                location.address, location.is_return, depth < len(location.frames), frame, binary
            )
            for depth, frame in enumerate(location.frames, 1)
        ]
    return frames
