"""What must not harm a guest under KVM."""

import os
import random
import signal
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from support.guests import address_of, has_leaves, physical_stacks
from support.kvm import QEMU_ENGINES, kvm_qemu, on_kvm_or_slow
from support.library import assert_library_is_at_rest
from support.marks import slow_for
from support.product import (
    GUESTPROF,
    GrowingRecording,
    fails,
    record_until,
    recorder,
    recording,
    sampler_of,
)
from support.qemu import wait_until
from support.small_vmm import SmallVmm, exits_kernel, shared_words

from guestprof.host.children import is_alive
from guestprof.host.scheduling import on_cores
from guestprof.vmm.kvm.guest import KvmGuest

SPINNING = ("_start", "kernel_main", "spin")
SEEMING = ("_start", "kernel_main", "seem_to_rest")


@contextmanager
def started_recorder(pid, *flags):
    """Give a recorder's process, for the test to kill."""
    Path("guestprof.data").unlink(missing_ok=True)
    command = [*GUESTPROF, "record", "--pid", str(pid), *map(str, flags)]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait(timeout=30)


def assert_is_let_go(pid, words):
    """The VMM has no tracer, and has its own words."""

    def tracers():
        found = set()
        for status in Path(f"/proc/{pid}/task").glob("*/status"):
            with suppress(OSError):  # QEMU's workers come and go.
                found.add(status.read_text().partition("TracerPid:")[2].split()[0])
        return found

    wait_until(lambda: tracers() == {"0"}, "the tracer to go")
    wait_until(lambda: shared_words(pid) == words, "the words to be put back")


def assert_is_left_alone(pid, words):
    """The small VMM has been let go, and its guest is at work."""
    assert_is_let_go(pid, words)
    before = spins(pid)
    wait_until(lambda: spins(pid) > before, "the guest to work")


def spins(pid):
    """Return the guest's count. The small VMM's RAM is its one mapping of 16 MB."""
    spans = (line.split()[0] for line in Path(f"/proc/{pid}/maps").read_text().splitlines())
    ranges = [[int(part, 16) for part in span.split("-")] for span in spans]
    (ram,) = [start for start, end in ranges if end - start == 16 << 20]
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        count = os.pread(memory.fileno(), 8, ram + address_of(exits_kernel(), "spins"))
    return int.from_bytes(count, "little")


@pytest.mark.parametrize("victim", ["recorder", "sampler"])
@on_kvm_or_slow
def test_a_kill_leaves_the_vmm_as_it_was(victim):
    with SmallVmm("own-bits") as vmm, started_recorder(vmm.pid, "-r", 5000) as process:
        GrowingRecording().wait_for()
        assert shared_words(vmm.pid) == [7]
        (process if victim == "recorder" else sampler_of(process)).kill()
        assert_is_left_alone(vmm.pid, [5])
    assert recording().total


def kill_at_a_random_moment(chance, pid, has_begun):
    """Start a recorder, and kill it or its sampler or both, mostly after sampling has begun."""
    with started_recorder(pid, "-r", 5000) as process:
        sampler = wait_until(lambda: sampler_of(process), "the sampler")
        if chance.random() < 0.7:
            wait_until(has_begun, "sampling to begin")
        time.sleep(chance.uniform(0, 0.15))
        family = [sampler, *sampler.children()]
        for victim in chance.choice([[process], [sampler], [process, sampler]]):
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        wait_until(lambda: not any(map(is_alive, family)), "them to end")
    if Path("guestprof.data").exists():
        recording()


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("batch", range(10))
@on_kvm_or_slow
def test_50_kills_at_random_moments(batch):
    chance = random.Random(batch)
    with SmallVmm("two", "rest", "second") as vmm:
        for _ in range(50):
            kill_at_a_random_moment(chance, vmm.pid, lambda: any(shared_words(vmm.pid)))
            assert_is_left_alone(vmm.pid, [0, 0])


