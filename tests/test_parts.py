"""Parts that can be checked without a guest."""

import itertools
import random
import re
import struct
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.guests import GCC, address_of, binutil
from support.product import cases_kernel
from support.programs import link

from guestprof.arch import cpu_named
from guestprof.binary.cfi import CfiTable
from guestprof.binary.image import Image
from guestprof.capture.clock import Clock
from guestprof.capture.privilege import PrivilegeChecker
from guestprof.errors import GuestprofError
from guestprof.guest.address import Address, parse_address
from guestprof.locate.code import GuestCode
from guestprof.locate.given import GivenFile
from guestprof.locate.locator import Locator
from guestprof.locate.needles import MOST_HITS, NEEDLE, find_needle
from guestprof.machine import CpuState, Paging, Privilege
from guestprof.unwind.stack import Stack
from guestprof.unwind.unwinder import DEEPEST, Unwinder
from guestprof.vmm.markers import Markers
from guestprof.vmm.qemu.arguments import read_arguments

X86 = cpu_named("x86_64")
ISA = X86.instruction_set(64)


def test_the_clock_keeps_its_rate_and_visits_every_phase_of_its_own_period():
    clock, phases = Clock(100, random.Random(1)), Counter()
    clock.restart(0)
    for _ in range(20_000):
        phases[clock.due // 1_000_000 % 10] += 1
        clock.tick(clock.due + 300_000)
    assert clock.due == pytest.approx(200e9, rel=0.01)
    assert (
        all(count == pytest.approx(2000, rel=0.1) for count in phases.values())
        and len(phases) == 10
    )
    assert clock.late == clock.missed == 0


def test_the_clock_counts_a_stall_and_does_not_make_up_for_it():
    clock = Clock(1000, random.Random(1))
    now = clock.due + 50_500_000
    clock.tick(now)
    assert (clock.late, clock.missed) == (1, 50) and clock.due >= now + 500_000


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("qmp.sock", Address("qmp.sock")),
        ("unix:/a/b,server=on", Address("/a/b")),
        ("/a:1", Address("/a:1")),
        ("box:4444", Address("box", 4444)),
        ("tcp::1234", Address("localhost", 1234)),
        (":1234", Address("localhost", 1234)),
        ("tcp:[::1]:5,server=on", Address("::1", 5)),
    ],
)
def test_addresses(text, address):
    assert parse_address(text) == address


def test_sockets_are_read_from_a_command_line():
    line = (
        "qemu -s --qmp unix:a,,b,server,nowait -qmp tcp:127.0.0.1:9 -kernel out/k "
        "-chardev socket,id=m,path=/m,server=on -mon m,mode=control -monitor unix:h,server=on"
    )
    found = read_arguments(line.split(), Path("/vm"))
    assert found.kernel == Path("/vm/out/k")
    assert found.listeners == [
        ("gdb stub", Address("localhost", 1234)),
        ("QMP socket", Address("/vm/a,b")),
        ("QMP socket", Address("/m")),
        ("human monitor", Address("/vm/h")),
    ]


@pytest.mark.parametrize(
    ("value", "roles"),
    [
        ("monitor-qmp,id=q,chardev=m", ["QMP socket"]),
        ("qom-type=monitor-hmp,id=q,chardev=m", ["human monitor"]),
        ('{"qom-type": "monitor-qmp", "id": "q", "chardev": "m"}', ["QMP socket"]),
        ("rng-egd,id=q,chardev=m", []),
        ("{}", []),
    ],
)
def test_a_monitor_that_is_an_object_is_read_from_a_command_line(value, roles):
    line = ["qemu", "-chardev", "socket,id=m,path=/m,server=on", "-object", value]
    assert read_arguments(line, Path()).listeners == [(role, Address("/m")) for role in roles]


