"""The guest in a file from QEMU's `dump-guest-memory`, which stands still at that moment."""

import os
import struct
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import NoteSegment

from guestprof.arch import cpu_named
from guestprof.arch.x86.cpu import CR0_PROTECTED, X86, address_space
from guestprof.errors import GuestprofError
from guestprof.guest.memory import GuestMemory, Region
from guestprof.guest.protocol import Guest, GuestInfo
from guestprof.machine import CpuState, Paging

# A version and a size; 16 general registers, rip and rflags; the flags and the base of each of cs,
# ds, es, fs, gs, ss, ldt, tr, gdt and idt; and cr0 to cr4.
# Source (7.2, 10.0, 11.1): QEMUCPUState and QEMUCPUSegment in target/i386/arch_dump.c.
_VCPU = struct.Struct("<8x18Q" + "8xI4xQ" * 10 + "5Q")
# The note has rax, rbx, rcx, rdx, rsi, rdi, rsp and rbp. Instructions number them otherwise.
_IN_ORDER_OF_INSTRUCTIONS = (0, 2, 3, 1, 6, 7, 4, 5, *range(8, 16))
_CS, _FS, _GS, _SS = 0, 3, 4, 5
# These are in a segment's flags, which are the second word of its descriptor.
_RING_AT, _IS_64_BIT, _IS_32_BIT = 13, 1 << 21, 1 << 22
_CPUS = {"EM_X86_64": "x86_64", "EM_386": "i386"}
_MAKE_ONE = "Make one with `dump-guest-memory FILE` in QEMU's monitor, with none of its flags."


class CoreFileGuest(Guest):
    """An x86 guest's RAM and registers. Files of other CPUs do not say where page tables lie."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as resources:
            try:
                self._file = resources.enter_context(path.open("rb"))
                self._read_headers(path, ELFFile(self._file))
            except OSError as error:
                raise GuestprofError(f"Cannot read {path}: {error.strerror}.", _MAKE_ONE) from error
            except (ELFError, struct.error, OverflowError, ValueError) as error:
                cause = (
                    f"{path} is not a dump of a guest's memory in the ELF format, or is damaged."
                )
                raise GuestprofError(cause, _MAKE_ONE) from error
            self._resources = resources.pop_all()

    def _read_headers(self, path: Path, elf: ELFFile) -> None:
        if elf["e_type"] != "ET_CORE":
            raise ValueError(elf["e_type"])
        if elf["e_machine"] not in _CPUS:
            cause = f"{path} is not of an x86 guest, and so does not say where page tables lie."
            raise GuestprofError(cause, "Dump the guest while QEMU has it, paused or not.")
        self.cpu = cpu_named(_CPUS[elf["e_machine"]])
        size, regions = os.fstat(self._file.fileno()).st_size, []
        self._vcpus: list[tuple[CpuState, Mapping[str, int]]] = []
        for segment in elf.iter_segments():
            start, length, offset = segment["p_paddr"], segment["p_filesz"], segment["p_offset"]
            if length and offset + length > size:
                raise GuestprofError(f"{path} is cut short.", "Wait until QEMU has finished it.")
            if isinstance(segment, NoteSegment):
                notes = (each for each in segment.iter_notes() if each["n_name"] == "QEMU")
                self._vcpus += (self._vcpu(each["n_descdata"]) for each in notes)
            elif length:
                regions.append(Region(start, start + length, offset - start))
        if not self._vcpus:
            raise ValueError("no vCPU")
        self.info = GuestInfo(self.cpu.name, len(self._vcpus), "", vmm_name="QEMU")
        self._memory = GuestMemory(self.cpu, sorted(regions), self._read_file, is_slow=False)

    def _vcpu(self, note: bytes) -> tuple[CpuState, Mapping[str, int]]:
        assert isinstance(self.cpu, X86)
        values = _VCPU.unpack_from(note)
        flags, bases, (cr0, _, _, cr3, cr4) = values[18:38:2], values[19:38:2], values[38:]
        # QEMU gives the file the 64-bit machine if the first vCPU is in long mode.
        is_long_mode = self.cpu.name == "x86_64"
        is_64_bit = is_long_mode and flags[_CS] & _IS_64_BIT
        state = self.cpu.state(
            tuple(values[each] for each in _IN_ORDER_OF_INSTRUCTIONS),
            ip=values[16],
            cs_base=bases[_CS],
            bits=64 if is_64_bit else 32 if flags[_CS] & _IS_32_BIT else 16,
            ring=flags[_SS] >> _RING_AT & 3 if cr0 & CR0_PROTECTED else 0,
            space=address_space(cr0, cr3, cr4, is_long_mode=is_long_mode),
            halted=False,
        )
        return state, {"fs_base": bases[_FS], "gs_base": bases[_GS]}

    def _read_file(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset)

    @property
    def memory(self) -> GuestMemory:
        return self._memory

    def states(self) -> list[CpuState]:
        return [state for state, _ in self._vcpus]

    def states_with_special_registers(self) -> list[tuple[CpuState, Mapping[str, int]]]:
        return self._vcpus

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        return self._memory.read(space, address, size)

    def stopped(self) -> AbstractContextManager[str]:
        return nullcontext("saved")

    def is_running(self) -> bool:
        return False

    def close(self) -> None:
        self._resources.close()
