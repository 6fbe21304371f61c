"""Warnings about debug data that a file has, or refers to, and that cannot be used."""

import struct

from guestprof.binary.container import Container
from guestprof.binary.dwarf_units.parts import DwarfParts, is_in_parts
from guestprof.notices import Notice


def unusable_debug_data(source: Container) -> list[Notice]:
    """Return the warnings that can be given before any address is looked up."""
    name = source.path.name
    if not source.has_lines:
        if not source.has_section(".stab"):
            return []
        text = f"{name} has its debug data as STABS, which is not read, so lines are missing."
        return [Notice("debug-data-unreadable", text, "Build it with -gdwarf.")]
    try:
        missing = DwarfParts(source).missing() if is_in_parts(source) else []
    except (ValueError, LookupError, struct.error):
        return []  # The first lookup reports the damage.
    if not missing:
        return []
    others = f" and {len(missing) - 1:,} more file(s)" if len(missing) > 1 else ""
    text = (
        f"Part of the debug data of {name} is in {missing[0]}{others}, which is missing or of "
        "another build, so inlined frames are missing."
    )
    return [Notice("debug-part-missing", text, f"Put it beside {name}.")]
