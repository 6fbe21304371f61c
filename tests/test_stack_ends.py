"""Whether a stack is called whole: on fresh stacks, through traps, and when the user says so."""

import random
import re
import subprocess
from contextlib import closing
from itertools import dropwhile
from pathlib import Path

import pytest
from support.gdb_stub import GdbStub
from support.guests import (
    SOURCES,
    address_of,
    binutil,
    has_leaves,
    physical_stacks,
    stacks_in_order,
)
from support.marks import slow_for
from support.ports import CPUS, PORTS, port_guest, port_kernel
from support.product import own_shares, record, recording, report, run
from support.programs import ZIG
from support.qemu_releases import NEWEST, on_releases

from guestprof import api
from guestprof.arch import cpu_named
from guestprof.binary.called import CalledAddresses
from guestprof.binary.container import Piece
from guestprof.binary.image import Image
from guestprof.machine import Flow

FLAT = {"i386": "i386-flat", "aarch64": "aarch64-flat", "arm": "arm-flat", "cortex-m": "cortex-m"}
FLAT |= {"riscv64": "riscv64-flat", "riscv32": "riscv32-flat"}


def record_case(cpu, case, *flags, leaf="spin", unwinding="debug-frame", source="roots.c"):
    """Record a guest until `leaf` has samples. Return the stacks of those, and the messages."""
    port = FLAT.get(cpu, cpu)
    with port_guest(port, port_kernel(port, source, unwinding, (f"-D{case}",))) as guest:
        told = record(guest, *flags, until=has_leaves(leaf, least=30))
    return {each for each in physical_stacks(recording()) if each[0][-1] == leaf}, told


def stack_at(port, kernel, function):
    """Return the real functions that `dump` shows at a function's start, innermost first."""
    with port_guest(port, kernel, "-S", gdb=True, ready=None) as guest:
        with GdbStub(guest.gdb) as stub:
            stub.run_to([address_of(kernel, function) & ~int(port == "cortex-m")])
        (vcpu,) = api.dump(qmp=str(guest.qmp)).vcpus
    stack = vcpu.stacks[-1]
    names = [frame.function for frame in stack.frames if not frame.is_inlined]
    return [*names, "[truncated]"] if stack.is_truncated else names


def kernel_with_program(port, source, base):
    """Return a kernel that runs caller.c at `base`, and the flags with which QEMU loads that."""
    Path("link.ld").write_text(f"SECTIONS {{ . = {base}; .text : {{ *(.text*) }} }}")
    flags = (*PORTS[port].flags, "-O2", "-g", "-nostdlib", "-fno-pic", "-T", "link.ld")
    command = [*ZIG, *flags, SOURCES / "programs/caller.c", "-o", "caller"]
    subprocess.run(command, check=True, timeout=200)
    entry = address_of("caller", "_start")
    defines = (f"-DUSER_BASE={base:#x}u", f"-DUSER_ENTRY={entry:#x}u")
    kernel = port_kernel(port, source, flags=defines)
    loading = ("-m", "1100M", "-device", f"loader,file={Path('caller').absolute()}")
    return kernel, loading


def reasons():
    rows = report("--stack-ends")["stack_ends"]
    return {(row["name"], row["reason"]) for row in rows}


@pytest.mark.parametrize("cpu", slow_for(CPUS, *CPUS[2:]))
@pytest.mark.parametrize(
    ("case", "root"), [("NEVER_RETURNS", "never_returns"), ("AT_TOP", "could_return")]
)
def test_a_function_that_was_jumped_to_on_a_fresh_stack_is_a_root(cpu, case, root):
    stacks, _ = record_case(cpu, case)
    assert stacks == {((root, "spin"), True)}


@pytest.mark.parametrize(
    ("port", "case", "root"),
    [("i386-flat", "UNDECODABLE", ["boot_label"]), ("cortex-m", "FROM_RESET", [])],
)
def test_a_stack_ends_in_boot_code_that_no_table_describes(port, case, root):
    kernel = port_kernel(port, "roots.c", "debug-frame", (f"-D{case}",))
    assert stack_at(port, kernel, "spin") == ["spin", "could_return", *root]


def test_without_evidence_a_stack_is_truncated_until_the_user_names_its_root():
    stacks, _ = record_case("aarch64", "IN_THE_MIDDLE")
    assert stacks == {(("could_return", "spin"), False)}
    assert ("could_return", "no-matching-call") in reasons()
    printed = run("report", "--focus", "could_return")
    assert "0.0% whole stacks" in printed.stdout
    assert "commonest end is could_return" in printed.stderr and "--root-function" in printed.stderr
    assert "-fno-omit-frame-pointer" not in printed.stderr
    table = run("report", "--stack-ends").stdout
    assert re.search(
        r"% .* Truncated: its return address follows no call.*\n.*   could_return", table
    )

    flags = ("--root-function", "could_return")
    assert report("--focus", "could_return", *flags)["recording"]["whole_stacks"] == 1
    filtered = api.filtered(recording(), api.Filters(root_functions="could_return"))
    assert api.stack_ends(filtered)[0].reason == "root-function"
    assert record_case("aarch64", "IN_THE_MIDDLE", *flags)[0] == {(("could_return", "spin"), True)}


