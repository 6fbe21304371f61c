"""A file's data symbols, by name."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from guestprof.binary import elf_entries
from guestprof.binary.elf import ALLOCATED, Elf
from guestprof.binary.elf_entries import NO_TYPE, OBJECT, THREAD_LOCAL
from guestprof.binary.image import Image
from guestprof.binary.opening import reporting_damage
from guestprof.binary.types.model import Type
from guestprof.binary.types.reader import Types
from guestprof.binary.variable_types import Shape, Steps, plain_shape, shape_of
from guestprof.errors import GuestprofError

# Linux's section of per-CPU variables. It is a template, of which each CPU gets a copy.
_PER_CPU_SECTION = ".data..percpu"


class DataSymbol(NamedTuple):
    """A variable, as the symbol table gives it."""

    name: str
    # Its link address.
    address: int
    # Zero where the file does not say.
    size: int
    # The source file of a static variable, where the table says.
    file: str | None = None
    is_thread_local: bool = False
    # For one of Linux's per-CPU variables, where their section was linked.
    per_cpu_section: int | None = None
    # The name of the section that it lies in.
    section: str = ""


class Variables:
    """The variables of an ELF file. Iterating over it gives their symbols."""

    def __init__(self, image: Image) -> None:
        source = image.debug
        if not isinstance(source, Elf):
            raise GuestprofError(
                f"{image.path} does not say how large its variables are.",
                "Give an ELF file with --elf.",
            )
        self._image, self._source = image, source
        with reporting_damage(source.path):
            self._sections = list(ELFFile(source.file).iter_sections())
            _, table = source.section(".symtab") or (0, b"")
            _, names = source.section(".strtab") or (0, b"")
        self._names = names + b"\0"
        self._columns = elf_entries.columns(table, source.bits)

    def __iter__(self) -> Iterator[DataSymbol]:
        """Yield each variable that is loaded, and each bare label in a section of data."""
        name, address, size, kind, section, *_, file = self._columns
        loaded = [n for n, each in enumerate(self._sections) if each["sh_flags"] & ALLOCATED]
        data = [n for n in loaded if not self._is_code(n)]
        is_data = np.isin(kind, (OBJECT, THREAD_LOCAL)) & np.isin(section, loaded)
        is_data |= (kind == NO_TYPE) & np.isin(section, data)
        per_cpu = {
            n: self._sections[n]["sh_addr"]
            for n in loaded
            if self._sections[n].name == _PER_CPU_SECTION
        }
        columns = (each[is_data].tolist() for each in (name, address, size, kind, section, file))
        rows = list(zip(*columns, strict=True))
        # A linker script's second name for a variable, as Linux's `jiffies` is, has no size.
        sizes = {start: length for _, start, length, *_ in rows if length}
        for name_at, start, length, its_kind, number, file_at in rows:
            text = self._name(name_at)
            # `$d` and `.L1` are the assembler's notes to itself.
            if text and not text.startswith(("$", ".L")):
                yield DataSymbol(
                    name=text,
                    address=start,
                    size=length or (sizes.get(start, 0) if its_kind == OBJECT else 0),
                    file=self._name(file_at) or None,
                    is_thread_local=its_kind == THREAD_LOCAL,
                    per_cpu_section=per_cpu.get(number),
                    section=self._sections[number].name,
                )

    def has_name(self, name: str) -> bool:
        """Return whether any symbol has this name, as the symbol table spells it."""
        wanted, at = name.encode() + b"\0", -1
        # A linker may store a name as the end of a longer one.
        while (at := self._names.find(wanted, at + 1)) >= 0:
            if at in self._columns[0]:
                return True
        return False

    def _is_code(self, section: int) -> bool:
        header = self._sections[section]
        return header["sh_size"] > 0 and any(
            each.start == header["sh_addr"] for each in self._source.code_ranges
        )

    def _name(self, offset: int) -> str:
        return self._names[offset : self._names.find(0, offset)].decode(errors="replace")

    @property
    def types(self) -> Types:
        return self._image.types

    def type_of(self, symbol: DataSymbol) -> Type | None:
        """Return a variable's type, or None if the file does not describe it."""
        return self.types.of_variable(symbol.address, symbol.size)

    def shape(self, symbol: DataSymbol, members: Steps = ()) -> Shape:
        """Return where the integers lie in a variable, or in the member that `members` leads to.

        Raise GuestprofError if it holds anything else.
        """
        if kind := self.type_of(symbol):
            return shape_of(kind, symbol.name, members)
        return plain_shape(symbol.name, symbol.size, members)
