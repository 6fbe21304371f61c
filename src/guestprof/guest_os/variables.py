"""Finds a guest's variables by name, and reads them."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from guestprof.binary.variable_types import NeedsExpressionError, Shape, Steps
from guestprof.binary.variables import DataSymbol, Variables
from guestprof.errors import GuestprofError
from guestprof.guest.protocol import GuestView
from guestprof.guest_os.loaded_image import PATIENCE_S, LoadedImage
from guestprof.locate.given import GivenFile, check_machines
from guestprof.nearest import unknown
from guestprof.symbolize.demangle import demangle, is_mangled

# What gcc and clang make of a static variable inside a function: `hits.0` and `function.hits`.
_INNER_STATIC = re.compile(r"(\w+)\.\d+|\w+\.([A-Za-z_]\w*)(?:\.\d+)?")
# One step from a variable to a part of it: `.member` or `[index]`.
_STEP = re.compile(r"\.([^.\[]*)|\[([0-9]{1,20})\]")
_STEPS = re.compile(f"(?:{_STEP.pattern})*")
_READS = 3


def source_name(symbol: DataSymbol) -> str:
    """Return a symbol's name as the source spells it."""
    return demangle(symbol.name) if is_mangled(symbol.name) else symbol.name


def _cuts(name: str) -> list[int]:
    """Return each place at which the name of a variable could end, and a member or index begin."""
    return [at for at, letter in enumerate(name) if letter in ".["] + [len(name)]


class Variable(NamedTuple):
    """A variable, with the file that defines it."""

    # As the source spells it.
    name: str
    symbol: DataSymbol
    program: LoadedImage
    table: Variables

    @property
    def size(self) -> int:
        return self.symbol.size

    @property
    def full_name(self) -> str:
        """NAME@FILE, which tells apart static variables that have the same name."""
        return f"{self.name}@{self.symbol.file or self.program.image.path.name}"


class GuestVariables:
    """The variables of some files in a running guest.

    Nothing is read from the guest until a value or an address is asked for.
    A file that no vCPU can see is waited for, for `patience` seconds. Then comes an AbsentError, as
    for memory that is not mapped; both may pass. GuestGoneError says that QEMU has exited.
    """

    def __init__(self, machine: GuestView, files: Sequence[GivenFile]) -> None:
        if not files:
            raise GuestprofError(
                "Variables are found by the guest's ELF file, and there is none.",
                "Give it with --elf.",
            )
        check_machines(files, machine.cpu)
        self.machine, self.files, self.patience = machine, files, PATIENCE_S
        self.programs = [(LoadedImage(machine, each), Variables(each.image)) for each in files]

    def of_each_file(self) -> list["GuestVariables"]:
        """Return the variables of each file by itself. What is known of its place is shared."""
        if len(self.files) == 1:
            return [self]
        parts = [GuestVariables(self.machine, [each]) for each in self.files]
        for part, program in zip(parts, self.programs, strict=True):
            part.programs = [program]
        return parts

    @cached_property
    def all(self) -> list[Variable]:
        return [
            Variable(source_name(each), each, program, table)
            for program, table in self.programs
            for each in table
        ]

    @cached_property
    def _by_name(self) -> dict[str, list[Variable]]:
        found: dict[str, list[Variable]] = {}
        for variable in self.all:
            for name in {variable.name, variable.symbol.name}:
                found.setdefault(name, []).append(variable)
        return found

    def has_symbol(self, name: str) -> bool:
        """Return whether a file has a symbol that is spelt so. This is quick, even for a kernel."""
        return any(table.has_name(name) for _, table in self.programs)

    def named(self, name: str) -> list[Variable]:
        """Return the variables called `name`, which may end in @ and a source file or a program.

        If there are none, return the static variables of that name inside functions.
        """
        plain, at, file = name.rpartition("@")
        if name not in self._by_name and at:
            return [
                each
                for each in self.named(plain)
                if file in (each.symbol.file, each.program.image.path.name)
            ]
        return self._by_name.get(name) or [
            variable
            for other, variables in self._by_name.items()
            if name in other
            and (inner := _INNER_STATIC.fullmatch(other))
            and name in inner.groups()
            for variable in variables
        ]

    def find(self, name: str) -> Variable:
        """Return the one variable called `name`. Raises if there is not one that can be read."""
        found = list(
            {(each.program, each.symbol.address): each for each in self.named(name)}.values()
        )
        if not found:
            files = " or ".join(each.image.path.name for each in self.files)
            raise unknown(
                f"There is no variable {name} in {files}.",
                name,
                (each.name for each in self.all),
                "The compiler drops a static variable that is never read, unless it is volatile.",
            )
        if len(found) > 1:
            raise GuestprofError(
                f"{len(found)} variables are called {name}.",
                f"Choose one: {', '.join(each.full_name for each in found[:6])}.",
            )
        if found[0].symbol.is_thread_local:
            raise GuestprofError(
                f"{name} is thread-local, so it has no one address.", "Count in a global variable."
            )
        if found[0].symbol.section.startswith(".init.") and self.named("linux_banner"):
            raise GuestprofError(
                f"Linux frees {name} after booting, and its memory then holds something else.",
                "Declare it without __initdata.",
            )
        return found[0]

    def address_of(self, variable: Variable) -> int:
        """Return a variable's address in the guest."""
        return variable.symbol.address + variable.program.find(self.patience)

    def read(self, variable: Variable, offset: int = 0, size: int | None = None) -> bytes:
        """Return a variable's bytes. The guest runs on, so they may be of different moments."""
        size = variable.size - offset if size is None else size
        address = variable.symbol.address + offset
        return variable.program.read(address, size, variable.name, patience=self.patience)

    def read_at(self, beside: Variable, address: int, size: int) -> bytes:
        """Return the bytes at a run address, in the address space of the variable `beside`."""
        what = f"The memory that {beside.name} leads to"
        return beside.program.read(address, size, what, moves=False, patience=self.patience)

    def starts_with_variable(self, name: str) -> bool:
        """Return whether a text is a variable's name, with or without members and indexes."""
        return any(self.named(name[:cut]) for cut in _cuts(name))

    def integers(self, name: str) -> "Integers":
        """Return the integers of a variable, or of a part of one, as in `cpus[2].stats.hits`."""
        # A variable's own name may hold dots, so the longest start that names one is taken.
        cuts = _cuts(name)
        for cut in reversed(cuts):
            if not self.named(name[:cut]):
                continue
            if not _STEPS.fullmatch(name, cut):
                raise NeedsExpressionError(
                    f"{name[cut:]} names no part of {name[:cut]}.",
                    "Write members and indexes as in C, with decimal numbers: cpus[2].faults.",
                )
            steps = [int(index) if index else member for member, index in _STEP.findall(name, cut)]
            return Integers(self, self.find(name[:cut]), steps)
        return Integers(self, self.find(name if "@" in name else name[: cuts[0]]), ())