@on_kvm_or_slow
def test_a_second_recorder_is_refused_a_pause_is_waited_out_and_an_exit_ends_it():
    with SmallVmm("two", "second", "rest") as vmm, recorder("--pid", vmm.pid) as call:
        call.file.wait_for()
        assert "already tracing" in fails("record", "--pid", vmm.pid, "-o", "second")
        assert shared_words(vmm.pid) == [3, 3]
        vmm.process.send_signal(signal.SIGUSR1)
        so_far = call.file.wait_for(until=lambda profile: profile.recording.paused).total
        vmm.process.send_signal(signal.SIGUSR1)
        call.file.wait_for(samples=so_far + 100)
        vmm.process.kill()
        vmm.process.wait(timeout=60)
        wait_until(lambda: not call.is_running, "the recorder to end")
    assert recording().recording.ended_by == "guest exit"


@on_kvm_or_slow
def test_a_thread_with_a_seccomp_filter_is_sampled_in_its_sleep_without_being_woken():
    """A kill of the sampler in such a hold would end the VMM. Letting go does wake the thread."""
    with SmallVmm("seccomp", "sleepy", "slow-port") as vmm:
        with recorder("--pid", vmm.pid) as call:
            before, woken = call.file.wait_for(samples=1).total, vmm.count("woken early")
            taken = call.file.wait_for(samples=before + 300).total - before
            woken = vmm.count("woken early") - woken
        assert vmm.process.poll() is None
    # A hold still wakes a thread that has fallen asleep just before it.
    assert woken < taken / 10
    stacks = physical_stacks(recording())
    whole = {path: count for (path, is_whole), count in stacks.items() if is_whole}
    assert whole[("_start", "kernel_main", "use_port")] > stacks.total() / 2
    assert {path[:2] for path in whole} == {("_start", "kernel_main")}


@on_kvm_or_slow
def test_a_vcpu_that_nearly_always_sleeps_in_its_vmm_is_found_from_its_own_core():
    """There it runs only while the sampler does not, so no hold finds it in KVM_RUN by chance."""
    one_core = {min(os.sched_getaffinity(0))}
    with on_cores(one_core), SmallVmm("seccomp", "rest", "no-irqchip") as vmm:
        command = [*GUESTPROF, "record", "--pid", str(vmm.pid)]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as recorder:
            try:
                GrowingRecording().wait_for(until=lambda profile: profile.samples.idle.sum() >= 50)
            finally:
                recorder.terminate()
            assert recorder.wait(timeout=60) == 0
        assert vmm.process.poll() is None and shared_words(vmm.pid) == [0]


@on_kvm_or_slow
def test_a_guest_that_may_be_confidential_is_not_touched():
    with SmallVmm("private") as vmm:
        assert "SEV or TDX" in fails("record", "--pid", vmm.pid)


@on_kvm_or_slow
def test_a_recording_goes_on_in_a_machine_that_is_made_anew():
    """Only after the reboot is the guest told to go into `seem_to_rest`."""
    with SmallVmm() as vmm, recorder("--pid", vmm.pid) as call:
        call.file.wait_for()
        vmm.process.send_signal(signal.SIGHUP)
        call.file.wait_for(until=lambda profile: physical_stacks(profile)[SEEMING, True] >= 50)


@on_kvm_or_slow
def test_a_reboot_just_after_a_guest_is_opened_is_not_taken_for_the_end_of_its_vmm():
    with SmallVmm() as vmm, closing(KvmGuest(vmm.pid)) as guest:
        (thread,) = guest.info.vcpu_threads
        vmm.process.send_signal(signal.SIGHUP)
        wait_until(lambda: vmm.count("running") == 2, "the reboot")
        assert len(guest.states()) == 1 and guest.threads[0] != thread


def spinning_qemu(engine, *more):
    return kvm_qemu(engine, "-m", 16, "-vga", "none", "-kernel", exits_kernel(), *more, gdb=True)


def wait_for_more_samples(call):
    own = sum(n for (path, _), n in physical_stacks(recording()).items() if path[-1] == "spin")
    call.file.wait_for(until=has_leaves("spin", least=own + 50))


