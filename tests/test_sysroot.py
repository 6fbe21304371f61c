"""The index of a sysroot, and the page tables' account of what user mode may run."""

import os
import random
import struct
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.product import fails
from support.programs import AT_ZERO, link

from guestprof.arch import cpu_named
from guestprof.arch.paging import Use
from guestprof.binary.image import Image
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.privilege import PrivilegeChecker
from guestprof.capture.surveyor import Surveyor
from guestprof.files import cache_directory
from guestprof.guest.memory import GuestMemory, Region
from guestprof.locate.catalog import Catalog
from guestprof.locate.programs import ProgramFinder
from guestprof.locate.sysroot import open_sysroot
from guestprof.machine import CpuState, Paging, Privilege


def program(name):
    """Returns some of its code, which no other has."""
    code = random.Random(name).randbytes(600)
    link(name, before=f'__asm__(".text; .byte {",".join(map(str, code))}");').rename(f"root/{name}")
    return code


def opened():
    """The names of the files that have some bytes, and how many files had to be read."""
    counts = [0]
    catalog = Catalog([], open_sysroot(Path("root"), lambda _, n: counts.append(n)), ["EM_X86_64"])
    return (lambda data: {file.path.name for file, _ in catalog.suggest(data)}), counts[-1]


def test_only_what_has_changed_is_read_again():
    Path("root").mkdir()
    one, two = program("one"), program("two")
    Path("root/notes.txt").write_text("no program")
    Path("root/cut").write_bytes(Path("root/one").read_bytes()[:200])
    Path("root/loop").symlink_to(".")
    os.mkfifo("root/pipe")
    assert opened()[1] == 4
    having, read = opened()
    assert (having(one), having(two), read) == ({"one"}, {"two"}, 0)
    Path("root/one").unlink()
    third = program("third")
    having, read = opened()
    assert (having(one), having(two), having(third), read) == (set(), {"two"}, {"third"}, 1)
    for cache in cache_directory("sysroots").iterdir():
        cache.write_bytes(cache.read_bytes()[:-9])
    having, read = opened()
    assert (having(two), read) == ({"two"}, 4)


def test_a_folder_with_no_programs_is_refused_before_qemu_starts():
    assert "holds no program" in fails("record", "--sysroot", ".", "--", "false")


def _x86(page, is_users, is_writable, is_code):
    return page | 1 | is_writable << 1 | is_users << 2 | (not is_code) << 63


def _aarch64(page, is_users, is_writable, is_code):
    return page | 0x403 | is_users << 6 | (not is_writable) << 7 | (not is_code) << 54


def _riscv(page, is_users, is_writable, is_code):
    return page >> 2 | 3 | is_writable << 2 | is_code << 3 | is_users << 4


@pytest.mark.parametrize(
    ("name", "scheme", "levels", "table_entry", "page_entry"),
    [
        ("x86_64", 4, 4, lambda table: table | 7, _x86),
        ("aarch64", 25, 3, lambda table: table | 3, _aarch64),
        ("riscv64", 8, 3, lambda table: table >> 2 | 1, _riscv),
    ],
)
def test_user_code_is_told_from_constants_data_and_the_kernel(
    name, scheme, levels, table_entry, page_entry
):
    memory = bytearray(0x10000)
    for level in range(levels - 1):
        struct.pack_into("<Q", memory, 0x1000 * level, table_entry(0x1000 * (level + 1)))
    uses = [(1, 0, 0), (1, 0, 1), (1, 0, 1), (1, 1, 0), (0, 0, 1), (1, 1, 1)]
    entries = [page_entry(0x8000 + 0x1000 * n, *use) for n, use in enumerate(uses)]
    struct.pack_into("<6Q", memory, 0x1000 * (levels - 1) + 8, *entries)
    runs = cpu_named(name).user_runs(lambda at, size: memory[at : at + size], Paging(scheme, 0))
    assert runs == [
        (0x1000, 0x2000, Use.CONSTANTS),
        (0x2000, 0x4000, Use.CODE),
        (0x6000, 0x7000, Use.WRITABLE_CODE),
    ]


def test_a_program_is_named_above_an_untouched_stack_and_a_trampoline():
    cpu, program = cpu_named("x86_64"), link("program", *AT_ZERO)
    physical = bytearray(0x40000)
    for level in range(3):
        struct.pack_into("<Q", physical, 0x1000 * level, 0x1000 * (level + 1) | 7)
    # Single read-only pages of zeros, a page of the kernel's code, and then the program.
    entries = {2 * n: _x86(0x8000, 1, 0, 0) for n in range(1, 5)} | {12: _x86(0x9000, 1, 0, 1)}
    physical[0x9000:0xA000] = random.Random(1).randbytes(0x1000)
    entries |= {32 + n: _x86(0x10000 + 0x1000 * n, 1, 0, n == 1) for n in range(3)}
    physical[0x10000:0x13000] = program.read_bytes()[:0x3000]
    for index, entry in entries.items():
        struct.pack_into("<Q", physical, 0x3000 + 8 * index, entry)
    regions = [Region(0, len(physical))]
    memory = GuestMemory(cpu, regions, lambda at, size: bytes(physical[at : at + size]), False)
    state = CpuState(0x21000, 0, (), 64, Privilege.USER, False, Paging(4, 0))
    survey = Surveyor(cpu, CapturePolicy(surveys=True)).of_stopped(memory, state)
    with closing(Image(program)) as image:
        finder = ProgramFinder(Catalog([image], None, cpu.elf_machines), print)
        assert finder.process_map(survey).program == "program"


def test_a_sample_between_the_change_of_mode_and_of_pc_gets_the_mode_of_its_pc():
    # Two 2 MiB pages, of which the first is user mode's.
    tables = [0x1007], [0x2007], [0x85, 0x200081]
    data = b"".join(struct.pack(f"<{len(t)}Q", *t).ljust(4096, b"\0") for t in tables)
    memory = SimpleNamespace(read_physical=lambda at, size: data[at : at + size])
    checker = PrivilegeChecker(cpu_named("x86_64"), memory)

    def settled(pc, privilege):
        state = checker.corrected(CpuState(pc, 0, (), 64, privilege, False, Paging(4, 0)))
        return state and state.privilege

    user, kernel, program, system = Privilege.USER, Privilege.KERNEL, 0x1000, 0x200000
    assert settled(program, kernel) is None
    assert [settled(system, kernel), settled(program, kernel)] == [kernel, user]
    assert [settled(system, user), settled(program, user)] == [kernel, user]
    # A kernel that leaves its own pages open to user mode.
    assert [settled(program, kernel) for _ in range(20)][8:] == [kernel] * 12
