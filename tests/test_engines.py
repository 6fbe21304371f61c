"""Reaching a running QEMU, choosing an engine, and what each sample says."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.guests import has_leaves, physical_stacks
from support.phases import POSSIBLE_STACKS, phases_kernel
from support.product import (
    ENGINES,
    cases_guest,
    cases_kernel,
    fails,
    own_shares,
    record,
    record_until,
    recording,
    report,
    run,
    wait_for_samples,
)
from support.qemu import BootMenu, Guest, Monitor, wait_until

from guestprof.capture.choose import choose_engine
from guestprof.capture.policy import CapturePolicy
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.host.ptrace import TracedThread
from guestprof.host.scheduling import CoreChooser
from guestprof.vmm.opening import open_guest
from guestprof.vmm.qemu.cpus.x86 import QemuX86
from guestprof.vmm.qemu.memory import (
    memory_in_process,
    memory_through_monitor,
    memory_through_stub,
    open_process,
)
from guestprof.vmm.qemu.vm import Vm

LAST_CALL = (("_start", "kernel_main", "ends_in_call", "never_returns"), True)
# A shell command that ends when the recording has its first samples.
UNTIL_SAMPLED = "until [ -e guestprof.data ]; do sleep 0.02; done"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def relayed(path):
    """A socket of the test's own that leads to QEMU's, as a tunnel from another machine would."""

    def carry(source, sink):
        try:
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            pass

    def serve():
        with server.accept()[0] as near, socket.socket(socket.AF_UNIX) as far:
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.connect(str(path))
            threading.Thread(target=carry, args=(near, far), daemon=True).start()
            carry(far, near)

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize("engine", ["direct", "stop"])
@pytest.mark.parametrize("way", ["qmp", "unix:qmp", "gdb", "both", "pid", "tcp-qmp", "tcp-gdb"])
def test_every_way_of_reaching_the_guest(way, engine):
    port = free_port()
    extra = {
        "tcp-qmp": ("-qmp", f"tcp:127.0.0.1:{port},server=on,wait=off"),
        "tcp-gdb": ("-gdb", f"tcp:127.0.0.1:{port}"),
    }
    with cases_guest("last-call", *extra.get(way, ()), gdb=way in ("gdb", "both")) as guest:
        target = {
            "qmp": ("--qmp", guest.qmp),
            "unix:qmp": ("--qmp", f"unix:{guest.qmp}"),
            "gdb": ("--gdb", guest.gdb),
            "both": ("--qmp", guest.qmp, "--gdb", guest.gdb),
            "pid": ("--pid", guest.pid),
            "tcp-qmp": ("--qmp", f"tcp:127.0.0.1:{port}"),
            "tcp-gdb": ("--gdb", f"127.0.0.1:{port}"),
        }[way]
        record_until(*target, "--engine", engine)
        assert guest.status == "running"
    assert list(physical_stacks(recording())) == [LAST_CALL]


def test_auto_picks_direct_and_reports_rate_and_hold():
    with cases_guest("last-call") as guest:
        told = record(guest)
    assert "Using engine direct at 500 Hz" in told
    assert "Hz of 500 Hz" in told and "late" in told and "held for" in told
    assert not any("biased" in note for note in report()["recording"]["notes"])


@pytest.mark.parametrize("engine", ["stop", "monitor"])
def test_biased_engines_say_so(engine):
    with cases_guest("last-call") as guest:
        assert "at 100 Hz" in record(guest, "--engine", engine, samples=1)
    assert "biased" in run("report").stderr
    assert "biased" in run("flame").stdout


def test_auto_falls_back_to_stop_when_tracing_is_refused():
    with cases_guest("last-call") as guest:
        thread = guest.monitor.execute("query-cpus-fast")[0]["thread-id"]
        with closing(TracedThread(guest.pid, thread)):
            told = record(guest, samples=1)
            assert "already tracing" in fails("record", "--qmp", guest.qmp, "--engine", "direct")
    assert "Not using engine direct" in told and "Using engine stop" in told
    assert list(physical_stacks(recording())) == [LAST_CALL]


def test_direct_is_not_trusted_when_it_disagrees_with_the_monitor(monkeypatch):
    honest = QemuX86.monitor_registers
    monkeypatch.setattr(QemuX86, "monitor_registers", lambda *text: {**honest(*text), "CPL": 3})
    with (
        cases_guest("last-call") as guest,
        closing(open_guest(Target(Address(str(guest.qmp))))) as opened,
    ):
        name, engine, obstacles = choose_engine(opened, "auto", CapturePolicy(), rate=None)
        engine.close()
    assert name == "stop" and "agrees with the monitor" in obstacles[0].cause


def test_a_distant_stub_gives_whole_stacks():
    with Guest("-kernel", phases_kernel(), gdb=True) as guest, relayed(guest.gdb) as address:
        told = record_until("--gdb", address, "-e", phases_kernel(), samples=20)
        assert guest.status == "running"
    assert "not in sight" in told and "Using engine stop" in told
    assert set(physical_stacks(recording())) <= {(path, True) for path in POSSIBLE_STACKS}


def test_a_distant_monitor_gives_names():
    with cases_guest("far") as guest, relayed(guest.qmp) as address:
        told = record_until("--qmp", address, "-e", cases_kernel(), "--no-stacks", samples=20)
    assert "Using engine monitor" in told and "0x2000200000" in told
    assert set(own_shares()) <= {"spin", "far_away"}


def test_the_three_sources_of_memory_agree_and_none_reads_a_device():
    trace = Path("trace").absolute()
    with (
        cases_guest("stack-device", "-D", trace) as guest,
        Vm(Target(Address(str(guest.qmp)))) as vm,
    ):
        guest.monitor.human("trace-event memory_region_ops_read on")
        space = vm.read_registers()[0][1].paging
        with closing(open_process(vm)) as process:
            sources = (
                memory_in_process(vm, process),
                memory_through_stub(vm),
                memory_through_monitor(vm),
            )
            for memory in sources:
                assert (
                    memory.read(space, 0x100003, 5000)
                    == cases_kernel().read_bytes()[0x1003:][:5000]
                )
                assert len(memory.read(space, 0x9FFF0, 64)) == 16
                assert memory.read(space, 0xFED000F0, 8) == memory.read(space, 1 << 40, 8) == b""
        assert "memory_region_ops_read" not in trace.read_text()


def test_no_stacks_never_stops_the_guest_for_a_sample():
    with cases_guest("last-call") as guest:
        assert "not held" in record(guest, "--no-stacks")
    assert run("export").stdout.split()[0] == "never_returns"


@pytest.mark.parametrize(
    ("engine", "threads"),
    [*((each, "multi") for each in ENGINES), ("inside", "single"), ("direct", "single")],
)
def test_four_vcpus_with_one_busy_are_three_quarters_idle(engine, threads):
    with cases_guest("last-call", "-smp", 4, "-accel", f"tcg,thread={threads}") as guest:
        record(guest, "--engine", engine)
    samples, figures = recording().samples, report()
    assert set(samples.cpu[samples.idle == 0]) == {0} and set(samples.cpu) == {0, 1, 2, 3}
    assert (np.diff(samples.time_ns) >= 0).all() and samples.time_ns[-1] > 0
    assert figures["idle"] * 4 == figures["total"] * 3
    assert own_shares() == {"never_returns": 1}
    assert "75.0% idle (left out)" in run("report").stdout
    assert own_shares("--idle")["never_returns"] == 0.25


@pytest.mark.accuracy
def test_sampling_at_the_guests_own_rate_does_not_fall_in_step_with_it():
    """It needs a quiet host, where the guest wakes on time and works for a tenth of each tick."""
    # A tenth of 600 samples deviates by 1.2 points, so the nearer limit is 4.9 deviations away.
    with cases_guest("ticks", ready="ticking") as guest:
        record(guest, "-r", 100, samples=600)
    profile = recording()
    assert 0.04 < 1 - profile.idle / profile.total < 0.2
    assert run("export", "--idle").stdout.count("_start;kernel_main;work_on_each_tick") >= 1


@pytest.mark.parametrize("engine", ENGINES)
def test_a_reboot_is_recorded_through_and_an_exit_saves_the_samples(engine, start):
    def leaves_of(profile):
        stacks = (profile.stacks[each] for each in profile.samples.stack)
        return [profile.locations[each.locations[0]].frames[0].function for each in stacks]

    def is_back(profile):
        return leaves_of(profile)[-1] == "never_returns"

    menu = BootMenu()
    with cases_guest("last-call", *menu.flags, ready=None) as guest:
        menu.go_on(guest.monitor)
        guest.wait_for("running")
        recorder = start("record", "--qmp", guest.qmp, "--engine", engine)
        wait_for_samples()
        guest.monitor.execute("system_reset")
        wait_for_samples(until=has_leaves("[firmware]"))
        menu.go_on(guest.monitor)
        wait_for_samples(until=is_back)
        guest.process.kill()
        assert recorder.wait(timeout=30) == 0
    profile = recording()
    assert profile.recording.ended_by == "guest exit"
    leaves = leaves_of(profile)
    assert leaves[0] == leaves[-1] == "never_returns" and "[firmware]" in leaves


def test_while_records_for_as_long_as_the_command_runs():
    with cases_guest("last-call") as guest:
        flags = "record", "--qmp", guest.qmp, "--while"
        assert run(*flags, f"{UNTIL_SAMPLED}; sleep 1; echo slept").stdout == "slept\n"
        about = recording().recording
        assert about.ended_by == "command" and about.duration > 0.9
        Path("guestprof.data").unlink()
        assert "status 3" in fails(*flags, f"{UNTIL_SAMPLED}; sleep 0.3; exit 3")
        assert recording().recording.duration > 0.2
        run(*flags, "sleep 600", "-d", 0.2)


def test_a_recording_too_short_for_a_sample_does_not_blame_a_pause():
    with cases_guest("last-call") as guest:
        message = fails("record", "--qmp", guest.qmp, "-r", 0.01, "-d", 0.001)
    assert "before its first sample" in message


def test_the_recording_before_is_kept_and_a_failed_one_replaces_nothing():
    with cases_guest("last-call") as guest:
        record(guest, samples=1)
        first = Path("guestprof.data").read_bytes()
        fails("record", "--qmp", "nowhere")
        assert Path("guestprof.data").read_bytes() == first
        record(guest, samples=1)
        assert Path("guestprof.data.old").read_bytes() == first
        Path("notes").write_text("precious")
        assert "not a recording" in fails("record", "--qmp", guest.qmp, "-o", "notes")
        assert "Cannot write" in fails("record", "--qmp", guest.qmp, "-o", "no/such/folder")
        assert "No space" in fails("record", "--qmp", guest.qmp, "-o", "/dev/full")
        assert guest.status == "running"
    assert Path("notes").read_text() == "precious"


def test_wrong_sockets_are_named_and_the_guest_runs_on():
    Path("plain").touch()
    human = Path("human").absolute()
    with cases_guest(
        "last-call", "-monitor", f"unix:{human},server=on,wait=off", gdb=True
    ) as guest:
        for flag, address, cause in [
            ("--qmp", guest.gdb, "Give it with --gdb"),
            ("--gdb", guest.qmp, "Give it with --qmp"),
            ("--qmp", human, "human monitor"),
            ("--qmp", "missing", "no socket at missing"),
            ("--qmp", "plain", "not a socket"),
            ("--gdb", f"127.0.0.1:{free_port()}", "Nothing listens"),
        ]:
            assert cause in fails("record", flag, address)
            assert guest.status == "running"


@pytest.mark.parametrize(
    ("flag", "cause"), [("--qmp", "gdb stub, not"), ("--gdb", "not a gdb stub")]
)
def test_a_wrong_socket_far_away_is_told_by_what_it_says(flag, cause):
    with cases_guest("last-call", gdb=True) as guest:
        with relayed(guest.gdb if flag == "--qmp" else guest.qmp) as address:
            assert cause in fails("record", flag, address)
        assert guest.status == "running"


def test_a_busy_qmp_socket_suggests_a_second():
    with cases_guest("last-call") as guest, closing(Monitor(guest.qmp)):
        assert "second -qmp" in fails("record", "--qmp", guest.qmp)
        assert "second -qmp" in fails("record", "--pid", guest.pid)
        with relayed(guest.qmp) as address:
            assert "second -qmp" in fails("record", "--qmp", address)


def test_a_socket_that_a_later_qemu_took_over_is_that_ones():
    shared = ("-qmp", f"unix:{Path('shared').absolute()},server=on,wait=off")
    with (
        Guest("-kernel", phases_kernel(), *shared, qmp=False) as earlier,
        cases_guest("last-call", *shared, qmp=False) as later,
    ):
        assert "Using engine direct" in record_until("--qmp", "shared")
        assert list(physical_stacks(recording())) == [LAST_CALL]
        assert f"(process {later.pid})" in fails("record", "--pid", earlier.pid, "-d", 0.2)


def test_a_stub_in_use_is_left_to_its_debugger():
    with cases_guest("last-call", gdb=True) as guest, socket.socket(socket.AF_UNIX) as debugger:
        debugger.connect(str(guest.gdb))
        wait_until(lambda: guest.status == "paused", "the stub to stop the guest")
        guest.monitor.execute("cont")
        assert "Another client" in fails("record", "--gdb", guest.gdb)
        assert "debugger" in fails("record", "--qmp", guest.qmp, "--engine", "stop")
        debugger.close()
        record(guest, "--engine", "stop", samples=1)
        (stub,) = (
            each for each in guest.monitor.execute("query-chardev") if each["label"] == "gdb"
        )
        assert "unix:gdb" in stub["filename"] and guest.status == "running"


def test_pid_errors_and_the_list_of_qemus():
    with subprocess.Popen(["qemu-system-x86_64", "-nic", "none", "-display", "none", "-S"]) as bare:
        try:
            with cases_guest("last-call") as guest:
                assert "-qmp unix:" in fails("record", "--pid", bare.pid)
                listing = run("record", status=2).stderr
        finally:
            bare.send_signal(signal.SIGKILL)
    assert (
        f"guestprof record --pid {guest.pid}" in listing and f"{bare.pid} has no socket" in listing
    )
    assert "no process" in fails("record", "--pid", bare.pid)


def test_doctor_says_what_works_and_what_does_not():
    assert "qemu-system-x86_64: version" in run("doctor").stdout
    with cases_guest("far", gdb=True) as guest:
        told = run("doctor", "--qmp", guest.qmp).stdout
        assert all(f"Engine {engine} works" in told for engine in ("direct", "stop", "monitor"))
        assert "needs a QEMU that guestprof has started" in told
        assert "bias 0x2000200000" in told and "would use engine direct" in told
        assert "monitor cannot be used" in run("doctor", "--gdb", guest.gdb).stdout
        assert (
            "does not match"
            in run("doctor", "--pid", guest.pid, "-e", phases_kernel(), status=1).stdout
        )
        assert guest.status == "running"


def test_the_choice_of_cores_reaches_neither_qemu_nor_a_command():
    everywhere = sorted(os.sched_getaffinity(0))
    with cases_guest("last-call") as guest:
        script = "import os; print(sorted(os.sched_getaffinity(0)))"
        command = f"{UNTIL_SAMPLED}; {sys.executable} -c '{script}'"
        assert run("record", "--qmp", guest.qmp, "--while", command).stdout == f"{everywhere}\n"
        for thread in psutil.Process(guest.pid).threads():
            assert sorted(os.sched_getaffinity(thread.id)) == everywhere
        vcpu = guest.monitor.execute("query-cpus-fast")[0]["thread-id"]
        os.sched_setaffinity(vcpu, everywhere[:1])
        with closing(CoreChooser(guest.pid, [vcpu])) as cores:
            wait_until(lambda: bool(cores.step_aside()) == bool(everywhere[1:]), "a running vCPU")
            assert sorted(os.sched_getaffinity(0)) == (everywhere[1:] or everywhere)
    assert sorted(os.sched_getaffinity(0)) == everywhere
