"""Engine `inside` and its library in real QEMU. The tests that every engine gets are elsewhere."""

import ctypes
import errno
import os
import platform
import signal
import struct
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from support.guests import build, has_leaves, without_repeats
from support.library import assert_library_is_at_rest, library_threads, shared_bytes
from support.phases import assert_makes_progress, phases_kernel
from support.product import (
    qemu_command,
    record,
    record_until,
    recorder,
    recording,
    run,
    sampler_of,
    script,
    wait_for_samples,
)
from support.qemu import Guest, Monitor, wait_until, with_library
from support.qemu_releases import NEWEST, RELEASES, on_releases
from support.timing import EVERY_CPU, PHASES, WORKLOADS, assert_inside_is_accurate

from guestprof.capture.choose import choose_engine
from guestprof.capture.policy import CapturePolicy
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.vmm.opening import open_guest
from guestprof.vmm.qemu.inside import SOCKET
from guestprof.vmm.qemu.inside import build as library_build
from guestprof.vmm.qemu.inside.records import Records

# Where the shared memory has the number of ticks that found a ring full, the number of the first
# vCPU's latest visit, and the visits' ring.
DROPPED_AT, SERVED_AT, VISITS_AT = 48, 64, (64 << 10) + (4 << 20)


def shared_word(guest, offset):
    return struct.unpack("Q", shared_bytes(guest.pid, offset, 8))[0]


def gates():
    """CI has time for one guest on one release, and that is the harder guest."""
    for release in RELEASES:
        for cpu in EVERY_CPU:
            for name in WORKLOADS:
                is_in_ci = (release, cpu, name) == (7, "x86_64", "slow-returns")
                marks = () if is_in_ci else pytest.mark.slow
                yield pytest.param(
                    name, cpu, release, id=f"{name}-{cpu}-qemu{release}", marks=marks
                )


@pytest.mark.accuracy
@pytest.mark.parametrize(("name", "cpu", "release"), list(gates()), indirect=["release"])
def test_inside_puts_time_where_the_guest_spent_it(name, cpu, release):
    assert_inside_is_accurate(WORKLOADS[name], cpu)


@pytest.mark.parametrize(
    ("cpu", "release"),
    [
        *((cpu, NEWEST) for cpu in ("x86_64", "aarch64", "arm", "riscv64")),
        *(
            pytest.param(cpu, NEWEST, marks=pytest.mark.slow)
            for cpu in ("i386", "cortex-m", "riscv32")
        ),
        ("riscv64", 7),
        ("riscv32", 7),
    ],
    indirect=["release"],
)
def test_stacks_are_right_on_each_cpu(cpu, release):
    guest, _ = PHASES.guest(cpu, inside=True)
    with guest:
        told = record(guest, "-r", 4000, until=lambda so_far: without_repeats(so_far).total >= 700)
    assert "Using engine inside" in told
    assert PHASES.right_share(without_repeats(recording())) >= 0.99


def test_it_does_nothing_in_a_process_that_is_not_qemu():
    """A script with QEMU's name is one."""
    Path("folder").mkdir()
    environment = os.environ | with_library(Path("folder").absolute())
    command = script("echo ready", "read line", name="qemu-system-x86_64")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        assert library_build.LIBRARY_NAME in Path(f"/proc/{process.pid}/maps").read_text()
        assert len(os.listdir(f"/proc/{process.pid}/task")) == 1
    assert not Path("folder", SOCKET).exists()


def test_the_library_exports_nothing_that_could_replace_a_function_of_qemus():
    command = ["nm", "--dynamic", "--defined-only", library_build.compiled_library()]
    listed = subprocess.check_output(command, text=True, timeout=60).split()[2::3]
    assert [name for name in listed if not name.startswith("_")] == [
        "qemu_plugin_install",
        "qemu_plugin_version",
    ]


def test_what_qemu_runs_has_the_users_own_preload_and_nothing_of_ours(monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    with recorder("--", *qemu_command("last-call", "-qmp", "unix:own,server=on,wait=off")) as call:
        call.file.wait_for(samples=1)
        with closing(Monitor("own")) as monitor:
            monitor.execute("migrate", uri="exec:env >seen; mv seen environment; cat >/dev/null")
        wait_until(Path("environment").exists, "the migration's command")
    assert "Using engine inside" in call.result.stderr
    variables = Path("environment").read_text().splitlines()
    assert "LD_PRELOAD=libm.so.6" in variables
    assert not [each for each in variables if "GUESTPROF_INSIDE" in each]


def forbid_ptrace():
    """Have ptrace fail in this process and its descendants, as a container's seccomp rules do."""
    ptrace = {"x86_64": 101, "aarch64": 117}[platform.machine()]
    load_number, jump_if_equal, answer, refuse, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
    rules = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, ptrace),
        (answer, 0, 0, refuse | errno.EPERM),
        (answer, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in rules))
    prctl, no_new_privileges, set_seccomp, by_filter = ctypes.CDLL(None).prctl, 38, 22, 2
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, by_filter, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0


