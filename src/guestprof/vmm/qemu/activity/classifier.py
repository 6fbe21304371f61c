"""From the host registers and stack of a vCPU's thread to a label for what it is doing."""

import logging
from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache
from typing import NamedTuple

from guestprof.errors import UnavailableError
from guestprof.host.loaded_files import Mapping, mappings, open_program
from guestprof.machine import Read
from guestprof.notices import Level, Notice
from guestprof.vmm.qemu.activity import labels
from guestprof.vmm.qemu.activity.functions import function_names
from guestprof.vmm.qemu.activity.host_stack import (
    WORD,
    HostFrame,
    HostUnwinder,
    LoadedTable,
    host_instruction_set,
)
from guestprof.vmm.qemu.activity.regions import DeviceFinder

_log = logging.getLogger(__name__)

# How much of a thread's stack to copy. With less, the labels are vaguer.
STACK_BYTES = 8192

# Translated code is in anonymous memory, or with `split-wx` in a memfd of this name. Its parts are
# a guard page apart. Source (7.2, 10.0, 11.1): tcg/region.c.
_SPLIT_CODE = "/memfd:tcg-jit"
_LARGEST_GUARD = 1 << 16
# x86-64's `call *OFFSET(%rip)`, with which translated code calls a function that is far away.
# Source (7.2, 10.0, 11.1): tcg_out_branch in tcg/i386/tcg-target.c.inc (11.1: tcg/x86_64/).
_CALL_THROUGH_POOL = b"\xff\x15"
# x86-64's `syscall` and aarch64's `svc 0`. An interrupted call leaves the PC just after one, or on
# it if the call is to be restarted.
_SYSTEM_CALLS = (b"\x0f\x05", b"\x01\x00\x00\xd4")
_MOST_REMEMBERED = 1 << 15

_NO_SYMBOLS = Notice(
    "host-without-symbols",
    "This QEMU has no symbols, so all of its own work is shown as [host: emulator].",
    "For more detail, use a QEMU that is not stripped, or one that is built with modules.",
    Level.NOTE,
)


class _Role(NamedTuple):
    """A function of QEMU's, and the activity that it stands for."""

    activity: str
    function: str


class ActivityClassifier:
    """Labels moments of the vCPU threads of the QEMU `pid`, whose memory `read` reads.

    It needs no monitor, and no thread has to be held while it works. Making one raises
    UnavailableError if this QEMU or this host cannot be served.
    """

    def __init__(self, pid: int, read: Read) -> None:
        self._read = read
        self._isa = isa = host_instruction_set()
        mapped = mappings(pid)
        # While the PC is in one of these, `classify` needs no stack.
        self.translated_code = _translated_code(mapped)
        with closing(open_program(pid)) as program:
            self._table = LoadedTable(isa, program)
            self._names = function_names(isa, program, self._table, read)
            self._devices = DeviceFinder(program, read)
        self._unwinder = HostUnwinder(isa, pid, read, mapped, self._table)
        self._roles_at = lru_cache(_MOST_REMEMBERED)(self._find_roles)
        self._role_of = lru_cache(_MOST_REMEMBERED)(self._find_role)
        self.notices: list[Notice] = []
        if "cpu_exec" not in self._names.values():
            self._names, self.notices = {}, [_NO_SYMBOLS]
        _log.debug("%d functions of QEMU's own have names.", len(self._names))

    def is_translated(self, pc: int) -> bool:
        """Return whether a PC of the host is in the guest's translated code."""
        return any(pc in each for each in self.translated_code)

    def classify(self, pc: int, registers: Sequence[int], stack: bytes) -> str:
        """Return what the thread was doing, which is "" if it was running the guest's own code.

        `registers` go by their DWARF numbers, and `stack` starts at the stack pointer.
        """
        if self.is_translated(pc):
            return labels.GUEST_CODE
        frames = self._unwinder.walk(pc, registers, stack)
        # Of the functions that stand for one activity, the outermost is kept.
        found = dict(self._roles(frames))
        if found.keys() & labels.WAITS and not self._is_in_system_call(pc):
            found = {label: name for label, name in found.items() if label not in labels.WAITS}
        activity = next((each for each in labels.PRECEDENCE if each in found), labels.EMULATOR)
        if activity in (labels.DEVICE, labels.MEMORY_ACCESS):
            # Much of an access to a device is spent on the way there, as in taking QEMU's lock.
            device = self._devices.device_in(frames)
            if device is not None:
                return f"{labels.DEVICE} {device}".rstrip()
        if activity == labels.HELPER:
            return f"{activity} {found[activity].removeprefix(labels.HELPER_PREFIX)}"
        return activity

    def _roles(self, frames: list[HostFrame]) -> list[_Role]:
        """Return the roles of the functions on a stack, innermost first."""
        roles = list(self._roles_at(frames[0].address, False))
        for address, _ in frames[1:]:
            if not self.is_translated(address):
                roles += self._roles_at(address, True)
            else:
                # Translated code is replaced now and then, so nothing is remembered about it.
                roles += filter(None, map(self._role_of, self._called_before(address)))
        return roles

    def _find_roles(self, address: int, is_return: bool) -> tuple[_Role, ...]:
        """Return the roles of the function at an address, and of the one that it has called.

        The latter has no frame of its own if it has ended in a tail call.
        """
        called = self._called_before(address) if is_return else []
        functions = [*called, self._table.function_start(address - is_return)]
        return tuple(filter(None, map(self._role_of, functions)))

    def _find_role(self, start: int | None) -> _Role | None:
        name = self._names.get(start or 0)
        activity = name and labels.activity_of(name)
        return _Role(activity, name) if name and activity else None

    def _called_before(self, return_address: int) -> list[int | None]:
        """Return the targets of the calls that may end at an address. None is an unknown one."""
        size = self._isa.longest_call
        code = self._read(max(return_address - size, 0), size)
        if len(code) < size:
            return []
        if code[-6:-4] == _CALL_THROUGH_POOL:
            slot = return_address + int.from_bytes(code[-4:], "little", signed=True)
            return [int.from_bytes(self._read(max(slot, 0), WORD), "little")]
        return self._isa.calls_ending_at(code, return_address)

    def _is_in_system_call(self, pc: int) -> bool:
        before, after = self._read(pc - 4, 4), self._read(pc, 4)
        return before.endswith(_SYSTEM_CALLS) or after.startswith(_SYSTEM_CALLS)


def _translated_code(mapped: list[Mapping]) -> list[range]:
    """Return the ranges that hold translated code. Raises UnavailableError if there are none."""
    found: list[range] = []
    for each in mapped:
        is_anonymous = not each.name or each.name.startswith("[anon")
        if "x" in each.access and (is_anonymous or each.name.startswith(_SPLIT_CODE)):
            is_next_part = found and each.start - found[-1].stop <= _LARGEST_GUARD
            found.append(range(found.pop().start if is_next_part else each.start, each.end))
    if not found:
        raise UnavailableError(
            "This QEMU has no translated code, by which --host knows the guest's own work.",
            "Use a QEMU that is built without --enable-tcg-interpreter, or leave --host out.",
        )
    return found