class Integers:
    """A variable read as integers: a single one, an array, or Linux's copy for each CPU."""

    def __init__(self, guest: GuestVariables, variable: Variable, steps: Steps) -> None:
        self._guest, self.variable, self.program = guest, variable, variable.program
        self.shape: Shape = variable.table.shape(variable.symbol, steps)
        self.is_per_cpu = variable.symbol.per_cpu_section is not None
        self.is_array = self.is_per_cpu or bool(self.shape.arrays)
        self.count = self.shape.length * (guest.machine.info.vcpus if self.is_per_cpu else 1)
        if self.is_per_cpu:
            in_program = f"@{variable.program.image.path.name}"
            self._offsets = guest.find(f"__per_cpu_offset{in_program}")
            self._cpus = (
                guest.find(f"nr_cpu_ids{in_program}") if guest.named("nr_cpu_ids") else None
            )

    @property
    def dimensions(self) -> int:
        """How many indexes it would take to name one of the integers. A CPU counts as one."""
        return len(self.shape.arrays) + self.is_per_cpu

    def read(self, index: int | None = None) -> list[int]:
        """Return one element, or all of them.

        A read that meets a write may be torn, so each value is the median of three reads.
        """
        with self._guest.machine.reading():
            takes = [self._read_once(index) for _ in range(_READS)]
        return [sorted(values)[_READS // 2] for values in zip(*takes, strict=True)]

    def _read_once(self, index: int | None) -> list[int]:
        each = self.shape.length
        if not self.is_per_cpu:
            return self._elements(None, range(each) if index is None else range(index, index + 1))
        if index is not None:
            return self._elements(index // each, range(index % each, index % each + 1))
        return [n for cpu in range(self.count // each) for n in self._elements(cpu, range(each))]

    def _elements(self, cpu: int | None, indexes: range) -> list[int]:
        """Read elements of one CPU's copy, or for None of the variable itself."""
        shape, guest = self.shape, self._guest
        offsets = [shape.offset_of(index) for index in indexes]
        first, size = offsets[0], offsets[-1] + shape.width - offsets[0]
        if cpu is None:
            data = guest.read(self.variable, first, size)
        elif (start := self._copy_for(cpu)) is not None:
            data = guest.read_at(self.variable, start + first, size)
        else:
            return [0] * len(offsets)
        places = (offset - first for offset in offsets)
        return [
            int.from_bytes(data[at : at + shape.width], "little", signed=shape.is_signed)
            for at in places
        ]

    def _copy_for(self, cpu: int) -> int | None:
        """Return the address of a CPU's copy of a per-CPU variable.

        The result is None for a vCPU that Linux was told to leave alone, which counts nothing.
        """
        guest, symbol = self._guest, self.variable.symbol
        if self._cpus and cpu >= int.from_bytes(guest.read(self._cpus), "little"):
            return None
        word = self.variable.program.image.bits // 8
        offset = int.from_bytes(guest.read(self._offsets, cpu * word, word), "little")
        # A section that was linked at zero holds offsets, which no bias moves.
        start = guest.address_of(self.variable) if symbol.per_cpu_section else symbol.address
        return (start + offset) % (1 << 8 * word)
