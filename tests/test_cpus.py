"""One suite for every CPU besides x86-64, in real QEMU."""

import struct
from contextlib import closing
from dataclasses import replace
from itertools import dropwhile
from types import SimpleNamespace

import numpy as np
import pytest
from support.guests import has_leaves, physical_stacks, stacks_in_order, without_repeats
from support.marks import slow_for
from support.phases import assert_direct_is_accurate, assert_stacks_are_right, right_share
from support.ports import CPUS, PORTS, port_guest, port_kernel
from support.product import own_shares, record, record_until, recording
from support.qemu import HEADLESS, major_version

from guestprof.analysis.quality import derived_notes, piles_on_trap_entries
from guestprof.arch.arm.code import code_of_kind
from guestprof.binary.image import Image
from guestprof.capture.source import Batch, SamplingTotals
from guestprof.locate.code import GuestCode
from guestprof.locate.given import GivenFile
from guestprof.locate.locator import Locator
from guestprof.machine import CONSTANT, CpuState, Flow, Privilege
from guestprof.profile.model import Circumstances, Ending, Frame, Location, Profile, Samples, Stack
from guestprof.record.coverage import VcpuCoverage
from guestprof.unwind.block import parts_of_block
from guestprof.unwind.stack import Stack as CopiedStack
from guestprof.unwind.unwinder import Unwinder


def is_riscv(name):
    return name.startswith("riscv")


def direct_serves(name):
    """QEMU stores RISC-V's PC before every block from 8.1 on. No test is for 8.0."""
    return not is_riscv(name) or major_version("qemu-system-riscv64") >= 8


def launch_command(name, *arguments):
    port = PORTS[name]
    return [f"qemu-system-{port.qemu}", *HEADLESS, *port.machine, *arguments]


# On RISC-V, `direct` is too near the limit of 99% for a short recording to tell. It has its gates.
@pytest.mark.parametrize(
    "unwinding",
    slow_for(["frame-pointers", "eh-frame", "debug-frame"], "frame-pointers", "debug-frame"),
)
@pytest.mark.parametrize("name", slow_for(CPUS, "i386", "arm", "cortex-m", "riscv32"))
def test_stacks_are_exactly_right(name, unwinding):
    with port_guest(name, port_kernel(name, unwinding=unwinding)) as guest:
        if not is_riscv(name):
            assert_stacks_are_right(guest, "direct", least=0.99)
        assert_stacks_are_right(guest, "stop", least=0.99)


@pytest.mark.parametrize(
    "name",
    slow_for(
        sorted(set(PORTS) - set(CPUS)),
        "i386-in-x86_64",
        "i386-pae-in-x86_64",
        "riscv64-sv48",
        *(name for name in PORTS if name.endswith("-flat")),
    ),
)
def test_each_kind_of_page_table_and_signed_return_addresses(name):
    with port_guest(name, port_kernel(name)) as guest:
        assert_stacks_are_right(guest, "stop" if is_riscv(name) else "direct", least=0.99)


@pytest.mark.accuracy
@pytest.mark.parametrize(
    "name",
    slow_for([name for name in CPUS if direct_serves(name)], "i386", "aarch64", "arm", "cortex-m"),
)
def test_direct_puts_time_where_the_guest_spent_it(name):
    kernel = port_kernel(name)
    with port_guest(name, kernel) as guest:
        assert_direct_is_accurate(guest, kernel)


@pytest.mark.parametrize(
    "name",
    slow_for(
        [name for name in PORTS if name in CPUS or is_riscv(name)],
        *("riscv64-sv48", "riscv64-sv57", "riscv32-flat"),
    ),
)
def test_auto_uses_direct_only_where_it_is_right(name):
    def has_a_right_stack(profile):
        return right_share(profile) > 0

    with port_guest(name, port_kernel(name)) as guest:
        told = record(guest, samples=1, until=has_a_right_stack)
    if direct_serves(name):
        assert "Using engine direct" in told
    else:
        assert "does not keep the PC up to date" in told and "Using engine stop" in told