@pytest.mark.parametrize("cpu", ["x86_64", "aarch64"])
def test_it_needs_no_ptrace(cpu, start):
    guest, _ = PHASES.guest(cpu, inside=True)
    with guest:
        flags = "--qmp", guest.qmp
        run("record", *flags, "--engine", "direct", status=1, preexec_fn=forbid_ptrace)
        process = start("record", *flags, preexec_fn=forbid_ptrace)
        wait_for_samples(until=lambda profile: PHASES.right_share(profile) > 0.9)
        process.terminate()
        assert process.wait(timeout=60) == 0
    assert recording().recording.engine == "inside"


def test_without_a_compiler_auto_falls_back_and_says_how_to_get_it(cli, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("empty").absolute()))
    monkeypatch.setattr(library_build, "_compilers", lambda _: [])
    told = cli(
        "record",
        "--while",
        "until [ -s guestprof.data ]; do sleep 0.05; done",
        "--",
        *qemu_command("last-call"),
    ).err
    assert "Not using engine inside" in told and "pip install ziglang" in told
    assert "Using engine direct" in told


@pytest.mark.slow
def test_zig_builds_a_library_that_works(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("empty").absolute()))
    zig = library_build._compilers(platform.machine())[-1]
    assert "ziglang" in zig
    monkeypatch.setattr(library_build, "_compilers", lambda _: [zig])
    with Guest("-kernel", phases_kernel(), inside=True) as guest:
        record(guest, "--engine", "inside", until=has_leaves("phase_arithmetic"))


@pytest.mark.slow
def test_the_library_compiles_for_the_other_kind_of_host():
    other = {"x86_64": "aarch64", "aarch64": "x86_64"}[platform.machine()]
    flags = *library_build._FLAGS, *library_build._HOST_FLAGS[other], "-Wall", "-Werror"
    zig = [*library_build._compilers(other)[-1], *flags]
    assert library_build._compile(zig, Path("library").absolute()) is None


@contextmanager
def suspended(process):
    process.suspend()
    yield
    process.resume()


def test_a_full_ring_drops_samples_and_counts_them_while_the_guest_runs_on(start):
    with Guest("-kernel", phases_kernel(), inside=True) as guest:
        process = start("record", "--qmp", guest.qmp, "-r", 20_000)
        wait_for_samples()
        with suspended(sampler_of(process)):
            wait_until(lambda: shared_word(guest, DROPPED_AT), "the ring to fill")
            assert_makes_progress(guest)
            dropped = shared_word(guest, DROPPED_AT)
        wait_for_samples(until=lambda profile: profile.recording.failed >= dropped)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 0
        assert_library_is_at_rest(guest)
    assert PHASES.right_share(without_repeats(recording())) > 0.9


def test_a_visit_that_comes_just_after_its_tick_was_given_up_on_still_serves(monkeypatch):
    """That happens when a recording ends while a vCPU is waiting for a core."""

    def find_no_visits(_):
        monkeypatch.setattr(Records, "take_visits", take_visits)
        return []

    take_visits = Records.take_visits
    with (
        Guest("-kernel", phases_kernel(), inside=True) as guest,
        closing(open_guest(Target(Address(str(guest.qmp))))) as opened,
        closing(choose_engine(opened, "inside", CapturePolicy(), rate=1000)[1]) as engine,
    ):
        engine.restart(time.monotonic_ns())
        wait_until(lambda: shared_word(guest, SERVED_AT) > 20, "some visits")
        monkeypatch.setattr(Records, "take_visits", find_no_visits)
        ticks = engine.collect(time.monotonic_ns() + 10**9, 0)
    assert len(ticks) >= 20 and all(len(tick) == 1 and tick[0].stack for tick in ticks)


@on_releases(7, NEWEST)
def test_memory_that_holds_the_stack_is_plugged_in_and_taken_out(release):
    def plug():
        Path("memory").write_bytes((mark * (1 << 20))[: 2 << 20])
        backend = {"size": 2 << 20, "mem-path": str(Path("memory").absolute()), "id": "ram"}
        guest.monitor.execute("object-add", **{"qom-type": "memory-backend-file", **backend})
        guest.monitor.execute("device_add", driver="pc-dimm", id="dimm", memdev="ram")

    def unplug():
        """Ask for the memory's removal, and agree to it as the guest's ACPI code would."""
        guest.monitor.execute("device_del", id="dimm")
        guest.monitor.human("o/w 0xa00 0")
        guest.monitor.human("o/b 0xa14 8")
        wait_until(lambda: not guest.monitor.execute("query-memory-devices"), "the removal")
        guest.monitor.execute("object-del", id="ram")

    mark, memory = b"the plugged memory", ("-m", "64M,slots=1,maxmem=1G")
    with Guest("-kernel", build("beyond_ram.c"), *memory, inside=True) as guest:
        with recorder("--qmp", guest.qmp, "--engine", "inside", "-r", 2000) as call:
            call.file.wait_for(samples=1)
            plug()
            wait_until(lambda: mark in shared_bytes(guest.pid, VISITS_AT, 32 << 20), "a copy of it")
            unplug()
            call.file.wait_for(samples=recording().total + 2000)
        assert guest.status == "running" and len(library_threads(guest.pid)) == 1


def test_a_guest_that_counts_instructions_is_recorded():
    record_until(
        "--", *qemu_command("last-call", "-icount", "shift=0"), until=has_leaves("never_returns")
    )
    assert recording().recording.engine == "inside"
