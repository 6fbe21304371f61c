"""What must be known to get a CPU's registers out of QEMU."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

from guestprof.arch.descriptor import Cpu
from guestprof.machine import CpuState

# One vCPU's registers as the monitor or the stub reports them, by name.
Registers = Mapping[str, int]


class Field(NamedTuple):
    """One member of QEMU's structure for a vCPU, or bytes that are skipped."""

    # Its code for `struct`, which adds no padding of its own.
    code: str
    # The reported register that it equals, by which it is found. None if there is no such one.
    register: str | None = None

    @property
    def is_skipped(self) -> bool:
        return self.code.endswith("x")


# Fields that lie side by side. The distance between two groups differs from build to build.
FieldGroup = tuple[Field, ...]


class Structure(NamedTuple):
    """One form that the C structure CPUArchState has had, as far as we read it."""

    # The first release with this form. It decides only between forms that agree equally well.
    since: tuple[int, int]
    groups: tuple[FieldGroup, ...]


def fields(code: str, registers: Iterable[str]) -> FieldGroup:
    """Return a field of one type for each of the registers."""
    return tuple(Field(code, register) for register in registers)


def skip(size: int) -> Field:
    """Return a field for so many bytes of padding, or of members that are of no use to us."""
    return Field(f"{size}x")


def value_count(group: FieldGroup) -> int:
    """Return how many values reading a group gives."""
    return sum(not field.is_skipped for field in group)


class QemuCpu(ABC):
    """One kind of CPU as QEMU emulates it: how to make a `CpuState` of what QEMU has."""

    arch: Cpu
    # What `query-target` answers, and what follows `qemu-system-` in the program's name.
    target: str
    # Whether the target also emulates another kind of CPU. See `variant_with`.
    has_variants = False
    # Physical ranges that start out as RAM and may become a device's.
    device_windows: tuple[range, ...] = ()

    # What the stub calls the architecture.
    # Source (7.2, 10.0, 11.1): the functions *_gdb_arch_name in target/*/cpu.c and cpu64.c.
    stub_architecture: str
    # The stub's names for the registers that `state_from_stub` needs, and for those it can use.
    stub_registers: tuple[str, ...]
    optional_stub_registers: tuple[str, ...] = ()
    # Pairs of another name that a stub may give a register, and the one in those lists.
    stub_aliases: tuple[tuple[str, str], ...] = ()

    # The first release that stores the PC before every translated block without saying so in a
    # vCPU's flags, which later releases do. None if there is no such release.
    current_pc_since: tuple[int, int] | None = None
    # The forms that QEMU's structure may have. All give the same values. See `layout.py`.
    structures: tuple[Structure, ...]
    # Fields that are good to have, and that not every QEMU reports. See `find_unreported`.
    unreported: FieldGroup = ()
    # Whether a stub may omit the stack pointer of the code that a handler has interrupted.
    stub_hides_interrupted_stack = False

    @property
    def field_groups(self) -> tuple[FieldGroup, ...]:
        """The groups of one form, for when only the number and types of their values matter."""
        return self.structures[0].groups

    def variant_with(self, stub_registers: Collection[str]) -> "QemuCpu":
        """Return the descriptor for the kind of CPU whose stub or monitor has these registers."""
        return self

    def as_stored(self, registers: Registers) -> Registers:
        """Return the stub's registers, with those that QEMU stores otherwise in that other form."""
        return registers

    def find_unreported(self, data: bytes, registers: Registers) -> int | None:
        """Return where CPUArchState, which `data` begins with, has the fields of `unreported`.

        If they are found, their values follow those of the groups.
        """
        return None

    def uses_every_group(self, state: CpuState) -> bool:
        """Return whether the guest has come far enough that no group should be all zeros."""
        return True

    @abstractmethod
    def state_from_stub(self, registers: Registers, *, halted: bool) -> CpuState:
        """Return the state for the registers that the stub reported."""

    @abstractmethod
    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        """Return the state for QEMU's halted flag, followed by the values of `field_groups`."""

    @cached_property
    def _split(self) -> Callable[[tuple[int, ...]], tuple[Any, ...]]:
        """A function that turns those values into the flag, followed by a tuple for each group."""
        parts, start = [], 1
        for count in map(value_count, self.field_groups):
            parts.append(slice(start, start + count))
            start += count
        return itemgetter(0, *parts)


class MonitoredCpu(QemuCpu):
    """A CPU whose whole state the monitor shows. For any other, the stub is needed."""

    @abstractmethod
    def monitor_registers(self, text: str) -> Registers:
        """Return the registers in one vCPU's part of the output of `info registers`."""

    @abstractmethod
    def state_from_monitor(self, registers: Registers) -> CpuState:
        """Return the state for what `monitor_registers` gave."""
