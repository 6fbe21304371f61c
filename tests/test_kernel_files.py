"""Which file a kernel's code is from, however the kernel was booted and wherever it runs."""

import json
import shutil
import subprocess
from pathlib import Path

from support.guests import (
    GCC,
    SOURCES,
    binutil,
    build,
    has_leaves,
    physical_stacks,
    stacks_in_order,
)
from support.ports import PORTS, port_guest, port_kernel
from support.product import cases_guest, own_shares, record, recording, run
from support.programs import ZIG, link
from support.qemu import Guest, wait_until

from guestprof.demo.build import SOURCE, compile_kernel

HAS_WORKED = has_leaves("work", least=50)
FOR_I386 = (*GCC, "-m32", "-O2", "-g", "-nostdlib", "-static", "-Wl,-N,--build-id=none")


def compile_to(output, *command):
    subprocess.run([*map(str, command), "-o", output], check=True, timeout=200, capture_output=True)
    return Path(output).absolute()


def raw_image():
    """Return a raw image for a Raspberry Pi. Its ELF file is build/pi.elf."""
    Path("build").mkdir()
    Path("link.ld").write_text((SOURCES / "ports/link.ld").read_text().replace("BASE;", "0x80000;"))
    flags = (*PORTS["aarch64"].flags, "-O2", "-g", "-nostdlib", "-T", "link.ld")
    elf = compile_to("build/pi.elf", *ZIG, *flags, SOURCES / "parked.S", SOURCES / "busy.c")
    subprocess.run(["llvm-objcopy", "-O", "binary", elf, "kernel8.img"], check=True, timeout=60)
    return Path("kernel8.img").absolute()


def raspberry_pi(image):
    return Guest("-M", "raspi3b", "-kernel", image, program="qemu-system-aarch64", ready=None)


def test_the_elf_file_of_a_raw_image_is_found_and_parked_cores_are_idle():
    with raspberry_pi(raw_image()) as guest:
        told = record(guest, until=HAS_WORKED)
    assert "build/pi.elf, which was not given" in told
    samples = recording().samples
    assert set(own_shares()) <= {"work", "kernel_main"} and samples.idle[samples.cpu != 0].all()


def test_a_raw_image_with_no_elf_file_gets_a_hint_at_the_start():
    image = raw_image()
    shutil.rmtree("build")
    with raspberry_pi(image) as guest:
        told = record(guest, samples=1)
    assert "kernel8.img has no symbols" in told.partition("Wrote")[0] and "--elf" in told


def test_an_elf_file_that_is_given_to_bios():
    kernel = port_kernel("riscv64-flat")
    with Guest("-M", "virt", "-bios", kernel, program="qemu-system-riscv64") as guest:
        record(guest, until=has_leaves("phase_arithmetic"))
    assert not any(name.startswith("[") for name in own_shares())


def test_a_kernel_that_is_a_module_of_its_loader():
    loader = compile_to("loader", *FOR_I386, "-Wl,-Ttext=0x100000", SOURCES / "loader.S")
    flags = ("-fno-pic", "-Wl,-e,kernel_main,-Ttext=0x1000000")
    kernel = compile_to("kernel", *FOR_I386, *flags, SOURCES / "busy.c")
    with Guest("-kernel", loader, "-initrd", kernel, ready=None) as guest:
        told = record(guest, until=HAS_WORKED)
    assert "warning" not in told and "[unknown]" not in own_shares()


def test_a_given_program_does_not_displace_the_kernel():
    with cases_guest("last-call") as guest:
        record(guest, "-e", link("program"), samples=20)
    assert own_shares() == {"never_returns": 1}


