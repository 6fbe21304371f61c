"""One suite for every CPU besides x86-64, in real QEMU."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.guests import physical_stacks
from support.phases import assert_direct_misplaces_little, assert_stacks_are_right
from support.ports import CPUS, PORTS, port_guest, port_kernel
from support.product import own_shares, record, recording, report, run
from support.qemu import HEADLESS

from guestprof.analysis.quality import derived_notes, piles_on_trap_entries
from guestprof.arch.arm.code import code_of_kind
from guestprof.machine import CONSTANT
from guestprof.profile.model import Circumstances, Ending, Frame, Location, Profile, Samples, Stack
from guestprof.unwind.block import spans_of_block


def direct_serves(name, guest):
    major = guest.monitor.execute("query-version")["qemu"]["major"]
    return not name.startswith("riscv") or major >= 10


@pytest.mark.parametrize(
    "unwinding", ["frame-pointers", "eh-frame", pytest.param("debug-frame", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", CPUS)
def test_stacks_are_exactly_right(name, unwinding):
    with port_guest(name, port_kernel(name, unwinding=unwinding)) as guest:
        for engine in ["direct"] * direct_serves(name, guest) + ["stop"]:
            rate = 2000 if engine == "direct" else 500
            assert_stacks_are_right(guest, 0.99, "--engine", engine, "-r", rate, seconds=0.7)


@pytest.mark.parametrize("name", sorted(set(PORTS) - set(CPUS)))
def test_each_kind_of_page_table_and_signed_return_addresses(name):
    with port_guest(name, port_kernel(name)) as guest:
        assert_stacks_are_right(guest, 0.99, "-r", 1000, seconds=0.5)


@pytest.mark.parametrize("name", CPUS)
def test_auto_uses_direct_only_where_it_is_right(name):
    kernel = port_kernel(name)
    with port_guest(name, kernel) as guest:
        if not direct_serves(name, guest):
            told = record(guest, seconds=0.1)
            assert "does not keep the PC up to date" in told and "Using engine stop" in told
            return
        assert_direct_misplaces_little(guest, kernel)


@pytest.mark.parametrize("name", [name for name in CPUS if name != "cortex-m"])
def test_a_launched_guest_is_followed_from_reset_into_paging_with_its_idle_vcpu(name):
    port = PORTS[name]
    command = [f"qemu-system-{port.qemu}", *HEADLESS, *port.machine, "-smp", 2]
    run("record", "-d", 1.2, "--", *command, "-kernel", port_kernel(name))
    profile = recording()
    assert 0.45 < report()["idle"] / profile.total < 0.6
    cycles = {
        key: n for key, n in physical_stacks(profile).items() if key[0][-1].startswith("phase_")
    }
    assert (
        sum(n for (_, is_whole), n in cycles.items() if is_whole) >= 0.98 * sum(cycles.values()) > 0
    )


@pytest.mark.parametrize("unwinding", ["frame-pointers", "eh-frame"])
@pytest.mark.parametrize("name", ["i386", "aarch64", "cortex-m", "riscv64-flat", "riscv32-flat"])
def test_a_trap_stub_without_tables_leads_back_to_a_leaf_and_its_caller(name, unwinding):
    with port_guest(name, port_kernel(name, "traps.c", unwinding)) as guest:
        record(guest, seconds=0.4)
    stub = () if name == "cortex-m" else ("trap_stub",)
    path = ("_start", "kernel_main", "trapping_leaf", *stub, "serve_trap", "spin")
    assert {key for key in physical_stacks(recording()) if key[0][-1] == "spin"} == {(path, True)}


@pytest.mark.parametrize("unwinding", ["frame-pointers", "eh-frame", "debug-frame"])
def test_arm_and_thumb_code_call_one_another(unwinding):
    with port_guest("arm-flat", port_kernel("arm-flat", "interworking.c", unwinding)) as guest:
        record(guest, seconds=0.3)
    path = ("_start", "kernel_main", "thumb_outer", "arm_middle", "thumb_leaf")
    stacks = physical_stacks(recording())
    assert set(stacks) <= {(path[:depth], True) for depth in range(2, 6)}
    assert stacks[path, True] > stacks.total() / 2


@pytest.mark.parametrize("is_thumb", [False, True])
def test_a_vcpu_that_has_set_its_link_register_but_not_yet_its_pc(is_thumb):
    """`push {r7, lr}; blx r2`, where the first rule would take the function for its own caller."""
    data = bytes.fromhex("80b59047" if is_thumb else "80402de932ff2fe1")
    isa, code = code_of_kind(is_thumb, False), SimpleNamespace(read=lambda *_: data)
    link, value = spans_of_block(isa, code, 0x1000)[-1].clues[-1]
    assert (link, value) == ((isa.link, 0), (CONSTANT, 0x1000 + len(data) + is_thumb))


def test_time_in_sbi_calls_is_the_firmwares():
    with port_guest("riscv64-sbi", port_kernel("riscv64-sbi", "firmware_calls.c")) as guest:
        record(guest, "-r", 500)
    shares = own_shares()
    assert shares["[firmware]"] > 0.3 and set(shares) <= {
        "[firmware]",
        "ask_firmware",
        "kernel_main",
    }
    assert all(
        each.address >= 0x80200000 for each in recording().locations if each.mapping is not None
    )


@pytest.mark.parametrize("engine", ["auto", "stop"])
@pytest.mark.parametrize("name", ["aarch64-flat", "arm-flat", "riscv64-flat", "riscv32-flat"])
def test_user_mode_is_told_from_the_kernel_mode_that_the_recording_began_in(name, engine):
    port = PORTS[name]
    command = [f"qemu-system-{port.qemu}", *HEADLESS, *port.machine]
    run(
        "record",
        "--engine",
        engine,
        "-d",
        0.6,
        "--",
        *command,
        "-kernel",
        port_kernel(name, "user.c"),
    )
    samples = recording().samples
    assert samples.privilege[-10:].all()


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
        samples, stacks, locations, recording=Circumstances(engine, accelerator="tcg")
    )
    assert piles_on_trap_entries(profile) == piles
    assert any(
        "6 samples (6.0%) are at the start of trap_stub" in note.text
        for note in derived_notes(profile)
    ) == bool(piles)
