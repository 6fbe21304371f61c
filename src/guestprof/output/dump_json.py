"""`dump --json`. Scripts rely on these keys: add to them, and never change one."""

import json
from collections.abc import Sequence

from guestprof.analysis.dump import Dump, VcpuDump
from guestprof.analysis.dump_motion import FrameMotion, motions
from guestprof.analysis.dumped_stack import StackFrame, VcpuStack
from guestprof.analysis.dumped_threads import ThreadDump


def dump_json(dump: Dump) -> str:
    content = {
        "state": dump.state,
        "dumps": len(dump.run_states),
        "vcpus": [{"vcpu": index, **_vcpu(vcpu)} for index, vcpu in enumerate(dump.vcpus)],
        "warnings": dump.warnings,
    }
    if dump.threads is not None:
        content["threads"] = list(map(_thread, dump.threads))
    return json.dumps(content, indent=2)


def _thread(thread: ThreadDump) -> dict[str, object]:
    return {
        **thread._asdict(),
        "frames": list(map(_frame, thread.frames)),
        "ending": thread.ending.name.lower(),
        "address": hex(thread.address),
    }


def _vcpu(vcpu: VcpuDump) -> dict[str, object]:
    *earlier, last = vcpu.stacks
    if not earlier:
        return _stack(last)
    return {
        **_stack(last, motions(vcpu.stacks)),
        "registers_changed": vcpu.registers_changed,
        "earlier": list(map(_stack, earlier)),
    }


def _stack(stack: VcpuStack, moves: Sequence[FrameMotion] = ()) -> dict[str, object]:
    frames = list(map(_frame, stack.frames))
    for frame, move in zip(frames, moves, strict=False):
        frame["motion"], frame["compared"] = move
    return {
        "mode": stack.mode,
        "halted": stack.halted,
        "pc": hex(stack.pc),
        "sp": hex(stack.sp),
        "ending": stack.ending.name.lower(),
        "frames": frames,
    }


def _frame(frame: StackFrame) -> dict[str, object]:
    return {
        "address": hex(frame.address),
        "function": frame.function,
        "file": frame.file,
        "line": frame.line,
        "inlined": frame.is_inlined,
        "binary": frame.binary,
    }
