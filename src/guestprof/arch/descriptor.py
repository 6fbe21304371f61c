"""What a port to a CPU must provide."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import NamedTuple

from guestprof.arch import paging
from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.paging import TableFormat, Use
from guestprof.machine import (
    CpuState,
    Paging,
    Read,
)

Fields = Mapping[str, int]


class Run(NamedTuple):
    """Fields that lie side by side in QEMU's structure for a vCPU."""

    # A `struct` format, with one code for each field and `x` for padding.
    layout: tuple[str, ...]
    # Each field's name in the monitor or else the stub, None where that shows something else.
    names: tuple[str | None, ...]


class Cpu(ABC):
    """One QEMU target: how to get a vCPU's state from each source, and how it maps memory."""

    name: str
    stub_architecture: str
    elf_machines: tuple[str, ...]
    has_variants = False
    # Physical ranges that start out as RAM and may become a device's.
    device_windows: tuple[range, ...] = ()
    # The first QEMU that stores the PC before every block, which `direct` relies on.
    current_pc_since: tuple[int, int]
    # In the order in which they lie in the structure.
    process_runs: tuple[Run, ...]
    stub_registers: tuple[str, ...]
    optional_stub_registers: tuple[str, ...] = ()
    # Another QEMU's name for a register, and ours.
    stub_aliases: tuple[tuple[str, str], ...] = ()

    @property
    def program(self) -> str:
        return f"qemu-system-{self.name}"

    def variant_with(self, registers: Collection[str]) -> "Cpu":
        """With `has_variants`, the descriptor for a CPU whose stub has these registers."""
        return self

    def derive_fields(self, registers: Fields) -> Fields:
        """Add those that QEMU's structure holds in another form than the stub shows."""
        return registers

    @abstractmethod
    def state_from_stub(self, registers: Fields, halted: bool) -> CpuState: ...

    @abstractmethod
    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        """`values` is QEMU's halted flag, then every field of `process_runs`."""

    @abstractmethod
    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        """The shape and the root of the tables for an address. None if it cannot be mapped."""

    def translate(
        self, read_physical: Read, space: Paging, address: int, size: int
    ) -> list[tuple[int, int]]:
        """The (physical address, size) pieces of a range, up to its first unmapped byte."""
        tables = self.page_tables(space, address)
        return (
            paging.translate(tables[0], read_physical, tables[1], address, size) if tables else []
        )

    def user_may_run(self, read_physical: Read, space: Paging, address: int) -> bool | None:
        """None if it is not mapped."""
        tables = self.page_tables(space, address)
        use = paging.use_at(tables[0], read_physical, tables[1], address) if tables else None
        return None if use is None else use >= Use.CODE

    def user_runs(self, read_physical: Read, space: Paging) -> list[tuple[int, int, Use]]:
        """Programs are looked for where the tables reach without wrapping to the upper half."""
        if not (tables := self.page_tables(space, 0)):
            return []
        radix, root = tables
        top = radix.levels[0]
        end = top.entries << top.shift
        is_one_piece = self.page_tables(space, end - 1) == tables
        return paging.user_runs(radix, read_physical, root, end if is_one_piece else end // 2)

    def could_be_firmware(self, state: CpuState) -> bool:
        """Whether the CPU is in a mode that firmware runs in and that kernels soon leave."""
        return state.paging is None

    def uses_every_run(self, state: CpuState) -> bool:
        """A run that is still all zeros cannot be found. Say whether it is time to look again."""
        return True

    @abstractmethod
    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        """None for a mode whose stacks are not walked."""


class MonitoredCpu(Cpu):
    """One whose whole state the monitor shows. For any other, the stub is needed."""

    @abstractmethod
    def monitor_fields(self, text: str) -> Fields:
        """One vCPU's part of `info registers`, by name."""

    @abstractmethod
    def state_from_monitor(self, fields: Fields) -> CpuState: ...
