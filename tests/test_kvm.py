"""Engine `kvm`, on QEMU and on a VMM that has no socket, and engine `inside` under KVM."""

import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from support.guests import has_leaves, physical_stacks
from support.kvm import (
    KVM,
    QEMU_ENGINES,
    in_emulated_host,
    is_emulated,
    kvm_qemu,
    on_kvm,
    on_kvm_or_slow,
)
from support.marks import slow_for
from support.phases import GATE_SAMPLES, Progress, phases_kernel, right_share
from support.product import fails, record, record_until, recorder, recording, run, script
from support.qemu import HEADLESS, QEMU, wait_until
from support.small_vmm import SmallVmm, exits_kernel, shared_words, vmm_command, vmm_program
from support.timing import WORKLOADS

SPINNING = ("_start", "kernel_main", "spin")


def busy_stacks():
    """Return the stacks of the recording's busy samples."""
    return {path for path, _ in physical_stacks(recording())}


def assert_spins(told):
    assert "Using engine kvm" in told
    assert physical_stacks(recording()).keys() == {(SPINNING, True)}


@pytest.mark.parametrize("engine", QEMU_ENGINES)
@on_kvm
def test_qemu_is_sampled_without_a_change_of_its_run_state(engine):
    tracing = ("-trace", "runstate_set", "-D", "log")
    with kvm_qemu(engine, "-smp", 2, "-kernel", phases_kernel(), *tracing) as guest:
        before = (guest.folder / "log").read_text()
        assert f"Using engine {engine}" in record(guest, samples=100)
        assert "running" in before and (guest.folder / "log").read_text() == before
        assert shared_words(guest.pid) == [0, 0]
    profile = recording()
    assert right_share(profile) == 1 and not profile.recording.biased
    # The second vCPU is never started.
    assert set(profile.samples.cpu) == {0, 1}
    assert list(profile.samples.idle != 0) == list(profile.samples.cpu == 1)


@pytest.mark.parametrize("engine", slow_for(QEMU_ENGINES, "kvm"))
@on_kvm_or_slow
def test_each_of_qemus_vcpus_has_its_own_stack_and_a_halted_one_is_idle(engine):
    """With three cores to a socket, the fourth vCPU's id in KVM is not its number in QEMU."""
    machine = ("-smp", "6,sockets=2,cores=3", "-kernel", exits_kernel(), "-append", "rest")
    with kvm_qemu(engine, *machine) as guest:
        record(guest, samples=120)
    assert set(recording().samples.cpu) == set(range(6)) and recording().samples.idle.all()
    with kvm_qemu(engine, "-smp", 2, "-kernel", exits_kernel(), "-append", "second rest") as guest:
        told = record(guest, until=has_leaves("spin", least=50))
    samples = recording().samples
    assert f"Using engine {engine}" in told and busy_stacks() == {("awake", "spin")}
    assert list(samples.idle != 0) == list(samples.cpu == 0)


@pytest.mark.parametrize(
    ("flags", "engine"),
    [
        ("", "inside"),
        ("--host", "kvm"),
        pytest.param("-machine kernel-irqchip=off", "kvm", marks=pytest.mark.slow),
    ],
)
@on_kvm_or_slow
def test_a_launched_qemu_gets_the_best_engine_that_can_serve(flags, engine):
    ours, its = (flags.split(), []) if flags.startswith("--") else ([], flags.split())
    command = [QEMU, *HEADLESS, *KVM, "-kernel", exits_kernel(), *its]
    told = record_until(*ours, "--", *command, until=has_leaves("spin", least=20))
    assert f"Using engine {engine}" in told and SPINNING in busy_stacks()


@pytest.mark.parametrize(
    "layout", slow_for(["decoy", "merged"], *(["merged"] if is_emulated() else []))
)
@on_kvm
def test_a_vmm_with_no_socket_is_sampled_from_the_right_mapping(layout):
    """Its second vCPU is never started, and so is idle."""
    with SmallVmm(layout, "two") as vmm:
        assert_spins(record_until("--pid", vmm.pid, samples=20))
        assert shared_words(vmm.pid) == [0, 0]


@on_kvm_or_slow
def test_ram_above_4_gb_is_found():
    with SmallVmm("high", "decoy") as vmm:
        record_until("--pid", vmm.pid, samples=20)
    assert {path[-2:] for path in busy_stacks()} == {("high_work", "spin")}


@on_kvm_or_slow
def test_ram_is_not_trusted_if_two_places_fit():
    with SmallVmm("twin") as vmm:
        vmm.process.send_signal(signal.SIGUSR2)
        vmm.wait_for("copied")
        assert "RAM was not found" in fails("dump", "--pid", vmm.pid)
        assert "RAM had not been found" in record_until("--pid", vmm.pid, samples=20)
    assert SPINNING not in busy_stacks()


