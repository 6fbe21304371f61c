"""Each CPU on each release of QEMU: briefly on the newest, and on all of them with `-m slow`."""

import json
from contextlib import closing

import pytest
from support.guests import has_leaves
from support.marks import slow_for
from support.phases import assert_direct_is_accurate, assert_stacks_are_right, phases_kernel
from support.ports import CPUS, PORTS, port_guest, port_kernel
from support.product import fails, record, record_until, recording, run
from support.qemu import HEADLESS, QEMU, Guest
from support.qemu_releases import NEWEST, on_releases

from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.vmm.opening import open_guest
from guestprof.vmm.qemu import layout

EVERY_CPU = ("x86_64", *CPUS)


def timing_guest(name, *arguments):
    """Return the guest that times itself, and its kernel."""
    if name == "x86_64":
        return Guest("-kernel", phases_kernel(), *arguments), phases_kernel()
    return port_guest(name, port_kernel(name), *arguments), port_kernel(name)


def stores_pc(name, release):
    return release > 7 or not name.startswith("riscv")


@on_releases(NEWEST)
@pytest.mark.parametrize(
    "name", slow_for([*EVERY_CPU, "arm-thumb"], "arm-thumb", "arm", "i386", "riscv32")
)
def test_auto_takes_direct_and_stop_and_dump_work_too(name, release):
    guest, _ = timing_guest(name)
    with guest:
        told = record(guest, "-r", 1000, samples=100, until=has_leaves("phase_arithmetic", least=1))
        assert ("Using engine direct" in told) == stores_pc(name, release)
        assert recording().recording.qemu_version.startswith(f"{release}.")
        # With Thumb code taken for Arm code, or paging missed, hardly any stack would be whole.
        assert recording().whole_share() > 0.5
        record(guest, "--engine", "stop", "-r", 500, samples=10)
        assert recording().whole_share() > 0.5
        (vcpu,) = json.loads(run("dump", "--json", "--qmp", guest.qmp).stdout)["vcpus"]
    assert [frame["function"] for frame in vcpu["frames"]][-2:] == ["kernel_main", "_start"]


@on_releases()
@pytest.mark.parametrize("name", PORTS)
def test_stacks_are_right_under_each_kind_of_page_table(name, release):
    guest, _ = timing_guest(name)
    with guest:
        # On RISC-V, `direct` is too near the limit for a short recording to tell. It has its gate.
        if not name.startswith("riscv"):
            assert_stacks_are_right(guest, "direct", least=0.99)
        assert_stacks_are_right(guest, "stop", least=0.99)


@pytest.mark.accuracy
@on_releases()
@pytest.mark.parametrize("name", EVERY_CPU)
def test_direct_puts_time_where_the_guest_spent_it(name, release):
    guest, kernel = timing_guest(name)
    with guest:
        if stores_pc(name, release):
            assert_direct_is_accurate(guest, kernel)
        else:
            assert "does not keep the PC" in fails(
                "record", "--qmp", guest.qmp, "--engine", "direct"
            )


@on_releases(NEWEST)
def test_launching_draws_no_warning_from_qemu(release):
    told = record_until("--", QEMU, *HEADLESS, "-kernel", phases_kernel())
    assert "Using engine inside" in told and "deprecated" not in told and f"{QEMU}:" not in told


@on_releases(7, NEWEST)
def test_counting_instructions_is_not_mistaken_for_a_stored_pc(release):
    """One bit of a vCPU's flags has meant the one and then the other."""
    kernel = port_kernel("riscv64")
    with port_guest("riscv64", kernel, "-icount", "shift=6") as guest:
        assert ("Using engine direct" in record(guest, samples=1)) == (release > 7)


@pytest.mark.parametrize("release", [7], indirect=True)
@pytest.mark.parametrize("name", ["riscv64", "riscv32"])
def test_the_risc_v_layout_of_qemu_8_agrees_with_7_2_which_has_it_too(name, release, monkeypatch):
    monkeypatch.setattr(layout, "check_pc_is_stored", lambda *_: None)
    running, _ = timing_guest(name)
    with running, closing(open_guest(Target(Address(str(running.qmp))))) as guest:
        running.monitor.execute("stop")
        (found,) = layout.LayoutFinder(guest.vm, guest.process, guest.memory).find()
        (state,) = guest.states()
        assert (
            state.paging
            and guest.vm.cpu.state_from_process(found.read(guest.process.read)) == state
        )
