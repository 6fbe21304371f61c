"""The names of the functions in a running QEMU, which is most often stripped of all but .dynsym."""

import struct
from collections.abc import Iterator

from guestprof.arch.instruction_set import InstructionSet
from guestprof.host.loaded_files import LoadedFile, Symbol
from guestprof.machine import Read
from guestprof.vmm.qemu.activity.host_stack import WORD, LoadedTable
from guestprof.vmm.qemu.activity.labels import HELPER_PREFIX

# A TCGHelperInfo has `func`, `name`, `flags` and `typemask`, and `all_helpers` is an array of them.
# Source (7.2): tcg/tcg-internal.h and tcg/tcg.c. In 10.0 and 11.1, helpers have dynamic symbols.
_HELPER_INFO = struct.Struct("<QQ8x")
_KNOWN_HELPER = "lookup_tb_ptr"
# The functions of this name leave their work to static ones, often by a tail call.
# Source (7.2, 10.0, 11.1): tlb_flush_by_mmuidx_async_work and its like in accel/tcg/cputlb.c.
_FLUSH_PREFIX = "tlb_flush"


def function_names(
    isa: InstructionSet, program: LoadedFile, table: LoadedTable, read: Read
) -> dict[int, str]:
    """Return the name of each function that has one, by its address in the process."""
    symbols = program.functions()
    # A compiler names a piece or a copy of a function with a suffix, such as `.cold`.
    names = {each.address: each.name.partition(".")[0] for each in symbols}
    if HELPER_PREFIX + _KNOWN_HELPER not in names.values():
        names = dict(_listed_helpers(program, table, read)) | names
    flushes = [each for each in symbols if each.name.startswith(_FLUSH_PREFIX)]
    return dict(_callees(isa, program, table, read, flushes)) | names


def _callees(
    isa: InstructionSet, program: LoadedFile, table: LoadedTable, read: Read, callers: list[Symbol]
) -> Iterator[tuple[int, str]]:
    """Yield each function that one of `callers` calls or jumps to, with that caller's name."""
    address, content = program.section(".text") or (0, b"")
    text = range(address + program.bias, address + program.bias + len(content))
    for caller in callers:
        for instruction in isa.decode(read(caller.address, caller.size), caller.address):
            target = instruction.target
            if target and target in text and table.function_start(target) == target:
                yield target, caller.name.partition(".")[0]


def _listed_helpers(
    program: LoadedFile, table: LoadedTable, read: Read
) -> Iterator[tuple[int, str]]:
    """Yield the helpers in QEMU's own list of them, which is found by the name of one."""
    strings_at, strings = program.section(".rodata") or (0, b"")
    strings_at += program.bias
    address, stored = program.section(".data.rel.ro") or (0, b"")
    # The file has these pointers only as relocations.
    data = read(address + program.bias, len(stored))

    def helpers_from(at: int, step: int) -> Iterator[tuple[int, str]]:
        while 0 <= at <= len(data) - _HELPER_INFO.size:
            function, name_at = _HELPER_INFO.unpack_from(data, at)
            name_at -= strings_at
            if not 0 <= name_at < len(strings) or table.function_start(function) != function:
                return
            name = strings[name_at : strings.find(0, name_at)].decode(errors="replace")
            yield function, HELPER_PREFIX + name
            at += step

    found = -1
    while (found := strings.find(_KNOWN_HELPER.encode() + b"\0", found + 1)) >= 0:
        if (at := data.find((strings_at + found).to_bytes(WORD, "little"))) >= 0:
            yield from helpers_from(at - WORD, _HELPER_INFO.size)
            yield from helpers_from(at - WORD, -_HELPER_INFO.size)