@pytest.mark.parametrize("engine", ["inside", "direct", "stop"])
def test_a_zero_that_inline_assembly_has_pushed_does_not_end_a_stack(engine):
    flags = ("--engine", engine)
    stacks, _ = record_case("i386", "PUSHED_ZERO", *flags, leaf="pushes_zero", unwinding="eh-frame")
    assert stacks == {(("_start", "kernel_main", "pushes_zero"), True)}


@on_releases(7, NEWEST)
def test_a_cortex_m_task_and_its_exceptions(release):
    kernel = port_kernel("cortex-m", "roots.c", "debug-frame", ("-DTASK",))
    with closing(Image(kernel)) as image:
        last_instruction = image.symbols.named("serve_trap")[0].end - 2

    def returning(profile):
        # No block starts there, so these are samples whose PC is the mark of an exception return.
        leaves = (profile.locations[each.locations[0]].address for each in profile.stacks)
        weights = zip(leaves, profile.weights(), strict=True)
        return sum(weight for address, weight in weights if address == last_instruction)

    with port_guest("cortex-m", kernel) as guest:
        record(guest, "-r", 2000, until=lambda profile: returning(profile) >= 10)
    # Such a sample has no code by which to find the kernel's file, so another has to come first.
    stacks = set(dropwhile(lambda each: each[0][-1][0] == "[", stacks_in_order(recording())))
    assert not any("[exception return]" in names for names, _ in stacks)
    assert (("task", "serve_trap"), True) in stacks
    assert "[unknown]" not in own_shares()
    spinning = {each for each in physical_stacks(recording()) if each[0][-1] == "spin"}
    assert spinning == {(("task", "spin"), True), (("task", "serve_trap", "spin"), True)}


@on_releases(7, NEWEST)
def test_dump_goes_from_a_cortex_m_handler_into_its_task(release):
    kernel = port_kernel("cortex-m", "roots.c", "debug-frame", ("-DTASK",))
    assert stack_at("cortex-m", kernel, "serve_trap") == ["serve_trap", "task"]


def test_a_trap_stub_that_the_compiler_describes_as_a_function():
    kernel = port_kernel("i386-flat", "kept_pc.c", "eh-frame", ("-DKEPT",))
    assert stack_at("i386-flat", kernel, "stub") == [
        "stub",
        "trapping_leaf",
        "kernel_main",
        "_start",
    ]


def test_a_vector_inside_its_tables_symbol_does_not_take_the_interrupted_frame_for_its_own():
    port = FLAT.get("aarch64", "aarch64")
    kernel = port_kernel(port, "kept_pc.c", "frame-pointers", ("-DONE_SYMBOL",))
    assert stack_at(port, kernel, "stub") == ["table", "[truncated]"]
    beyond = stack_at(port, kernel, "handler")
    assert beyond[:5] == ["handler", "table", "trapping_leaf", "calls_leaf", "kernel_main"]


@pytest.mark.parametrize("cpu", ["riscv64", "riscv32", "aarch64", "arm", "arm-thumb"])
def test_a_stack_goes_on_through_a_trap_whose_pc_is_kept_elsewhere(cpu):
    stacks, _ = record_case(cpu, "KEPT", source="kept_pc.c")
    names = ("_start", "kernel_main", "trapping_leaf", "stub", "handler", "uses_registers", "spin")
    assert stacks == {(names, True)}


@on_releases(7)
@pytest.mark.parametrize("cpu", ["arm", "arm-thumb"])
def test_a_stack_goes_on_from_an_arm_handler_into_another_mode(cpu, release):
    names = ("_start", "kernel_main", "trapping_leaf", "stub", "handler", "uses_registers", "spin")
    assert record_case(cpu, "BANKED", source="kept_pc.c")[0] == {(names, True)}
    # The stub does not show the other mode's stack pointer.
    stacks, _ = record_case(cpu, "BANKED", "--engine", "stop", source="kept_pc.c")
    assert stacks == {(names[2:], False)}


