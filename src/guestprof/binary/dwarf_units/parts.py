"""Finding the other files that hold parts of a program's DWARF: .dwo, .dwp and dwz's shared one."""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

from guestprof.binary.container import Container
from guestprof.binary.dwarf_units.units import Attribute, DwarfFile, Unit
from guestprof.binary.elf import Elf
from guestprof.binary.opening import reporting_damage
from guestprof.errors import GuestprofError

# The sections that the columns of a package's index stand for. The last is DWARF 5's alone.
_PACKAGE_COLUMNS = {1: "info", 3: "abbrev", 6: "str_offsets", 8: "rnglists"}
_PACKAGE_HEADER = struct.Struct("<4xIII")
_PART_SECTIONS = (*_PACKAGE_COLUMNS.values(), "str", "line_str")


class _Part(Elf):
    """A file that has nothing but debug information."""

    elf_types = ("ET_REL", "ET_EXEC", "ET_DYN", "ET_NONE")


def _content(source: Container, name: str) -> bytes:
    return (source.section(name) or (0, b""))[1]


def _read_part(path: Path, suffix: str = "") -> tuple[dict[str, bytes], str | None] | None:
    """Return a file's debug sections and its build ID, or None if it cannot be read."""
    if not os.path.isfile(path):
        return None
    with (
        suppress(OSError, GuestprofError),
        path.open("rb") as file,
        reporting_damage(path),
        closing(_Part(path, file)) as part,
    ):
        sections = {name: _content(part, f".debug_{name}{suffix}") for name in _PART_SECTIONS}
        return {**sections, "cu_index": _content(part, ".debug_cu_index")}, part.build_id
    return None


def is_in_parts(source: Container) -> bool:
    """Return whether a file's DWARF refers to other files. It reads no unit to find that out."""
    if refers_to_shared_file(source):
        return True
    return source.has_section(".debug_addr") and b".dwo\0" in _content(source, ".debug_str")


def refers_to_shared_file(source: Container) -> bool:
    return source.has_section(".gnu_debugaltlink") or source.has_section(".debug_sup")


class DwarfParts:
    """A file's DWARF, joined with the parts of it that are in other files."""

    def __init__(self, source: Container) -> None:
        self._source = source
        self._split: dict[Unit, Unit | None] = {}
        self._shared_name, shared = self._find_shared()
        self.file = DwarfFile(lambda name: _content(source, f".debug_{name}"), shared)

    def missing(self) -> list[str]:
        """Return the names of the files that the DWARF refers to, and that are not there."""
        names = [self._shared_name] if self._shared_name and not self.file.shared else []
        skeletons = ((unit, _split_name(unit)) for unit in self.file.units)
        return names + [name for unit, name in skeletons if name and not self.full_unit(unit)]

    def full_unit(self, unit: Unit) -> Unit | None:
        """Return the unit that has a unit's entries: itself, or the split one of a skeleton."""
        if not (name := _split_name(unit)):
            return unit
        if unit not in self._split:
            candidates = (each for file in self._files_for(unit, name) for each in file.units)
            found = next((each for each in candidates if each.split_id == unit.split_id), None)
            if found:
                found.skeleton = unit
            self._split[unit] = found
        return self._split[unit]

    def _files_for(self, skeleton: Unit, name: str) -> Iterator[DwarfFile]:
        """Yield the files that may have a skeleton's split unit. The build may have been moved."""
        if packed := self._package.get(skeleton.split_id or 0):
            yield DwarfFile(packed)
        folder = self._source.path.parent
        built_in = folder / (skeleton.top.text(Attribute.COMP_DIR) or "")
        for path in dict.fromkeys((built_in / name, folder / name, folder / Path(name).name)):
            if part := _read_part(path, ".dwo"):
                yield DwarfFile(part[0].__getitem__)

    @cached_property
    def _package(self) -> dict[int, Callable[[str], bytes]]:
        """The sections of each unit in the .dwp file beside the program, by the unit's ID."""
        part = _read_part(Path(f"{self._source.path}.dwp"), ".dwo")
        if not part or not (index := part[0]["cu_index"]):
            return {}
        sections, (columns, count, slots) = part[0], _PACKAGE_HEADER.unpack_from(index)
        ids = struct.unpack_from(f"<{slots}Q", index, _PACKAGE_HEADER.size)
        words = struct.unpack_from(
            f"<{slots + columns * (2 * count + 1)}I", index, _PACKAGE_HEADER.size + 8 * slots
        )
        # A row of section numbers is followed by each unit's row of offsets, and then of sizes.
        rows, table = words[:slots], words[slots:]
        column_of = {_PACKAGE_COLUMNS.get(kind): n for n, kind in enumerate(table[:columns])}

        def sections_of(row: int) -> Callable[[str], bytes]:
            def section(name: str) -> bytes:
                if (column := column_of.get(name)) is None:
                    return sections[name]
                start, size = (table[each * columns + column] for each in (row, row + count))
                return sections[name][start : start + size]

            return section

        return {unit_id: sections_of(row) for unit_id, row in zip(ids, rows, strict=True) if row}

    def _find_shared(self) -> tuple[str, DwarfFile | None]:
        """Return the name of dwz's shared file, if there is one, and that file if it is found."""
        # DWARF 5's own section has a version and a flag before the name, and no build ID.
        link = _content(self._source, ".gnu_debugaltlink")
        name, _, build_id = (link or _content(self._source, ".debug_sup")[3:]).partition(b"\0")
        path, own = Path(os.fsdecode(name)), self._source.path.resolve()
        # Any folder above may be the root of the guest's files.
        places = [own.parent / path, *(root / str(path).lstrip("/") for root in own.parents)]
        for place in [*places, own.parent / path.name] if name else ():
            if (part := _read_part(place)) and (not link or part[1] == build_id.hex()):
                return path.name, DwarfFile(part[0].__getitem__)
        return path.name, None


def _split_name(unit: Unit) -> str | None:
    return unit.top.text(Attribute.DWO_NAME, Attribute.GNU_DWO_NAME)
