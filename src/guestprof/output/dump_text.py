"""A dump for people to read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from guestprof.analysis.dump import Dump, VcpuDump
from guestprof.analysis.dump_motion import FrameMotion, Motion, commonest, motions
from guestprof.analysis.dumped_stack import StackFrame
from guestprof.analysis.dumped_threads import Status, ThreadDump
from guestprof.guest.moment import RUNNING
from guestprof.output.short_names import LEAST_ROOM, short_names
from guestprof.output.text import printable
from guestprof.profile.model import NOT_READ, TRUNCATED, Ending, Frame

_RUN_STATES = {
    RUNNING: "The guest is running.",
    "paused": "The guest is paused, and is left so.",
    "saved": "This is the guest as it was saved.",
    "prelaunch": "The guest has not been started, and is left so.",
    "guest-panicked": "The guest has panicked, and is left so.",
    "shutdown": "The guest has shut down, and is left so.",
}
_MARKS = {Motion.STILL: "=", Motion.WITHIN: "~", Motion.MOVED: " ", Motion.UNKNOWN: "?"}

# Recursion through up to this many frames is folded, if that saves enough lines.
_LONGEST_CYCLE, _FEWEST_FOLDED = 16, 4
_MOST_PLACES = 4
# An address and a source line take about this many characters of a frame's line.
_BESIDE_NAME, _LONGEST_NAME = 40, 100


def dump_text(dump: Dump, width: int | None = None) -> str:
    """Return the text. Long names are shortened if there is a `width` to fit."""
    dump = _with_short_names(dump, width) if width else dump
    state, count = dump.state, len(dump.run_states)
    lines = [_RUN_STATES.get(state, f"The guest is stopped ({state}), and is left so.")]
    could_move = RUNNING in dump.run_states[:-1]
    if count > 1:
        lines.append(
            f"Each stack is its vCPU's commonest in {count} dumps. A frame marked = never moved; "
            "one marked ~ moved within its function."
            if could_move
            else f"It did not run between the {count} dumps, so nothing could move."
        )
    for index, vcpu in enumerate(dump.vcpus):
        lines += ["", *_vcpu_lines(index, vcpu, could_move=could_move)]
    if dump.threads is not None:
        lines += _thread_lines(dump.threads)
    return "".join(printable(line) + "\n" for line in lines)


def _with_short_names(dump: Dump, width: int) -> Dump:
    """Return a dump whose functions have names that fit a line, and that are still distinct."""
    stacks = [stack for vcpu in dump.vcpus for stack in vcpu.stacks]
    names = {frame.function for each in (*stacks, *(dump.threads or ())) for frame in each.frames}
    room = min(max(width - _BESIDE_NAME, LEAST_ROOM), _LONGEST_NAME)
    short = short_names(dict.fromkeys(names, room))

    def shortened(frames: Sequence[StackFrame]) -> list[StackFrame]:
        return [
            each._replace(source=each.source._replace(function=short[each.function]))
            for each in frames
        ]

    vcpus = [
        vcpu._replace(stacks=[each._replace(frames=shortened(each.frames)) for each in vcpu.stacks])
        for vcpu in dump.vcpus
    ]
    threads = dump.threads and [
        each._replace(frames=shortened(each.frames)) for each in dump.threads
    ]
    return dump._replace(vcpus=vcpus, threads=threads)


def _thread_lines(threads: Sequence[ThreadDump]) -> Iterator[str]:
    """Yield a line for each thread. Those with equal stacks come together, and the rarest first."""
    counts = Counter(each.status for each in threads)
    yield ""
    yield f"{len(threads):,} thread(s): " + ", ".join(
        f"{counts[each]:,} {each}" for each in get_args(Status)
    )
    groups: dict[tuple[object, ...], list[ThreadDump]] = {}
    for thread in threads:
        groups.setdefault((*thread.frames, thread.ending, thread.vcpu), []).append(thread)
    for group in sorted(groups.values(), key=len):
        yield ""
        for each in group:
            number = hex(each.address) if each.id is None else each.id
            place = "" if each.vcpu is None else f" on vCPU {each.vcpu}"
            waiting = f", waiting on {each.waiting_on}" if each.waiting_on else ""
            yield f"Thread {number} {each.name}".rstrip() + f": {each.state}{place}{waiting}"
        if group[0].vcpu is None:
            frames = group[0].frames
            yield from _frame_lines(frames, [" "] * len(frames)) if frames else [f"  {NOT_READ}"]
            if group[0].ending is Ending.TRUNCATED:
                yield f"  {TRUNCATED}"


def _frame_lines(frames: Sequence[StackFrame], marks: Sequence[str]) -> Iterator[str]:
    width = max(len(hex(frame.address)) for frame in frames)
    return _folded(
        [
            f"{mark} {frame.address:#0{width}x}  {_place(frame.source)}"
            + (" (inlined)" if frame.is_inlined else "")
            for mark, frame in zip(marks, frames, strict=True)
        ]
    )


def _vcpu_lines(index: int, vcpu: VcpuDump, *, could_move: bool) -> Iterator[str]:
    shown = commonest(vcpu.stacks)
    stack, frames = vcpu.stacks[shown], vcpu.stacks[shown].frames
    moves = motions(vcpu.stacks, shown) if could_move else []
    yield f"vCPU {index}: {stack.mode} mode" + (", halted" if stack.halted else "")
    marks = [_MARKS[each.motion] for each in moves] if moves else [" "] * len(frames)
    yield from _frame_lines(frames, marks)
    if stack.is_truncated:
        yield f"  {TRUNCATED}"
    if moves:
        yield from (f"  {line}" for line in _verdict(vcpu, frames, moves))


def _place(frame: Frame) -> str:
    if not frame.file:
        return frame.function
    return f"{frame.function} at {frame.file}" + (f":{frame.line}" if frame.line else "")


def _folded(lines: Sequence[str]) -> Iterator[str]:
    """Yield the lines, with each run of a repeating cycle given once and then counted."""
    at = 0
    while at < len(lines):
        for length in range(1, _LONGEST_CYCLE + 1):
            cycle, end = lines[at : at + length], at + length
            while lines[end : end + length] == cycle:
                end += length
            if end - at - length >= _FEWEST_FOLDED and (again := (end - at) // length - 1) > 1:
                yield from cycle
                what = "frame" if length == 1 else f"{length} frames"
                yield f"  ... the {what} above, {again:,} more times"
                at = end
                break
        else:
            yield lines[at]
            at += 1


def _verdict(
    vcpu: VcpuDump, frames: Sequence[StackFrame], moves: Sequence[FrameMotion]
) -> Iterator[str]:
    """Yield the lines that say where a vCPU stayed in all dumps, and where it was seen."""
    count = len(vcpu.stacks)
    stayed = (
        (frame, move.compared)
        for frame, move in zip(frames, moves, strict=True)
        if move.motion in (Motion.STILL, Motion.WITHIN)
    )
    if innermost := next(stayed, None):
        frame, compared = innermost
        registers = "changed" if vcpu.registers_changed else "never changed"
        dumps = f"all {count} dumps"
        if compared < count:
            dumps = f"{compared} of {count} dumps, and the others were truncated before it"
        yield f"In {frame.function} in {dumps}; its registers {registers}."
    elif any(move.motion is Motion.UNKNOWN for move in moves):
        yield "A truncated stack hides which frames stayed."
    else:
        yield f"No frame was in all {count} dumps."
    places = Counter(stack.frames[0].function for stack in vcpu.stacks)
    if len(places) > 1:
        shown = [f"{name} ({times})" for name, times in places.most_common(_MOST_PLACES)]
        if len(places) > _MOST_PLACES:
            shown.append("...")
        yield "Innermost: " + ", ".join(shown)