@pytest.mark.parametrize("name", slow_for([name for name in CPUS if name != "cortex-m"], "riscv32"))
def test_a_launched_guest_is_followed_from_reset_into_paging_with_its_idle_vcpu(name):
    def in_phases(profile):
        first_vcpu = replace(profile, samples=profile.samples.where(profile.samples.cpu == 0))
        stacks = stacks_in_order(without_repeats(first_vcpu))
        return [is_whole for path, is_whole in stacks if path[-1].startswith("phase_")]

    command = launch_command(name, "-smp", 2, "-kernel", port_kernel(name))
    record_until("--", *command, until=lambda profile: len(in_phases(profile)) >= 100)
    profile = recording()
    assert np.mean(in_phases(profile)) >= 0.98
    samples = profile.samples
    assert not samples.idle[samples.cpu == 0][-100:].any()
    assert samples.idle[samples.cpu == 1][-50:].all()
    assert 0.45 < np.mean(samples.cpu == 1) < 0.55


@pytest.mark.parametrize(
    ("fewest", "failed", "is_told"), [(780, 220, True), (950, 50, False), (500, 0, False)]
)
def test_failures_that_fall_on_one_vcpu_are_told_of(fewest, failed, is_told):
    """A vCPU that has fewer samples without any failure was plugged in for part of the time."""
    coverage = VcpuCoverage()
    snapshots = [SimpleNamespace(cpu=0)] * fewest + [SimpleNamespace(cpu=1)] * 1000
    coverage.add(Batch(snapshots, SamplingTotals(ticks=1000, failed=failed)), 2)
    texts = [each.text for each in coverage.notices(is_final=True)]
    assert [f"vCPU 0 has {fewest} where another has 1,000" in each for each in texts] == (
        [True] if is_told else []
    )


@pytest.mark.parametrize("unwinding", slow_for(["frame-pointers", "eh-frame"], "frame-pointers"))
@pytest.mark.parametrize("name", ["i386", "aarch64", "cortex-m", "riscv64-flat", "riscv32-flat"])
def test_a_trap_stub_without_tables_leads_back_to_a_leaf_and_its_caller(name, unwinding):
    with port_guest(name, port_kernel(name, "traps.c", unwinding)) as guest:
        record(guest, samples=1, until=has_leaves("spin", least=30))
    stub = () if name == "cortex-m" else ("trap_stub",)
    path = ("_start", "kernel_main", "trapping_leaf", *stub, "serve_trap", "spin")
    assert {key for key in physical_stacks(recording()) if key[0][-1] == "spin"} == {(path, True)}


@pytest.mark.parametrize(
    "unwinding", slow_for(["frame-pointers", "eh-frame", "debug-frame"], "eh-frame", "debug-frame")
)
def test_arm_and_thumb_code_call_one_another(unwinding):
    with port_guest("arm-flat", port_kernel("arm-flat", "interworking.c", unwinding)) as guest:
        record(guest, "-r", 2000, samples=1000)
    path = ("_start", "kernel_main", "thumb_outer", "arm_middle", "thumb_leaf")
    stacks = physical_stacks(recording())
    assert set(stacks) <= {(path[:depth], True) for depth in range(2, 6)}
    assert stacks[path, True] > 0.98 * stacks.total()


@pytest.mark.parametrize("callee", ["thumb_outer", "arm_middle"])
def test_a_vcpu_that_has_changed_its_instruction_set_but_not_yet_its_pc(callee):
    """The callee's first block ends in `blx`, for which QEMU stores the mode before the PC."""
    path = ("_start", "kernel_main", "thumb_outer", "arm_middle")
    with closing(Image(port_kernel("arm-flat", "interworking.c", "frame-pointers"))) as image:
        locator = Locator([GivenFile(image, 0)], lambda *_: b"", lambda _: None)
        code, start = GuestCode(locator, lambda *_: b""), image.symbols.named(callee)[0].start

        def return_into(name):
            isa, at = code_of_kind("thumb" in name, False), image.symbols.named(name)[0].start
            calls = (each for each in isa.decode(code.read(at, 256), at) if each.flow is Flow.CALL)
            return next(calls).end | isa.mode_bit

        # Each callee has pushed r7 or r11, and its return address. The callee of `_start` has also
        # pushed two other registers, and its own r11 points just above those.
        sp, fp, words = 0x10000, 0, []
        for name in path[: path.index(callee)]:
            words = [0, 0] * (name == "_start") + [fp, return_into(name)] + words
            fp = sp - 8 if name == "_start" else fp
        sp -= 4 * len(words)
        is_thumb = "thumb" in callee
        registers = [0] * 13 + [sp, return_into(callee), start]
        registers[7], registers[11] = (sp, fp) if is_thumb else (sp + 8, sp)
        state = CpuState(start, sp, tuple(registers), 32, Privilege.KERNEL, False, None)
        stack = CopiedStack(((sp, struct.pack(f"<{len(words)}I", *words)),), 4)
        walk = Unwinder(code_of_kind(not is_thumb, False), code).walk(state, False, stack)
        names = [code.name_at(each.lookup) for each in walk.callers]
        assert walk.is_whole and names == list(reversed(path[: path.index(callee)]))