@given(st.lists(st.integers(0, 90), max_size=30))
def test_markers_are_seen_however_the_console_is_cut_up(cuts):
    before = b"DONE early\r\n\x1b[1;32mlog\x1b[0min: run; ec\r\nho DONE\r\nworking\r\nDON"
    events = []
    markers = Markers(
        "login:",
        "DONE",
        "run; echo DONE",
        lambda: events.append("start"),
        lambda: events.append("stop"),
    )
    edges = [0, *sorted(cuts), len(before)]
    for start, end in itertools.pairwise(edges):
        markers.feed(before[start:end])
    assert events == ["start"] and markers.start_line == "login:"
    markers.feed(b"E\r\nDONE")
    assert events == ["start", "stop"]


@pytest.mark.parametrize(
    ("levels", "code", "shifts"),
    [
        (2, "<I", (22, 12)),
        (3, "<Q", (30, 21, 12)),
        (4, "<Q", (39, 30, 21, 12)),
        (5, "<Q", (48, 39, 30, 21, 12)),
    ],
)
def test_each_kind_of_page_table(levels, code, shifts):
    memory, size, address = bytearray(0x8000), struct.calcsize(code), 0x8123_4000
    for level, shift in enumerate(shifts):
        slot = 0x1000 * level + (address >> shift) % (4096 // size) * size
        struct.pack_into(code, memory, slot, 0x1000 * (level + 1) | 1)
    struct.pack_into(f"<3{code[1]}", memory, slot, 0x70001, 0x71001, 0x90001)

    def translate(at, length):
        return X86.translate(
            lambda start, count: memory[start : start + count], Paging(levels, 0), at, length
        )

    assert translate(address + 8, 0x5000) == [(0x70008, 0x1FF8), (0x90000, 0x1000)]
    assert translate(address - 1, 8) == translate(address | 1 << 60, 8) == []


@given(st.integers(0, 2**32), st.sampled_from([2, 3, 4, 5]), st.integers(0, 2**33))
def test_random_page_tables_never_give_more_than_was_asked(seed, levels, address):
    pieces = X86.translate(
        lambda _, size: random.Random(seed).randbytes(size), Paging(levels, 0), address, 20_000
    )
    assert sum(size for _, size in pieces) <= 20_000 and all(size > 0 for _, size in pieces)


@pytest.mark.parametrize("compiler", [(), GCC], ids=["clang", "gcc"])
@pytest.mark.parametrize("unwinding", ["eh-frame", "debug-frame"])
def test_frame_addresses_agree_with_readelf(unwinding, compiler):
    kernel = cases_kernel(unwinding, compiler=compiler)
    image, listing = Image(kernel), binutil("readelf", "--debug-dump=frames-interp", kernel)
    rows = re.findall(r"^([0-9a-f]{16}) (rsp|rbp)\+(\d+) .* c-8 *$", listing, re.M)
    rows = [(int(at, 16), base, int(offset)) for at, base, offset in rows if int(at, 16)]
    assert len(rows) > 20
    for address, base, offset in rows:
        register, rule = {"rsp": 7, "rbp": 6}[base], image.rule_at(ISA, address)
        assert (rule.sp, rule.pc) == ((register, offset), (register, offset - 8, 0))


def damaged(data, seed):
    generator, data = random.Random(seed), bytearray(data)
    for _ in range(generator.randint(1, 20)):
        data[generator.randrange(len(data))] = generator.randrange(256)
    return bytes(data)


def test_damaged_unwind_tables_give_a_rule_or_none():
    image = Image(cases_kernel())
    address, data = image.section(".eh_frame")
    outcomes = Counter()
    for seed in range(200):
        table = CfiTable(ISA, ".eh_frame", {".eh_frame": (address, damaged(data, seed))}.get)
        outcomes.update(table.rule_at(at) is None for at in range(0x100000, 0x101000, 37))
    assert outcomes[True] and outcomes[False]


def test_a_damaged_elf_file_opens_or_gives_our_error():
    data, outcomes = cases_kernel("nothing").read_bytes(), Counter()
    for seed in range(150):
        Path("file").write_bytes(
            data[:16] + damaged(data[16:64], seed) + data[64:]
            if seed % 3 == 0
            else data[:-2500] + damaged(data[-2500:], seed)
        )
        try:
            image = Image(Path("file"))
            image.symbols.at(0x100100), image.rule_at(ISA, 0x100100)
            image.close()
            outcomes["opened"] += 1
        except GuestprofError:
            outcomes["refused"] += 1
    assert outcomes["opened"] and outcomes["refused"]


@pytest.mark.parametrize("unwinding", ["eh-frame", "frame-pointers"])
def test_random_registers_and_stacks_never_crash_a_walk(unwinding):
    image, generator = Image(cases_kernel(unwinding)), random.Random(unwinding)
    locator = Locator([GivenFile(image, 0)], lambda *_: b"", print)
    unwinder = Unwinder(ISA, GuestCode(locator, lambda *_: b""))
    text, base = image.code[0], 0x7000

    def word():
        return generator.choice(
            [
                0,
                generator.randrange(text.start, text.end),
                base + 8 * generator.randrange(64),
                generator.getrandbits(64),
            ]
        )

    for _ in range(1000):
        registers = (*(word() for _ in range(7)), base + 128, *(word() for _ in range(8)))
        state = CpuState(
            generator.randrange(text.start, text.end),
            registers[7],
            registers,
            64,
            Privilege.KERNEL,
            False,
            None,
        )
        stack = Stack(((base, struct.pack("<64Q", *(word() for _ in range(64)))),), 8)
        walk = unwinder.walk(state, generator.random() < 0.5, stack)
        assert len(walk.callers) <= DEEPEST
        assert all(text.start <= each.lookup < text.end for each in walk.callers)


def test_a_sample_taken_half_way_through_a_change_of_mode_gets_the_privilege_of_its_pc():
    users, kernels = 0x1000, 0x2000
    tables = struct.pack("<I4092x3I", 0x1007, 0, 0x5007, 0x6003)
    memory = SimpleNamespace(read_physical=lambda start, size: tables[start : start + size])
    modes = PrivilegeChecker(X86, memory)

    def settled(pc, privilege):
        return modes.corrected(CpuState(pc, 0, (), 32, privilege, False, Paging(2, 0))).privilege

    for _ in range(2):
        assert settled(kernels, Privilege.USER) is Privilege.KERNEL
        assert settled(kernels, Privilege.KERNEL) is Privilege.KERNEL
        assert settled(users, Privilege.KERNEL) is Privilege.USER
        assert settled(users, Privilege.USER) is Privilege.USER


def test_needles_are_found_alike_before_and_after_large_code_gets_an_index():
    generator = random.Random(1)
    pieces = [generator.randbytes(generator.randrange(5, 40)) for _ in range(6000)]
    data = b"".join(generator.choices(pieces, k=16_000))
    starts = [generator.randrange(len(data) - NEEDLE) for _ in range(200)]
    counts = set()
    for start in [*starts, *range(4), *range(len(data) - NEEDLE - 3, len(data) - NEEDLE + 1)]:
        needle = data[start : start + NEEDLE]
        hits = [each.start() for each in re.finditer(re.escape(needle), data)]
        assert find_needle(data, needle) == (hits if len(hits) <= MOST_HITS else [])
        counts.add(len(hits))
    assert {1, MOST_HITS, MOST_HITS + 1} <= counts and not find_needle(data, b"not in there")


def test_a_late_sample_does_not_weaken_a_placement_by_build_id():
    # The guest has written code where its file has zeros, as a kernel does with its trampolines.
    gap = '__asm__(".text; .balign 256; gap: .fill 16");'
    image = Image(link("kernel", "-static", "-Wl,--build-id", before=gap))
    (text,), start = image.code, address_of("kernel", "gap")
    window = (b"\x90" * 8 + text.data[start - text.start + 8 :]).ljust(256, b"\0")
    pieces = [image.loaded_note, text]

    def read(address, size):
        held = (each for each in pieces if each.start <= address < each.end)
        return b"".join(each.data[address - each.start :][:size] for each in held)

    locator = Locator([GivenFile(image)], read, lambda _: None)
    assert locator.identify(start + 16, window).placement.is_certain
    pieces.clear()
    assert locator.identify(start, window).placement.is_certain and len(locator.placements) == 1
