"""Names from debug files, symbol lists and PE images, and for a recording that exists already."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.guests import GCC, SOURCES, address_of, binutil, physical_stacks
from support.phases import phases_kernel
from support.product import (
    cases_guest,
    cases_kernel,
    fails,
    own_shares,
    record,
    recording,
    run,
    script,
)
from support.programs import ZIG, link
from support.qemu import QEMU, Guest

from guestprof.arch import cpu_named
from guestprof.binary.image import Image
from guestprof.errors import GuestprofError
from guestprof.files import GivenPath
from guestprof.locate.given import open_given
from guestprof.symbolize.names import Namer

BUILD_ID, NO_BUILD_ID = "-Wl,--build-id=sha1", "-Wl,--build-id=none"
LAST_CALL = ("_start", "kernel_main", "ends_in_call", "never_returns")
OVMF = "/usr/share/ovmf/OVMF.fd"


def answers(image):
    """The frames and the unwind rule at every address."""
    namer, isa = Namer(image), cpu_named("x86_64").instruction_set(64)
    return [(namer.frames(at), image.rule_at(isa, at)) for span in image.code_ranges for at in span]


def split(kernel, debug="kernel.dbg", with_link=True):
    Path(debug).parent.mkdir(parents=True, exist_ok=True)
    binutil("objcopy", "--only-keep-debug", kernel, debug)
    binutil("objcopy", "-S", *[f"--add-gnu-debuglink={debug}"] * with_link, kernel, "stripped")
    return Path("stripped").absolute()


def stacks(*arguments):
    result = run("export", *arguments)
    return {line.rpartition(" ")[0] for line in result.stdout.splitlines()}, result.stderr


@pytest.fixture(scope="module")
def plain():
    kernel = cases_kernel("debug-frame", BUILD_ID, compiler=GCC)
    return kernel, answers(Image(kernel))


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections_give_the_same_names_and_rules(plain, method):
    binutil("objcopy", f"--compress-debug-sections={method}", plain[0], "packed")
    assert Path("packed").stat().st_size < plain[0].stat().st_size
    assert answers(Image(Path("packed"))) == plain[1]


@pytest.mark.parametrize("place", ["kernel.dbg", ".debug/kernel.dbg", "by-id", "given"])
def test_a_separate_debug_file_gives_the_same_names_and_rules(plain, place):
    build_id = Image(plain[0]).build_id
    by_id = f"usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    stripped = split(plain[0], by_id if place == "by-id" else place, place.endswith(".dbg"))
    paths = [Path(place), stripped] if place == "given" else [stripped]
    ((image, _),) = open_given([GivenPath(path) for path in paths])
    assert answers(image) == plain[1]


@pytest.mark.parametrize("build_id", [BUILD_ID, NO_BUILD_ID])
def test_a_debug_file_of_another_build_is_not_used(build_id):
    stripped = split(link("program", build_id))
    assert Image(stripped).has_lines
    binutil("objcopy", "--strip-debug", "--add-gnu-debuglink=kernel.dbg", "program", "symbols")
    binutil("objcopy", "--only-keep-debug", link("program", build_id, before="\n"), "kernel.dbg")
    with pytest.raises(GuestprofError, match=r"kernel\.dbg does not match"):
        Image(stripped)
    image = Image(Path("symbols"))
    assert not image.has_lines and "does not match" in image.notices[0].text


@pytest.mark.parametrize("build_id", [BUILD_ID, NO_BUILD_ID])
def test_a_debug_half_by_itself_names_a_guest(build_id):
    kernel = cases_kernel("eh-frame", build_id)
    with cases_guest("last-call", kernel=split(kernel, with_link=False)) as guest:
        assert "warning" not in record(guest, "-e", "kernel.dbg", samples=1)
    assert list(physical_stacks(recording())) == [(LAST_CALL, True)]
    assert all(each.frames[0].line for each in recording().locations)


def test_arms_own_unwind_table_counts_as_one():
    Path("a.S").write_text(".globl _start\n_start: .fnstart\nnop\n.cantunwind\n.fnend\n")
    command = [*ZIG, "-target", "arm-freestanding-eabi", "-g", "-nostdlib", "a.S", "-o", "a"]
    subprocess.run(command, check=True, timeout=120)
    assert Image(Path("a")).unwind_sections() == [".ARM.exidx"]


def test_the_unwind_table_of_a_debug_half_counts_as_the_programs(plain):
    stripped = Image(split(plain[0]))
    assert not stripped.main.has_section(".debug_frame")
    assert ".debug_frame" in stripped.unwind_sections()


def test_an_lld_pie_whose_offsets_differ_from_its_addresses():
    program = link("pie", "-pie", "-fpie", "-O1", compiler=(*ZIG, "-target", "x86_64-linux-none"))
    text = next(line for line in binutil("objdump", "-h", program).splitlines() if ".text" in line)
    assert int(text.split()[3], 16) != int(text.split()[5], 16)
    namer = Namer(Image(program))
    for name, line in (("pie_leaf", 3), ("pie_follows", 10)):
        assert namer.frames(address_of(program, name))[-1][::2] == (name, line)


@pytest.mark.parametrize(
    ("target", "note"), [("riscv64", ".Lnote"), ("aarch64", "$x"), ("thumb", "$t")]
)
def test_a_bare_label_names_its_code_and_assemblers_notes_do_not(target, note):
    Path("a.S").write_text(
        ".globl _start\n.type _start, %function\n_start: nop\nlabel: nop\n"
        + ("LLnote: nop\n" if target == "riscv64" else ".word 7\nnop\n")
    )
    abi = "eabi" if target == "thumb" else "none"
    command = [*ZIG, "-target", f"{target}-freestanding-{abi}", "-g", "-nostdlib", "a.S", "-o", "a"]
    subprocess.run(command, check=True, timeout=120)
    if target == "riscv64":  # This linker drops them, and GNU ld may not.
        Path("a").write_bytes(Path("a").read_bytes().replace(b"\0LLnote\0", b"\0.Lnote\0"))
    assert note in binutil("readelf", "-sW", "a")
    image = Image(Path("a"))
    names = [Namer(image).frames(at)[-1].function for at in image.code_ranges[0][::2]]
    assert names[0] == "_start" and set(names) == {"_start", "label"} and names == sorted(names)


@pytest.mark.parametrize("flags", [(), ("-n",), ("-S", "-C", "-l")])
def test_a_list_from_nm_gives_the_files_own_names(flags):
    Path("list").write_text("# nm\r\n" + binutil("nm", *flags, cases_kernel()), "utf-16")
    image, listed = Image(cases_kernel()), Image(Path("list"), is_list=True)
    for at in image.code_ranges[0]:
        if (symbol := image.symbols.at(at)) and symbol.is_function:
            assert listed.symbols.at(at)[:2] == symbol[:2]
    assert not listed.holds(address_of(cases_kernel(), "sink"))


def test_a_list_of_a_kernel_and_its_modules():
    Path("kallsyms").write_text(
        "0000000000000000 A fixed_percpu_data\n"
        "ffffffff81000000 T _stext\nffffffff81000000 t startup\nffffffff81000040 W weak_code\n"
        "ffffffff81000080 T _etext\nffffffff82000000 D table\nffffffff82000010 W weak_data\n"
        "ffffffffc0001000 t probe\t[disk]\n"
    )
    addresses = [
        0xFFFFFFFF81000000 + at for at in (4, 0x44, 0x84, 0x1000014, 0x3F001004, 0x3F009000)
    ]
    output = run("symbolize", "--symbols", "kallsyms", input="\n".join(map(hex, addresses))).stdout
    names = [line.partition("  ")[2] for line in output.splitlines()]
    assert names == ["startup+0x4", "weak_code+0x4", "", "", "probe+0x4", ""]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"0000000000000000 T _stext\n0000000000000000 t f\n", "kptr_restrict"),
        (b"hello\n", "no code symbols"),
        (b"\x7fELF", "--elf"),
    ],
)
def test_a_useless_list_is_refused_before_qemu_starts(content, cause):
    Path("list").write_bytes(content)
    assert cause in fails("record", "--symbols", "list", "--", script("touch started", name=QEMU))
    assert not Path("started").exists()


def test_a_list_is_placed_by_the_guests_calls_and_a_stale_one_is_refused():
    Path("right").write_text(binutil("nm", cases_kernel()))
    Path("stale").write_text(binutil("nm", cases_kernel("eh-frame", BUILD_ID, "-DGROWN")))
    with cases_guest("far") as guest:
        told = record(guest, "--symbols", "right")
        assert "Found right at bias 0x2000200000." in told and "warning" not in told
        assert set(own_shares()) <= {"spin", "far_away"}
        assert "does not match" in record(guest, "--symbols", "stale")
        assert own_shares() == {"[unknown]": 1}


@pytest.fixture(scope="module")
def unnamed(tmp_path_factory):
    """Recordings of a stripped kernel."""
    folder, kernel = tmp_path_factory.mktemp("unnamed"), cases_kernel("eh-frame", BUILD_ID)
    binutil("strip", "-o", folder / "stripped", kernel)
    for case in ("twins", "far"):
        with cases_guest(case, kernel=folder / "stripped") as guest:
            record(guest, "-o", folder / case, "-r", 2000, samples=1000)
    return kernel, folder


def test_a_recording_is_named_again_by_every_reading_verb(unnamed):
    kernel, folder = unnamed
    before = (folder / "twins").read_bytes()
    found, told = stacks(folder / "twins", "-e", kernel)
    assert "warning" not in told and not any("[unknown]" in each for each in found)
    assert any(each.endswith("both_twins;inlined_from_header") for each in found)
    assert "twin (twin.c)" in run("flame", folder / "twins", "-e", kernel).stdout
    assert set(own_shares(folder / "far", "-e", kernel)) <= {"spin", "far_away"}
    assert (folder / "twins").read_bytes() == before


def test_a_recording_is_named_again_from_a_list(unnamed):
    kernel, folder = unnamed
    Path("list").write_text(binutil("nm", kernel))
    assert "both_twins" in own_shares(folder / "twins", "--symbols", "list")
    assert "spin" in own_shares(folder / "far", "--symbols", "list@0x2000200000")


@pytest.mark.parametrize("other", ["-Os", "phases", "bias", "list"])
def test_a_file_that_does_not_match_a_recording_names_nothing(unnamed, other):
    kernel, folder = unnamed
    stale = cases_kernel("eh-frame", BUILD_ID, "-Os" if other == "-Os" else "-DGROWN")
    Path("list").write_text(binutil("nm", stale))
    choices = {"phases": f"--elf={phases_kernel()}", "bias": f"--elf={kernel}@0x10"}
    flag = (choices | {"list": "--symbols=list"}).get(other, f"--elf={stale}")
    found, told = stacks(folder / "twins", flag)
    assert f"{Path(flag).name.partition('=')[2].partition('@')[0]} does not match" in told
    assert found <= {"[stripped]", "[truncated];[stripped]"}


def test_one_piece_of_code_that_an_edit_has_moved_does_not_place_a_file(unnamed):
    """Three matching pieces would, so this guest stays on one instruction, however it is built."""
    kernel, folder = unnamed
    with cases_guest("last-call", kernel=folder / "stripped") as guest:
        record(guest, "--no-stacks", samples=1)
    assert stacks("-e", kernel)[0] == {"never_returns"}
    found, told = stacks("-e", cases_kernel("eh-frame", BUILD_ID, "-DGROWN"))
    assert "cases does not match" in told and found == {"[stripped]"}


@pytest.mark.parametrize("build_id", [BUILD_ID, NO_BUILD_ID])
def test_lines_are_added_to_a_recording_that_had_symbols(build_id):
    kernel = cases_kernel("eh-frame", build_id)
    binutil("objcopy", "--strip-debug", kernel, "symbols")
    binutil("objcopy", "--only-keep-debug", kernel, "half")
    with cases_guest("twins", kernel=kernel) as guest:
        record(guest, "-e", "symbols", "-r", 2000, samples=1000)
    for file in (kernel, "half"):
        assert "inlined_from_header" in own_shares("-e", file)
    found, told = stacks("-e", cases_kernel("eh-frame", build_id, "-DGROWN"))
    assert "does not match" in told and found == stacks()[0]


def _uefi_program(linker):
    flags = ["-O2", "-ffreestanding", "-fno-stack-protector", "-mno-red-zone", SOURCES / "uefi.c"]
    if linker == "lld":
        command = [*ZIG, "-target", "x86_64-windows-gnu", "-gdwarf", "-nostdlib", *flags]
        command += ["-Wl,--subsystem,efi_application", "-o", "app.efi"]
        subprocess.run(command, check=True, timeout=120)
    else:
        command = [*GCC, "-g", "-fpie", "-fno-ident", "-nostdlib", "-static", *flags, NO_BUILD_ID]
        command += ["-Wl,-e,EfiMain,-Ttext=0x1000", "-o", "app.elf"]
        subprocess.run(command, check=True, timeout=120)
        convert = ("-O", "pei-x86-64", "--subsystem=efi-app", "--long-section-names=enable")
        binutil("objcopy", *convert, "app.elf", "app.efi")
    return Path("app.efi")


def test_a_pe_image_gives_the_names_of_the_elf_file_that_it_was_made_from():
    image, elf = Image(_uefi_program("objcopy")), Image(Path("app.elf"))
    inside = [at for at in elf.code_ranges[0] if elf.symbols.at(at)]
    assert list(map(Namer(image).frames, inside)) == list(map(Namer(elf).frames, inside))
    binutil("objcopy", "--strip-debug", "app.efi", "symbols.efi")
    at = address_of("app.elf", "uefi_work")
    assert Image(Path("symbols.efi")).symbols.at(at).name == "uefi_work"
    binutil("strip", "app.efi")
    with pytest.raises(GuestprofError, match="PDB"):
        Image(Path("app.efi"))


def test_a_uefi_program_is_found_where_the_firmware_put_it():
    Path("disk/EFI/BOOT").mkdir(parents=True)
    shutil.copy(_uefi_program("lld"), "disk/EFI/BOOT/BOOTX64.EFI")
    disk = f"file=fat:{Path('disk').absolute()},format=raw,if=virtio,readonly=on"
    with Guest("-bios", OVMF, "-drive", disk, ready="uefi: running") as guest:
        assert "Found app.efi at bias" in record(guest, "-e", "app.efi", samples=200)
    assert own_shares()["stir"] > 0.8
    assert any(each.endswith("EfiMain;uefi_work;stir") for each in stacks()[0])