@pytest.mark.parametrize("is_thumb", [False, True])
def test_a_vcpu_that_has_set_its_link_register_but_not_yet_its_pc(is_thumb):
    """`push {r7, lr}; blx r2`, where the first rule would take the function for its own caller."""
    data = bytes.fromhex("80b59047" if is_thumb else "80402de932ff2fe1")
    isa, code = code_of_kind(is_thumb, False), SimpleNamespace(read=lambda *_: data)
    link, value = parts_of_block(isa, code, 0x1000)[-1].clues[-1]
    assert (link, value) == ((isa.link, 0), (CONSTANT, 0x1000 + len(data) + is_thumb))


def test_time_in_sbi_calls_is_the_firmwares():
    with port_guest("riscv64-sbi", port_kernel("riscv64-sbi", "firmware_calls.c")) as guest:
        record(guest, "-r", 500, samples=300)
    shares = own_shares()
    assert shares["[firmware]"] > 0.3 and set(shares) <= {
        "[firmware]",
        "ask_firmware",
        "kernel_main",
    }
    assert all(
        each.address >= 0x80200000 for each in recording().locations if each.mapping is not None
    )


@pytest.mark.parametrize("engine", ["inside", "stop"])
@pytest.mark.parametrize("name", ["aarch64-flat", "arm-flat", "riscv64-flat", "riscv32-flat"])
def test_user_mode_is_told_from_the_kernel_mode_that_the_recording_began_in(name, engine):
    command = launch_command(name, "-kernel", port_kernel(name, "user.c"))
    flags = "--engine", engine
    record_until(
        *flags,
        "--",
        *command,
        until=lambda so_far: so_far.samples.privilege.sum() >= 10,
        samples=10,
    )
    in_user_mode = list(dropwhile(lambda is_user: not is_user, recording().samples.privilege))
    assert len(in_user_mode) >= 10 and all(in_user_mode)


@pytest.mark.parametrize(("engine", "piles"), [("stop", {"trap_stub": 6}), ("direct", {})])
def test_samples_that_stop_piles_on_a_trap_entry_are_marked(engine, piles):
    places = [
        (0x10, False, "trap_stub"),
        (0x18, False, "trap_stub"),
        (0x40, False, "leaf"),
        (0x88, True, "main"),
    ]
    locations = [Location(at, is_return, 0, None, (Frame(name),)) for at, is_return, name in places]
    # At the entry, with and without what it interrupted; further in; at a called function.
    stacks = [
        Stack((0,), Ending.TRUNCATED),
        *(Stack(each, Ending.WHOLE) for each in [(0, 2, 3), (1, 2, 3), (2, 3)]),
    ]
    samples = Samples.of(np.zeros((len(Samples._fields), 4), np.int64))
    samples.stack[:], samples.weight[:] = range(4), [2, 4, 14, 80]
    profile = Profile(
        samples,
        stacks,
        locations,
        recording=Circumstances(engine, biased=engine == "stop", accelerator="tcg"),
    )
    assert piles_on_trap_entries(profile) == piles
    assert any(
        "6 samples (6.0%) are at the start of trap_stub" in note.text
        for note in derived_notes(profile)
    ) == bool(piles)