@pytest.mark.parametrize("words", ["rest", "rest no-irqchip"])
@on_kvm_or_slow
def test_a_halted_vcpu_is_idle(words):
    with SmallVmm(*words.split()) as vmm:
        record_until("--pid", vmm.pid, until=lambda profile: profile.samples.idle.sum() >= 50)
    # Without KVM's own interrupt controller, the guest goes round its loop now and then.
    assert all(path[-1] == "rest" for path in busy_stacks())
    assert "no-irqchip" in words or not busy_stacks()


@on_kvm_or_slow
def test_an_instruction_that_ends_in_the_byte_of_hlt_is_work():
    with SmallVmm("seem") as vmm:
        record_until("--pid", vmm.pid, samples=100)
    assert not recording().samples.idle.any()


@on_kvm_or_slow
def test_the_other_verbs_work_with_no_socket():
    with SmallVmm("two", "second", "rest", "own-bits") as vmm:
        assert "small-vmm, x86_64, kvm, 2 vCPU(s)" in (
            told := run("doctor", "--pid", vmm.pid).stdout
        )
        assert "would use engine kvm" in told
        dumped = run("dump", "--pid", vmm.pid).stdout
        assert "rest" in dumped and "halted" in dumped and "spin" in dumped
        assert "42" in run("stats", "get", "symbol:answer", "--pid", vmm.pid).stdout
        assert "spin" in run("top", "--pid", vmm.pid, "-d", 0.5).stdout
        assert f"record --pid {vmm.pid}" in run("record", status=2).stderr
        assert shared_words(vmm.pid) == [5, 5]


@pytest.mark.parametrize("is_wrapped", slow_for([False, True], True))
@on_kvm_or_slow
def test_another_vmm_is_launched_and_ended(is_wrapped):
    command = vmm_command()
    if is_wrapped:
        command = [script(shlex.join(command), "echo cleaned > up")]
    told = record_until("--start-on", "running", "--", *command, until=has_leaves("spin", least=20))
    assert "Using engine kvm" in told and SPINNING in busy_stacks()
    assert Path("up").exists() == is_wrapped


@pytest.mark.slow
@in_emulated_host
def test_under_yama_a_launched_vmm_is_sampled_unless_a_wrapper_forks():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    Path("/dev/kvm").chmod(0o666)
    Path().chmod(0o777)
    vmm = [shutil.copy(vmm_program(), "."), "--kernel", shutil.copy(exits_kernel(), ".")]
    user = {"user": 1000, "env": os.environ | {"XDG_CACHE_HOME": os.getcwd()}, "timeout": 600}
    flags = ("record", "--start-on", "running", "-d", 5, "--")
    scope.write_text("1")
    try:
        assert "Using engine kvm" in run(*flags, *vmm, **user).stderr
        assert SPINNING in busy_stacks()
        assert "with `exec`" in fails(*flags, script(shlex.join(vmm), "true"), **user)
    finally:
        scope.write_text("0")


def host_frames():
    folded = run("export", "--host", "--format", "folded", "-o", "-").stdout
    return set(re.findall(r"(\w+);\[host: (.*?)\]", folded))


@on_kvm_or_slow
def test_the_exit_that_is_being_served_is_told():
    with SmallVmm("slow-port") as vmm:
        record_until("--pid", vmm.pid, "--host", samples=100)
    assert ("use_port", "device at port 0x90") in host_frames()
    with SmallVmm("address") as vmm:
        record_until("--pid", vmm.pid, "--host", samples=100)
    assert host_frames() == {("use_address", "device at 0xd0000000")}


@on_kvm_or_slow
def test_qemu_names_the_device():
    with kvm_qemu("kvm", "-kernel", exits_kernel(), "-append", "port") as guest:
        record(guest, "--host", "-r", 2000, samples=1000)
    assert {label for _, label in host_frames()} == {"device ioport80"}


@pytest.mark.accuracy
@pytest.mark.parametrize("name", slow_for(list(WORKLOADS), "slow-returns"))
@pytest.mark.parametrize("engine", slow_for(QEMU_ENGINES, "inside"))
@on_kvm_or_slow
def test_time_is_put_in_the_right_place(engine, name):
    """See `GATE_SAMPLES` for the part that chance plays. The registers are exact."""
    workload = WORKLOADS[name]
    kernel = workload.kernel("x86_64")
    with kvm_qemu(engine, "-kernel", kernel) as guest:
        progress = Progress(guest, kernel)
        wait_until(lambda: progress.read()[0], "a whole cycle")
        with recorder("--qmp", guest.qmp, "-r", 3000) as call:
            call.file.wait_for(samples=1)
            before = progress.read()
            for part in range(1, 11):  # Each wait has its own time limit.
                call.file.wait_for(samples=GATE_SAMPLES * part // 10)
            after = progress.read()
    _cycles, *ticks = (now - then for now, then in zip(after, before, strict=True))
    profile = recording()
    misplaced, right = workload.misplaced_points(profile, ticks), workload.right_share(profile)
    print(f"{profile.total} samples, {misplaced:.2f} points misplaced, {right:.2%} right stacks")
    assert f"Using engine {engine}" in call.result.stderr
    assert misplaced <= 2 and right >= 0.999
