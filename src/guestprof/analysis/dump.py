"""Each vCPU's stacks at a few moments, and which of their frames stayed where they were."""

from collections.abc import Sequence

from guestprof.analysis.dump_model import Dump, Moment, Motion, StackFrame, VcpuDump, VcpuStack
from guestprof.machine import CpuState
from guestprof.profile.model import FIRMWARE, UNKNOWN, USER, Ending, Profile


def dump_of(profile: Profile, moments: Sequence[Moment]) -> Dump:
    vcpus = []
    # A vCPU that was plugged in meanwhile has fewer stacks.
    for cpu in range(len(moments[-1].states)):
        stacks = [
            _stack(profile, moment.first_sample + cpu, moment.states[cpu])
            for moment in moments
            if cpu < len(moment.states)
        ]
        vcpus.append(VcpuDump(stacks, motions(stacks) if len(stacks) > 1 else None))
    return Dump([moment.run_state for moment in moments], vcpus)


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
    """For each frame of the last stack, innermost first. Stacks are lined up at their roots."""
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
    is_adrift = not shared and any(stack.ending is Ending.TRUNCATED for stack in stacks)
    rest = [Motion.UNKNOWN if is_adrift else Motion.MOVED] * (len(stacks[-1].frames) - len(shared))
    return rest + shared[::-1]
