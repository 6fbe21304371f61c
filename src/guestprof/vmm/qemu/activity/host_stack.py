"""Walking the stack of one of QEMU's own threads, by the unwind tables of its files."""

import os
import platform
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import closing, suppress
from copy import copy
from functools import lru_cache
from typing import NamedTuple

from guestprof.arch import cpu_named
from guestprof.arch.instruction_set import InstructionSet
from guestprof.binary.cfi import CfiTable
from guestprof.errors import UnavailableError
from guestprof.host.loaded_files import LoadedFile, Mapping, program_name
from guestprof.machine import CONSTANT, Expression, Read, Rule

WORD = 8
# A return address may have a signature above these bits.
_ADDRESS_MASK = (1 << 48) - 1
_MOST_FRAMES = 64
_MOST_REMEMBERED = 1 << 15
_TABLE = ".eh_frame"
_VDSO = "[vdso]"


class HostFrame(NamedTuple):
    """One frame of a thread on the host."""

    # The PC in the innermost frame, and a return address in the others.
    address: int
    # The values in this frame of the registers that a call preserves.
    preserved: tuple[int, ...]


def host_instruction_set() -> InstructionSet:
    """Return the host's instruction set, set up so that a rule restores all that a call keeps."""
    machine = platform.machine()
    found = cpu_named(machine).instruction_set(64) if machine in ("x86_64", "aarch64") else None
    if found is None:
        raise UnavailableError(
            f"--host needs an x86-64 or aarch64 host, and this one is {machine}.",
            "Leave --host out.",
        )
    isa = copy(found)
    isa.frame_bases = tuple({*isa.frame_bases, *isa.preserved})
    return isa


class LoadedTable:
    """The unwind table of one loaded file, by addresses in the process."""

    def __init__(self, isa: InstructionSet, file: LoadedFile) -> None:
        section = file.section(_TABLE)
        self._bias, self._table = file.bias, CfiTable(isa, _TABLE, lambda _: section)

    def rule_at(self, address: int) -> Rule | None:
        return self._table.rule_at(address - self._bias)

    def function_start(self, address: int) -> int | None:
        """Return where the function at an address starts, even if it has no symbol."""
        start = self._table.function_start(address - self._bias)
        return None if start is None else start + self._bias


class HostUnwinder:
    """Unwinds threads of the process `pid`, whose own program has the table `program`.

    A library's table is read when a stack first leads there. A walk ends at code that has none.
    """

    def __init__(
        self, isa: InstructionSet, pid: int, read: Read, mapped: list[Mapping], program: LoadedTable
    ) -> None:
        self._isa, self._pid, self._read, self._mapped = isa, pid, read, mapped
        self._tables: dict[str, LoadedTable | None] = {program_name(pid): program}
        self._rule_at = lru_cache(_MOST_REMEMBERED)(self._find_rule)

    def walk(self, pc: int, registers: Sequence[int], stack: bytes) -> list[HostFrame]:
        """Return the frames, innermost first. `stack` starts at the stack pointer."""
        isa = self._isa
        values = {**dict(enumerate(registers)), CONSTANT: 0}
        bottom = values[isa.sp]

        def value_of(expression: Expression | None) -> int | None:
            if expression is None or expression[0] not in values:
                return None
            value = values[expression[0]] + expression[1]
            for offset in expression[2:]:
                at = value - bottom
                if not 0 <= at <= len(stack) - WORD:
                    return None
                value = int.from_bytes(stack[at : at + WORD], "little") + offset
            return value

        frames: list[HostFrame] = []
        while len(frames) < _MOST_FRAMES:
            rule = self._rule_at(pc - 1 if frames else pc)
            frames.append(HostFrame(pc, tuple(values[each] for each in isa.preserved)))
            if rule is None:
                break
            caller, sp = value_of(rule.pc), value_of(rule.sp)
            if not caller or sp is None or sp < values[isa.sp]:
                break
            # In an epilogue, a table still names the slot of a register that has been popped. That
            # slot is below the copy, and the register has its value already.
            restored = [(number, value_of(place)) for number, place in rule.saved]
            values.update((number, value) for number, value in restored if value is not None)
            pc, values[isa.sp] = caller & _ADDRESS_MASK, sp
        return frames

    def _find_rule(self, address: int) -> Rule | None:
        index = bisect_right(self._mapped, address, key=lambda each: each.start) - 1
        mapping = self._mapped[index]
        if not mapping.start <= address < mapping.end or "x" not in mapping.access:
            return None
        if mapping.name not in self._tables:
            self._tables[mapping.name] = None
            with suppress(OSError, ValueError), closing(self._open(mapping)) as file:
                self._tables[mapping.name] = LoadedTable(self._isa, file)
        table = self._tables[mapping.name]
        return table.rule_at(address) if table else None

    def _open(self, mapping: Mapping) -> LoadedFile:
        """Open the library that a mapping is part of. Raises OSError or ValueError if it cannot."""
        if mapping.name == _VDSO:
            # Timer devices spend much of their time here, and it exists only in memory.
            with open(os.memfd_create("vdso"), "wb", buffering=0) as file:
                file.write(self._read(mapping.start, mapping.end - mapping.start))
                return LoadedFile(f"/proc/self/fd/{file.fileno()}", mapping.start)
        if not mapping.name.startswith("/"):
            raise ValueError("it is no file")
        start = min(each.start for each in self._mapped if each.name == mapping.name)
        return LoadedFile(f"/proc/{self._pid}/root{mapping.name}", start)
