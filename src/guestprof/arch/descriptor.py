"""What a port to a CPU must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

from guestprof.machine import CpuState, Instruction, Paging, Privilege, Read, Rule

Fields = Mapping[str, int]

# A section's name to its address and content.
Sections = Callable[[str], tuple[int, bytes] | None]


class UnwindTable(Protocol):
    def rule_at(self, address: int) -> Rule | None: ...


class InstructionSet(ABC):
    """One kind of code, as the unwinder sees it."""

    word_size: int
    sp: int
    fp: int
    # Registers, besides sp, that a call preserves and that are followed from frame to frame.
    preserved: tuple[int, ...]
    # Those of them that a frame's address is ever worked out from.
    frame_bases: tuple[int, ...]
    longest_call: int
    # The step out of a function from its first instruction, and from its return instruction.
    entry_rule: Rule
    # The step out of a handler from its return-from-trap instruction.
    trap_rule: Rule
    # The step along a chain of frame records.
    frame_record_rule: Rule
    # How many bytes may lie between a handler's first stack pointer and the CPU's own frame.
    trap_frame_offsets: tuple[int, ...]

    @abstractmethod
    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        """Instructions in a row, up to the first that is invalid or incomplete."""

    @abstractmethod
    def calls_ending_at(self, code: bytes, address: int) -> list[int | None]:
        """The targets of each call that `code`, which ends at `address`, could end with."""

    @abstractmethod
    def may_return_from_trap(self, code: bytes) -> bool:
        """A quick test that errs towards yes."""

    @abstractmethod
    def interrupted_privilege(self, status: int) -> Privilege | None:
        """What a trap frame's status word says, or None if it is no such word."""

    def own_tables(self, sections: Sections) -> list[UnwindTable]:
        """Unwind tables in formats that only this CPU has. They come before DWARF's."""
        return []


class Run(NamedTuple):
    """Fields that lie side by side in QEMU's structure for a vCPU."""

    # A `struct` format, with one code for each field and `x` for padding.
    layout: tuple[str, ...]
    # The monitor's name for each field, None where it prints none.
    names: tuple[str | None, ...]


class Cpu(ABC):
    """One QEMU target: how to get a vCPU's state from each source, and how it maps memory."""

    name: str
    stub_architecture: str
    elf_machines: tuple[str, ...]
    # Physical ranges that start out as RAM and may become a device's.
    device_windows: tuple[range, ...] = ()
    # The first QEMU that stores the PC before every block, which `direct` relies on.
    current_pc_since: tuple[int, int]
    # In the order in which they lie in the structure.
    process_runs: tuple[Run, ...]
    stub_registers: tuple[str, ...]

    @abstractmethod
    def monitor_fields(self, text: str) -> Fields:
        """One vCPU's part of `info registers`, by name."""

    @abstractmethod
    def state_from_monitor(self, fields: Fields) -> CpuState: ...

    @abstractmethod
    def state_from_stub(self, registers: Fields, halted: bool) -> CpuState: ...

    @abstractmethod
    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        """`values` is QEMU's halted flag, then every field of `process_runs`."""

    @abstractmethod
    def translate(
        self, read_physical: Read, space: Paging, address: int, size: int
    ) -> list[tuple[int, int]]:
        """The (physical address, size) pieces of a range, up to its first unmapped byte."""

    @abstractmethod
    def could_be_firmware(self, state: CpuState) -> bool:
        """Whether the CPU is in a mode that firmware runs in and that kernels soon leave."""

    @abstractmethod
    def instruction_set(self, bits: int) -> InstructionSet | None:
        """None for a mode whose stacks are not walked."""
