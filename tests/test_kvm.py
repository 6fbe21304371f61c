"""Engine `kvm`, on QEMU and on a VMM that has no socket."""

import signal

import pytest
from support.guests import physical_stacks
from support.kvm import KVM, on_kvm
from support.phases import phases_kernel, right_share
from support.product import fails, record, record_until, recording, run
from support.qemu import Guest
from support.small_vmm import SmallVmm, shared_words

SPINNING = ("_start", "kernel_main", "spin")


def busy_stacks():
    """Return the stacks of the recording's busy samples."""
    return {path for path, _ in physical_stacks(recording())}


def assert_spins(told):
    assert "Using engine kvm" in told
    assert physical_stacks(recording()).keys() == {(SPINNING, True)}


@on_kvm
def test_qemu_is_sampled_without_a_change_of_its_run_state():
    with Guest(
        *KVM, "-smp", 2, "-kernel", phases_kernel(), "-trace", "runstate_set", "-D", "log"
    ) as guest:
        before = (guest.folder / "log").read_text()
        assert "Using engine kvm" in record(guest, samples=300)
        assert "running" in before and (guest.folder / "log").read_text() == before
        assert shared_words(guest.pid) == [0, 0]
    profile = recording()
    assert right_share(profile) == 1 and not profile.recording.biased
    # The second vCPU is never started.
    assert set(profile.samples.cpu) == {0, 1}
    assert list(profile.samples.idle != 0) == list(profile.samples.cpu == 1)


@pytest.mark.parametrize("layout", ["decoy", "merged"])
@on_kvm
def test_a_vmm_with_no_socket_is_sampled_from_the_right_mapping(layout):
    with SmallVmm(layout) as vmm:
        assert_spins(record_until("--pid", vmm.pid, samples=20))
        assert shared_words(vmm.pid) == [0]


@on_kvm
def test_ram_above_4_gb_is_found():
    with SmallVmm("high", "decoy") as vmm:
        record_until("--pid", vmm.pid, samples=20)
    assert {path[-2:] for path in busy_stacks()} == {("high_work", "spin")}


@on_kvm
def test_ram_is_not_trusted_if_two_places_fit():
    with SmallVmm("twin") as vmm:
        vmm.process.send_signal(signal.SIGUSR2)
        vmm.wait_for("copied")
        assert "RAM was not found" in fails("dump", "--pid", vmm.pid)
        assert "RAM had not been found" in record_until("--pid", vmm.pid, samples=20)
    assert SPINNING not in busy_stacks()


@pytest.mark.parametrize("words", ["rest", "rest no-irqchip"])
@on_kvm
def test_a_halted_vcpu_is_idle(words):
    with SmallVmm(*words.split()) as vmm:
        record_until("--pid", vmm.pid, until=lambda profile: profile.samples.idle.sum() >= 50)
    # Without KVM's own interrupt controller, the guest goes round its loop now and then.
    assert all(path[-1] == "rest" for path in busy_stacks())
    assert "no-irqchip" in words or not busy_stacks()


@on_kvm
def test_an_instruction_that_ends_in_the_byte_of_hlt_is_work():
    with SmallVmm("seem") as vmm:
        record_until("--pid", vmm.pid, samples=100)
    assert not recording().samples.idle.any()


@on_kvm
def test_the_other_verbs_work_with_no_socket():
    with SmallVmm("two", "second", "rest", "own-bits") as vmm:
        assert "small-vmm, x86_64, kvm, 2 vCPU(s)" in (
            told := run("doctor", "--pid", vmm.pid).stdout
        )
        assert "would use engine kvm" in told
        dumped = run("dump", "--pid", vmm.pid).stdout
        print(dumped)
        assert "rest" in dumped and "halted" in dumped and "spin" in dumped
        assert "42" in run("stats", "get", "symbol:answer", "--pid", vmm.pid).stdout
        assert "spin" in run("top", "--pid", vmm.pid, "-d", 0.5).stdout
        assert f"record --pid {vmm.pid}" in run("record", status=2).stderr
        assert shared_words(vmm.pid) == [5, 5]