def assert_can_be_debugged(guest):
    """A real gdb attaches, hits a breakpoint, steps and detaches. Then the guest works on."""
    orders = (f"target remote {guest.gdb}", "stepi", "hbreak *$pc", "continue", "bt", "detach")
    gdb = ["gdb-multiarch", "-nx", "-batch", exits_kernel(), *(f"-ex={each}" for each in orders)]
    told = subprocess.check_output(gdb, text=True, stderr=subprocess.STDOUT, timeout=300)
    assert "Breakpoint 1, " in told and "in kernel_main" in told and "signal" not in told, told
    assert_qemu_works(guest)


def assert_can_be_migrated(guest):
    """The source sends "running" and stays stopped. Once it is resumed, the guest works on."""
    stream = Path("stream").absolute()
    guest.monitor.execute("migrate", uri=f"exec:cat > {stream}.part && mv {stream}.part {stream}")
    wait_until(lambda: guest.status == "postmigrate" and stream.exists(), "the migration")
    assert guest.monitor.execute("query-migrate")["status"] == "completed"
    assert stream.read_bytes().partition(b"\x0bglobalstate")[2][12:20] == b"running\0"
    stream.unlink()
    guest.monitor.execute("cont")
    assert_qemu_works(guest)


def assert_qemu_works(guest):
    def count():
        return guest.monitor.human(f"xp /1gx {address_of(exits_kernel(), 'spins'):#x}")

    before = count()
    wait_until(lambda: count() != before, "the guest to work")


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("kills", slow_for([1, 50], 50))
@pytest.mark.parametrize("engine", QEMU_ENGINES)
@on_kvm_or_slow
def test_kills_leave_qemu_as_it_was(engine, kills):
    chance = random.Random(1)
    with spinning_qemu(engine) as guest:
        for _ in range(kills):
            kill_at_a_random_moment(chance, guest.pid, Path("guestprof.data").exists)
            assert_is_let_go(guest.pid, [0])
            if engine == "inside":
                assert_library_is_at_rest(guest)
            assert_qemu_works(guest)


@pytest.mark.slow
@pytest.mark.parametrize("engine", QEMU_ENGINES)
@on_kvm_or_slow
def test_a_second_recorder_of_qemu_gets_the_next_engine(engine):
    with (
        spinning_qemu(engine, "-qmp", "unix:second,server=on,wait=off") as guest,
        recorder("--qmp", guest.qmp) as call,
    ):
        call.file.wait_for()
        told = record_until("--qmp", guest.folder / "second", "-o", "second", samples=20)
        wait_for_more_samples(call)
        assert_qemu_works(guest)
    assert f"Using engine {'kvm' if engine == 'inside' else 'stop'}" in told
    for path in ("guestprof.data", "second"):
        assert physical_stacks(recording(path)).keys() == {(SPINNING, True)}


@pytest.mark.parametrize("engine", QEMU_ENGINES)
@on_kvm_or_slow
def test_a_recording_goes_on_through_a_reset_a_debugger_and_a_migration(engine):
    with spinning_qemu(engine) as guest, recorder("--qmp", guest.qmp) as call:
        call.file.wait_for()
        guest.monitor.execute("system_reset")
        wait_until(lambda: guest.console.count("running") == 2, "the second boot")
        wait_for_more_samples(call)
        assert_can_be_debugged(guest)
        wait_for_more_samples(call)
        assert_can_be_migrated(guest)
        wait_for_more_samples(call)
    assert f"Using engine {engine}" in call.result.stderr


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("what", ["migrations", "debuggers"])
@pytest.mark.parametrize("engine", QEMU_ENGINES)
@on_kvm_or_slow
def test_100_times_beside_a_recording(engine, what):
    check = {"migrations": assert_can_be_migrated, "debuggers": assert_can_be_debugged}[what]
    chance = random.Random(0)
    with spinning_qemu(engine) as guest, recorder("--qmp", guest.qmp, "-r", 2000) as call:
        call.file.wait_for()
        for _ in range(100):
            time.sleep(chance.uniform(0, 0.05))
            check(guest)
        wait_for_more_samples(call)
    assert f"Using engine {engine}" in call.result.stderr
    assert physical_stacks(recording()).keys() == {(SPINNING, True)}
