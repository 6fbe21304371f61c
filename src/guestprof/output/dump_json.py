"""`dump --json`. Scripts rely on these keys: add to them, and never change one."""

import json
from collections.abc import Sequence

from guestprof.analysis.dump import Dump, Motion, StackFrame, VcpuDump, VcpuStack


def dump_json(dump: Dump) -> str:
    content = {
        "state": dump.state,
        "dumps": len(dump.run_states),
        "vcpus": [{"vcpu": index, **_vcpu(vcpu)} for index, vcpu in enumerate(dump.vcpus)],
        "warnings": dump.warnings,
    }
    return json.dumps(content, indent=2)


def _vcpu(vcpu: VcpuDump) -> dict[str, object]:
    *earlier, last = vcpu.stacks
    if vcpu.motions is None:
        return _stack(last)
    return {
        **_stack(last, vcpu.motions),
        "registers_changed": vcpu.registers_changed,
        "earlier": list(map(_stack, earlier)),
    }


def _stack(stack: VcpuStack, motions: Sequence[Motion] = ()) -> dict[str, object]:
    frames = list(map(_frame, stack.frames))
    for frame, motion in zip(frames, motions, strict=False):
        frame["motion"] = motion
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
