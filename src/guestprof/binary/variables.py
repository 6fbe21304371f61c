"""A file's data symbols, by name."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from guestprof.binary.elf import Elf
from guestprof.binary.image import Image
from guestprof.binary.opening import reporting_damage
from guestprof.binary.symbols import _ENTRY, _FIELDS
from guestprof.binary.variable_types import Shape, VariableTypes, plain_shape
from guestprof.errors import GuestprofError

_NO_TYPE, _OBJECT, _FILE, _THREAD_LOCAL = 0, 1, 4, 6
_LOCAL = 0
_ALLOCATED = 2
# Linux's. It is a template, of which each CPU gets a copy.
_PER_CPU_SECTION = ".data..percpu"


class DataSymbol(NamedTuple):
    name: str
    # As linked.
    address: int
    # Zero where the file does not say.
    size: int
    # The source file of a static variable, where the table says.
    file: str | None = None
    is_thread_local: bool = False
    # For one of Linux's per-CPU variables, where their section was linked.
    per_cpu_section: int | None = None
    section: str = ""


class Variables:
    def __init__(self, image: Image) -> None:
        source = image.debug
        if not isinstance(source, Elf):
            raise GuestprofError(
                f"{image.path} does not say how large its variables are.",
                "Give an ELF file with --elf.",
            )
        self._source = source
        with reporting_damage(source.path):
            self._sections = list(ELFFile(source.file).iter_sections())
            table, names = (source.section(name) or (0, b"") for name in (".symtab", ".strtab"))
        self._names = names[1] + b"\0"
        form = _ENTRY[source.bits]
        entries = np.frombuffer(table[1], form, len(table[1]) // form.itemsize)
        self._columns = [entries[field] for field in _FIELDS[source.bits]]

    def __iter__(self) -> Iterator[DataSymbol]:
        name, address, size, info, section = self._columns
        kind = info & 15
        loaded = [n for n, each in enumerate(self._sections) if each["sh_flags"] & _ALLOCATED]
        data = [n for n in loaded if not self._is_code(n)]
        is_data = np.isin(kind, (_OBJECT, _THREAD_LOCAL)) & np.isin(section, loaded)
        is_data |= (kind == _NO_TYPE) & np.isin(section, data)
        last_file = np.maximum.accumulate(np.where(kind == _FILE, np.arange(len(kind)), 0))
        file = np.where(info >> 4 == _LOCAL, name[last_file], 0)
        per_cpu = {
            n: self._sections[n]["sh_addr"]
            for n in loaded
            if self._sections[n].name == _PER_CPU_SECTION
        }
        columns = (each[is_data].tolist() for each in (name, address, size, kind, section, file))
        rows = list(zip(*columns, strict=True))
        # A linker script's second name for a variable, as Linux's `jiffies` is, has no size.
        sizes = {row[1]: row[2] for row in rows if row[2]}
        for name_at, start, length, its_kind, number, file_at in rows:
            text = self._name(name_at)
            # `$d` and `.L1` are the assembler's notes to itself.
            if text and not text.startswith(("$", ".L")):
                yield DataSymbol(
                    text,
                    start,
                    length or (sizes.get(start, 0) if its_kind == _OBJECT else 0),
                    self._name(file_at) or None,
                    its_kind == _THREAD_LOCAL,
                    per_cpu.get(number),
                    self._sections[number].name,
                )

    def _is_code(self, section: int) -> bool:
        header = self._sections[section]
        return header["sh_size"] > 0 and any(
            span.start == header["sh_addr"] for span in self._source.code_ranges
        )

    def _name(self, offset: int) -> str:
        return self._names[offset : self._names.find(0, offset)].decode(errors="replace")

    @cached_property
    def _types(self) -> VariableTypes:
        return VariableTypes(self._source, self._sections)

    def shape(self, symbol: DataSymbol, members: tuple[str, ...] = ()) -> Shape:
        """Of the integers in a variable, or in a member of it. Raises if it holds anything else."""
        typed = self._types.shape(symbol.name, symbol.address, symbol.size, members)
        return typed or plain_shape(symbol.name, symbol.size, members)