@on_releases(7)
@pytest.mark.parametrize(
    ("port", "source", "case", "root"),
    [("arm-flat", "kept_pc.c", "BANKED", "_start"), ("cortex-m", "roots.c", "TASK", "task")],
)
def test_dump_reads_the_stack_pointer_that_the_stub_omits(port, source, case, root, release):
    kernel = port_kernel(port, source, "debug-frame", (f"-D{case}", "-DSPINS_IN_HANDLER"))
    with port_guest(port, kernel, ready="in the handler") as guest:
        (vcpu,) = api.dump(qmp=str(guest.qmp)).vcpus
    assert not vcpu.stacks[-1].is_truncated and vcpu.stacks[-1].frames[-1].function == root


@pytest.mark.parametrize(
    ("case", "callers"),
    [("BY_VARIABLE", ["trapping_leaf", "kernel_main", "_start"]), ("BY_SCRATCH", ["[truncated]"])],
)
def test_a_riscv_stub_that_saves_registers_in_a_structure_and_has_its_own_stack(case, callers):
    kernel = port_kernel("riscv64-flat", "kept_pc.c", "debug-frame", (f"-D{case}",))
    names = stack_at("riscv64-flat", kernel, "spin")
    assert names == ["spin", "uses_registers", "handler", "stub", *callers]


def test_a_riscv_stub_that_has_not_saved_the_pc_is_walked_from_the_cpus_register():
    kernel = port_kernel("riscv64-flat", "kept_pc.c", "debug-frame", ("-DKEPT",))
    names = stack_at("riscv64-flat", kernel, "stub")
    assert names == ["stub", "trapping_leaf", "kernel_main", "_start"]


def test_a_machine_mode_handler_on_a_virtual_stack_is_walked_through_the_kernels_tables():
    # The port's stub would push on that stack, so the guest is stopped before it does.
    kernel = port_kernel("riscv64", "traps.c")
    assert stack_at("riscv64", kernel, "trap_stub")[-2:] == ["kernel_main", "_start"]


@pytest.mark.parametrize(
    ("cpu", "base"),
    [("i386", 0x800000), ("arm", 0x40800000), ("riscv32", 0x80800000), ("riscv64", 0xC0000000)],
)
def test_a_stack_goes_on_from_a_system_call_into_the_program(cpu, base):
    port = FLAT[cpu]
    kernel, loading = kernel_with_program(port, "system_calls.c", base)
    names = ("_start", "user_outer", "user_leaf", "stub", "handler", "spin")
    with port_guest(port, kernel, *loading) as guest:
        record(guest, until=lambda profile: physical_stacks(profile)[names, True] >= 30)
    # Until the recorder has learnt where the program's stack is, a stack ends at the stub.
    assert {each for each, _ in physical_stacks(recording()) if each[-1] == "spin"} <= {
        names,
        names[3:],
    }
    assert report("--programs")["programs"][0]["name"] == "caller"


@on_releases(NEWEST)
def test_a_kernel_with_page_tables_of_its_own_works_for_the_program_that_owns_its_stack(release):
    kernel, loading = kernel_with_program("riscv64-flat", "own_tables.c", 0xC0000000)
    with port_guest("riscv64-flat", kernel, *loading) as guest:
        record(guest, "-e", "caller", until=has_leaves("serve_call", "own_work", least=30))
    rows = {
        name: report("--programs", "--focus", name)["programs"]
        for name in ("serve_call", "own_work")
    }
    assert rows["serve_call"][0]["name"] == "caller"
    # Its stack points to the same process, but no program names it.
    assert "caller" not in {row["name"] for row in rows["own_work"]}


def test_the_start_of_a_stripped_kernel_is_its_root():
    binutil("strip", "-o", "stripped", port_kernel("i386-flat"))
    with port_guest("i386-flat", Path("stripped").absolute()) as guest:
        record(guest, samples=30)
    assert ("[stripped]", "entry-point") in reasons()


@pytest.mark.parametrize("port", [*CPUS, "arm-thumb"])
def test_the_scan_for_calls_finds_each_call_that_the_decoder_does(port):
    cpu = cpu_named(port.removesuffix("-thumb"))
    with closing(Image(port_kernel(port))) as image:
        isa, machine, bits = (
            cpu.instruction_set(image.bits, port == "arm-thumb"),
            image.machine,
            image.bits,
        )
        assert image.is_called(image.symbols.named("level2")[0].start)
        assert not image.is_called(image.symbols.named("calls_through_pointer")[0].start)
    noise, start = random.Random(1).randbytes(20_000), 0x4000_0000
    step = 1 if port == "i386" else 4 if port in ("arm", "aarch64") else 2
    firsts = (
        next(isa.decode(noise[at : at + 8], start + at), None)
        for at in range(0, len(noise) - 8, step)
    )
    calls = [each for each in firsts if each and each.flow is Flow.CALL and each.target]
    called = CalledAddresses(machine, bits, [Piece(start, noise)])
    # A prefix makes x86's call one of 16 bits, which no kernel has.
    assert calls and all(
        each.target in called for each in calls if port != "i386" or each.size == 5
    )
