"""Finding the guest's file and bias, and naming its code."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support.guests import GCC, SOURCES, address_of, binutil, has_leaves, physical_stacks
from support.phases import phases_kernel
from support.product import (
    ENGINES,
    cases_guest,
    cases_kernel,
    fails,
    own_shares,
    qemu_command,
    record,
    recorder,
    recording,
    report,
    run,
    script,
)
from support.qemu import QEMU, BootMenu, Guest, Monitor

from guestprof import api
from guestprof.binary.image import Image
from guestprof.symbolize.demangle import demangle
from guestprof.symbolize.names import Namer

BUILD_ID, NO_BUILD_ID = "-Wl,--build-id=sha1", "-Wl,--build-id=none"


@pytest.mark.parametrize("engine", ENGINES)
def test_the_bias_is_found_and_printed(engine):
    with cases_guest("far") as guest:
        assert "Found cases at bias 0x2000200000." in record(guest, "--engine", engine, samples=20)
    assert own_shares()["spin"] + own_shares()["far_away"] == pytest.approx(1)
    assert "0x2000200000" in [each["bias"] for each in report()["recording"]["files"]]


def test_a_bias_that_is_given_is_used_and_checked():
    with cases_guest("far") as guest:
        assert "warning" not in record(guest, "-e", f"{cases_kernel()}@0x2000200000")
        assert own_shares()["spin"] > 0.5
        assert "does not match" in record(guest, "-e", f"{cases_kernel()}@0x2000200100")


def test_a_page_that_is_mapped_twice_is_named_at_both_addresses():
    with cases_guest("trampoline") as guest:
        record(guest, "-r", 2000, samples=1000)
    profile = recording()
    pages = {
        each.address >> 12
        for each in profile.locations
        if each.frames[-1].function == "trampoline_page"
    }
    assert pages == {0x3FFFFFF, address_of(cases_kernel(), "trampoline_page") >> 12}
    assert own_shares()["trampoline_page"] > 0.95
    assert profile.whole_share() > 0.99


@pytest.mark.parametrize("link", [BUILD_ID, NO_BUILD_ID])
@pytest.mark.parametrize("edit", ["-DGROWN", "-Os"])
def test_a_stale_file_gives_a_warning_and_no_wrong_names(edit, link):
    with cases_guest("twins", kernel=cases_kernel("eh-frame", link, edit)) as guest:
        assert "warning" not in record(guest, until=has_leaves("inlined_from_header"))
        right = set(own_shares()) | {"call_other_twin", "both_twins", "twin"}
        assert "does not match" in record(guest, "-e", cases_kernel("eh-frame", link))
    assert "[unknown]" in own_shares()
    assert set(own_shares()) <= right | {"[unknown]"}
    assert "does not match" in run("report").stderr


def test_another_kernels_file_names_nothing():
    with cases_guest("twins") as guest:
        assert "does not match" in record(guest, "-e", phases_kernel())
    assert own_shares() == {"[unknown]": 1}


@pytest.mark.parametrize("flags", [(), ("-e", "stripped")], ids=["booted", "given"])
def test_a_stripped_kernel_is_used_for_what_it_has_and_the_flag_is_named(flags):
    binutil("strip", "-o", "stripped", cases_kernel())
    with cases_guest("twins", kernel=Path("stripped").absolute()) as guest:
        told = record(guest, *flags)
    assert "has been stripped" in told and "--elf" in told
    assert own_shares() == {"[stripped]": 1}
    assert max(len(stack.locations) for stack in recording().stacks) >= 3


def test_a_64_bit_kernel_in_a_32_bit_file_is_named_and_unwound():
    binutil("objcopy", "-O", "elf32-i386", cases_kernel(), "narrow")
    with cases_guest("last-call") as guest:
        record(guest, "-e", "narrow")
    assert list(physical_stacks(recording())) == [
        (("_start", "kernel_main", "ends_in_call", "never_returns"), True)
    ]


def test_twins_are_two_rows_and_inlined_code_is_its_own():
    with cases_guest("twins") as guest:
        record(guest, "-r", 2000, samples=1000)
    shares = own_shares()
    assert (
        min(shares[name] for name in ("twin (cases.c)", "twin (twin.c)", "inlined_from_header"))
        > 0.1
    )
    assert "kernel_main;both_twins;inlined_from_header " in run("export").stdout
    files = {row["name"]: row["file"] for row in report()["functions"]}
    assert Path(files["inlined_from_header"]) == SOURCES / "twin.h"


def test_twins_are_two_rows_with_symbols_alone():
    def has_both_twins(profile):
        return sum(row.name.startswith("twin") for row in api.functions(profile)) == 2

    binutil("objcopy", "--strip-debug", "--keep-file-symbols", cases_kernel(), "with-files")
    binutil("objcopy", "--strip-debug", cases_kernel(), "without")
    with cases_guest("twins") as guest:
        record(guest, "-e", "with-files", until=has_both_twins)
        assert {"twin (cases.c)", "twin (twin.c)"} <= set(own_shares())
        record(guest, "-e", "without", until=has_both_twins)
        assert {"twin (#1)", "twin (#2)"} <= set(own_shares())


@pytest.mark.parametrize("engine", ENGINES)
def test_user_mode_is_counted_and_labelled(engine):
    with cases_guest("user") as guest:
        record(guest, "--engine", engine, samples=20)
    assert own_shares() == {"[user]": 1}
    assert recording().samples.privilege.all()


@pytest.mark.parametrize("engine", ENGINES)
def test_recording_from_reset_gives_firmware_its_share(engine):
    """The boot menu keeps the firmware waiting, in 16- and 32-bit mode."""
    menu = BootMenu()
    command = qemu_command("last-call", *menu.flags, "-qmp", "unix:own,server=on,wait=off")
    with recorder("--engine", engine, "--", *command) as call:
        call.file.wait_for(until=has_leaves("[firmware]", least=50))
        with closing(Monitor("own")) as monitor:
            menu.go_on(monitor)
        call.file.wait_for(until=has_leaves("never_returns", least=50))
    shares = own_shares("--idle")
    assert shares["[firmware]"] and shares["never_returns"]
    assert shares["[firmware]"] + shares["never_returns"] > 0.97
    profile = recording()
    named = [each.address for each in profile.locations if each.mapping is not None]
    assert all(0x100000 <= address < 0x110000 for address in named)


def _link(source, *flags):
    Path("program.c").write_text(source)
    command = [*GCC, "-O2", "-g", "-nostdlib", "-static", "-Wl,-e,0", NO_BUILD_ID, *flags]
    subprocess.run([*command, "program.c", "-o", "program"], check=True, timeout=60)
    return Path("program")


def assert_agrees_with_addr2line(path, functions):
    image = Image(Path(path))
    namer = Namer(image)
    symbols = [image.symbols.at(address_of(path, name)) for name in functions]
    addresses = [at for symbol in symbols for at in range(symbol.start, symbol.end)]
    answer = binutil("addr2line", "-afie", path, text="\n".join(map(hex, addresses)))
    for address, block in zip(addresses, ("\n" + answer).split("\n0x")[1:], strict=True):
        lines = block.splitlines()[1:]
        theirs = [
            (name, Path(place.split()[0]).name)
            for name, place in zip(lines[::2], lines[1::2], strict=True)
        ]
        ours = [(f.function, f"{Path(f.file).name}:{f.line or '?'}") for f in namer.frames(address)]
        assert ours == theirs, hex(address)


_PROGRAM = """
static inline int square(volatile int *x) { return *x * *x; }
int first(volatile int *x) { *x = 9; return square(x) + 1; }
__attribute__((section("LATER"))) int second(volatile int *x) { return square(x) + 2; }
"""


@pytest.mark.parametrize(
    "layout",
    [
        ["-Wl,-Ttext=0"],
        ["-Wl,-Ttext=0xffffffff80100000"],
        [
            "-Wl,-Ttext=0x100000,--section-start=LATER=0xffffffff80200000",
            "-fno-asynchronous-unwind-tables",
        ],
    ],
    ids=["at-zero", "higher-half", "low-and-high"],
)
def test_lines_are_right_wherever_the_code_is_linked(layout):
    assert_agrees_with_addr2line(_link(_PROGRAM, *layout), ["first", "second"])


@pytest.mark.parametrize("flag", ["-gdwarf-2", "-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "-gz=zlib"])
def test_lines_agree_with_addr2line(flag):
    kernel = cases_kernel("eh-frame", flag, compiler=GCC)
    assert_agrees_with_addr2line(
        kernel, ["both_twins", "shell", "recurse", "call_other_twin", "label_without_size"]
    )


def test_a_rebuilt_file_or_a_damaged_cache_gives_no_old_lines(monkeypatch):
    def line_of_first():
        return Namer(Image(Path("program"))).frames(address_of("program", "first"))[-1].line

    cache_home = Path("cache").absolute()
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))
    _link(_PROGRAM)
    assert line_of_first() == 3
    _link("\n\n" + _PROGRAM)
    assert line_of_first() == 5
    indexes = list((cache_home / "guestprof/lines").iterdir())
    assert indexes
    for index in indexes:
        index.write_bytes(index.read_bytes().replace(b"\5\0\0\0", b"\7\0\0\0"))
    assert line_of_first() == 5


def test_a_recording_keeps_its_names_when_the_file_is_gone():
    shutil.copy(phases_kernel(), "kernel")
    with Guest("-kernel", Path("kernel").absolute()) as guest:
        record(guest, "-r", 2000, samples=1000)
    Path("kernel").unlink()
    assert own_shares()["phase_arithmetic"] > 0.02
    assert recording().code


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ("_RNvCs1234_7mycrate3foo.llvm.123", "mycrate::foo"),
        ("_ZN12_GLOBAL__N_113single_threadE", "(anonymous namespace)::single_thread"),
        ("_ZN6Kernel6Region4findEm.cold", "Kernel::Region::find(unsigned long)"),
        (
            "_ZN4core3ptr23drop_in_place$LT$u8$GT$17h0123456789abcdefE",
            "core::ptr::drop_in_place<u8>",
        ),
        ("_ZN29_$LT$a..B$u20$as$u20$c..D$GT$1f17h0123456789abcdefE.llvm.9", "<a::B as c::D>::f"),
        ("copy_page.constprop.0.isra.0", "copy_page"),
        ("f", "f"),
        ("_Zbroken", "_Zbroken"),
        ("_RESET_VECTOR", "_RESET_VECTOR"),
        ("kernel.partition.scan", "kernel.partition.scan"),
    ],
)
def test_demangling(symbol, name):
    assert demangle(symbol) == name


def test_mangled_names_are_demangled_in_a_recording():
    renames = ("never_returns=_ZN6Kernel4idleEv", "ends_in_call=_RNvCs1234_7mycrate3foo")
    binutil("objcopy", *(f"--redefine-sym={each}" for each in renames), cases_kernel(), "mangled")
    with cases_guest("last-call") as guest:
        record(guest, "-e", "mangled", samples=1)
    assert "kernel_main;mycrate::foo;Kernel::idle() " in run("export").stdout


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: None, "No such file"),
        (lambda: Path("file").mkdir(), "Is a directory"),
        (lambda: Path("file").write_text("hello"), "not an ELF file"),
        (lambda: Path("file").write_bytes(bytes(0x202) + b"HdrS"), "vmlinux"),
        (lambda: Path("file").write_bytes(cases_kernel().read_bytes()[:5000]), "damaged"),
        (lambda: Path("file").write_text(binutil("nm", cases_kernel())), "--symbols"),
    ],
)
def test_a_useless_file_is_refused_before_qemu_starts(make, cause):
    make()
    assert cause in fails("record", "-e", "file", "--", script("touch started", name=QEMU))
    assert not Path("started").exists()