def test_page_tables_that_were_freed_since_the_sample_lead_to_no_verdict():
    kernel = port_kernel("i386", "freed_tables.c", flags=("-Wl,--build-id=none",))
    with port_guest("i386", kernel) as guest:
        told = record(guest, until=has_leaves(*(f"step{n}" for n in range(8)), least=20))
    # Until the file has been found, a sample whose own code was gone too cannot be named.
    is_named = [names[-1] != "[unknown]" for names, _ in stacks_in_order(recording())]
    assert "warning" not in told and is_named == sorted(is_named)


def test_an_instruction_that_starts_on_the_last_byte_of_a_page():
    Path("edge.S").write_text("""
        .long 0x1badb002, 0, -0x1badb002
        .globl _start
        _start: mov $0x90000, %esp; mov $12345, %eax; imul $7654321, %eax; jmp edge
        .org 0xfff, 0xcc
        edge: jmp edge
        mov $0x87654321, %ebx; imul $1234567, %ebx; ret
    """)
    kernel = compile_to("kernel", *FOR_I386, "-Wl,-Ttext=0x100000", "edge.S")
    with Guest("-kernel", kernel, ready=None) as guest:
        wait_until(lambda: "EIP=00100fff" in guest.monitor.human("info registers"), "the loop")
        dumped = run("dump", "--json", "--qmp", guest.qmp)
    assert '"edge"' in json.dumps(json.loads(dumped.stdout)) and "warning" not in dumped.stderr


def test_a_kernel_that_runs_in_ring_3():
    with cases_guest("ring-3") as guest:
        record(guest, until=has_leaves("spin", least=20))
    assert recording().samples.privilege[-1] == 1 and own_shares()["spin"] > 0.5


def test_a_list_of_symbols_places_a_kernel_that_calls_only_through_registers():
    kernel = build("phases.c", flags=("-mcmodel=large", "-fno-pic"), compiler=GCC)
    Path("list").write_text(binutil("nm", kernel))
    binutil("strip", "-o", "stripped", kernel)
    with Guest("-kernel", Path("stripped").absolute()) as guest:
        told = record(guest, "--symbols", "list", until=has_leaves("phase_arithmetic"))
    assert "does not match" not in told


def test_each_overlay_is_named_while_it_is_loaded():
    overlay = (
        "overlay_area = 2M; OVERLAY 2M : AT(3M) { first { *(.first) } second { *(.second) } } :text"
    )
    script = (SOURCE / "link.ld").read_text().replace("    /DISCARD/", f"{overlay}\n/DISCARD/")
    Path("link.ld").write_text(
        script.replace(":text\n/D", ":overlays\n/D").replace(
            "boot PT", "overlays PT_LOAD;\nboot PT"
        )
    )
    compile_kernel(
        [SOURCES / "overlays.c"], Path("kernel"), [], compiler=GCC, script=Path("link.ld")
    )
    with Guest("-kernel", Path("kernel").absolute()) as guest:
        told = record(guest, until=has_leaves("first", "second", least=50))
    stacks = physical_stacks(recording())
    right = sum(n for (names, _), n in stacks.items() if names[-2:-1] == (f"run_{names[-1]}",))
    assert "warning" not in told and right > 0.9 * stacks.total()
    lines = {each.frames[0].function: each.frames[0].line for each in recording().locations}
    assert lines["second"] == lines["first"] + 1


def test_a_boot_sector_is_listed_as_16_bit_code():
    Path("sector.S").write_text("""
        .code16
        .globl _start
        _start: mov $0x1234, %cx
        1: add $0x4321, %bx; loop 1b
        jmp _start
        .org 510; .word 0xaa55
    """)
    elf = compile_to("sector", *FOR_I386, "-Wl,-Ttext=0x7c00", "sector.S")
    binutil("objcopy", "-O", "binary", elf, "disk")
    with Guest("-drive", f"file={Path('disk').absolute()},format=raw", ready=None) as guest:
        record(guest, "-e", elf, until=has_leaves("_start", least=5))
    listing = run("annotate", "_start").stdout
    assert "mov cx, 0x1234" in listing and "add bx, 0x4321" in listing
