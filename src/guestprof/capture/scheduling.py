"""Asking a Linux host to run the sampler on time. None of it needs privileges."""

import ctypes
import os
import platform
import struct
import sys

_PR_SET_TIMERSLACK = 29
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274, "riscv64": 274}
_SLICE_NS = 300_000


def be_prompt() -> None:
    if sys.platform != "linux":
        return
    libc, word = ctypes.CDLL(None), ctypes.c_ulong
    # By default a sleep may last 50 µs longer, and so end together with one of the guest's.
    libc.prctl(_PR_SET_TIMERSLACK, word(1), word(0), word(0), word(0))
    # From Linux 6.12, a task that asks for short slices goes first when it wakes.
    number = _SCHED_SETATTR.get(platform.machine())
    if number and os.sched_getscheduler(0) == os.SCHED_OTHER:
        request = struct.pack("=IIQiIQQQ", 48, os.SCHED_OTHER, 0, os.nice(0), 0, _SLICE_NS, 0, 0)
        libc.syscall(word(number), word(0), request, word(0))
