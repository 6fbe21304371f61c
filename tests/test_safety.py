"""The guest is left as it was found, whatever happens to the recorder."""

import os
import signal
import time
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.guests import has_leaves
from support.phases import assert_makes_progress, phases_kernel
from support.ports import port_guest, port_kernel
from support.product import (
    ENGINES,
    cases_guest,
    fails,
    qemu_command,
    record,
    recording,
    run,
    sampler_of,
    wait_for_samples,
    wait_until_asleep,
)
from support.qemu import Guest, wait_until

from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.host.children import is_alive
from guestprof.vmm.opening import open_guest


def test_a_hang_up_ends_the_recording_whole(start):
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp)
        wait_for_samples()
        os.killpg(recorder.pid, signal.SIGHUP)
        assert recorder.wait(timeout=60) == 0
    assert recording().recording.ended_by == "interrupt"


@pytest.mark.parametrize("engine", ["inside", "direct", "stop"])
def test_the_samplers_death_leaves_the_guest_running_and_is_told(engine, start):
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp, "--engine", engine, "-r", 50_000)
        wait_for_samples()
        sampler_of(recorder).kill()
        assert recorder.wait(timeout=60) == 1 and "sampler process" in Path("log").read_text()
        assert_makes_progress(guest)
    assert recording().total


@pytest.mark.parametrize("socket", ["qmp", "gdb"])
def test_the_watchdog_resumes_a_guest_that_is_certainly_stopped(socket):
    with Guest("-kernel", phases_kernel(), gdb=True) as guest:
        child = os.fork()
        if child == 0:
            from guestprof.guest.address import Address
            from guestprof.guest.target import Target
            from guestprof.vmm.qemu.vm import Vm

            try:
                with Vm(Target(**{socket: Address(str(getattr(guest, socket)))})).held():
                    Path("holding").touch()
                    time.sleep(60)
            finally:
                os._exit(1)
        try:
            wait_until(Path("holding").exists, "the hold")
            assert guest.status == "paused"
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        assert_makes_progress(guest)


def test_a_killed_recording_has_all_but_its_last_second(start):
    saved_until_ns = []

    def is_saved_within_a_second(profile):
        """A busy host may put any one save off, but cannot bring two closer together."""
        saved_until_ns.append(profile.samples.time_ns[-1])
        return len(saved_until_ns) > 3 and np.diff(saved_until_ns).min() < 1e9

    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp)
        wait_for_samples(until=has_leaves("phase_arithmetic"))
        wait_for_samples(until=is_saved_within_a_second)
        sampler = sampler_of(recorder)
        recorder.send_signal(signal.SIGSTOP)  # Or it might see its sampler go, and finish the file.
        sampler.kill()
        recorder.kill()
    assert recording().samples.time_ns[-1] >= saved_until_ns[-1]
    shown = run("report")
    assert "phase_arithmetic" in shown.stdout and "never finished" in shown.stderr


def test_killing_the_recorder_ends_the_qemu_that_it_started(start):
    recorder = start("record", "--", *qemu_command("last-call", "-pidfile", "pid"))
    wait_for_samples()
    qemu = psutil.Process(int(Path("pid").read_text()))
    recorder.kill()
    wait_until(
        lambda: not qemu.is_running() or qemu.status() == psutil.STATUS_ZOMBIE, "QEMU to end"
    )


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_wrappers_build_ends_with_the_recorder(number, start):
    recorder = start("record", "--", "sh", "-c", "(sleep 600 & echo $! >pid; wait); true")
    pid = wait_until(lambda: Path("pid").exists() and Path("pid").read_text(), "the build")
    build = psutil.Process(int(pid))
    wait_until_asleep(recorder.pid)
    recorder.send_signal(number)
    wait_until(lambda: not is_alive(build), "the build to end")


def longest_gap_s(profile):
    return np.diff(profile.samples.time_ns).max(initial=0) / 1e9


def is_suspended(pid):
    threads = (psutil.Process(each.id) for each in psutil.Process(pid).threads())
    return all(
        each.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP) for each in threads
    )


@pytest.mark.parametrize("engine", ["inside", "direct", "direct --no-stacks", "stop"])
def test_a_suspended_qemu_stays_so_and_is_not_sampled(engine, start):
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp, "--engine", *engine.split())
        wait_for_samples()
        guest.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: is_suspended(guest.pid), "QEMU to stop")
        wait_until(lambda: "paused" in Path("log").read_text() or engine == "stop", "the notice")
        progress = psutil.Process(guest.pid).cpu_times().user
        time.sleep(1)
        assert psutil.Process(guest.pid).cpu_times().user == progress
        guest.process.send_signal(signal.SIGCONT)
        assert_makes_progress(guest)
        wait_for_samples(until=lambda profile: longest_gap_s(profile) > 0.9)
        recorder.terminate()
        assert recorder.wait(timeout=60) == 0


@pytest.mark.parametrize("how", ["-S", "stop"])
@pytest.mark.parametrize(
    ("socket", "engine"), [*(("qmp", each) for each in ENGINES), ("gdb", "direct"), ("gdb", "stop")]
)
def test_a_paused_guest_is_left_paused_and_we_say_so(socket, engine, how):
    options = {"ready": None} if how == "-S" else {}
    with cases_guest("last-call", *["-S"] * (how == "-S"), gdb=True, **options) as guest:
        if how == "stop":
            guest.monitor.execute("stop")
        before = guest.monitor.human("info registers")
        message = fails(
            "record", f"--{socket}", getattr(guest, socket), "--engine", engine, "-d", 0.2
        )
        assert "left paused" in message
        assert guest.status != "running" and guest.monitor.human("info registers") == before


@contextmanager
def between_stops(sampler, guest):
    """Keep the sampler of engine `stop` suspended, at a moment when it is not holding the guest."""

    def suspend_if_idle():
        if sampler.status() != psutil.STATUS_SLEEPING:
            return False
        sampler.suspend()
        wait_until(lambda: is_suspended(sampler.pid), "the sampler to stop")
        # By the second answer, QEMU has also read any request to stop that was on its way.
        if guest.status == guest.status == "running":
            return True
        sampler.resume()
        return False

    wait_until(suspend_if_idle, "a moment between two samples")
    try:
        yield
    finally:
        sampler.resume()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_pause_by_someone_else_is_respected_and_not_sampled(engine, start):
    with cases_guest("last-call") as guest:
        recorder = start("record", "--qmp", guest.qmp, "--engine", engine, "-r", 10)
        wait_for_samples()
        # QEMU tells nobody of a pause that falls within a hold of engine `stop`.
        with between_stops(sampler_of(recorder), guest) if engine == "stop" else nullcontext():
            guest.monitor.execute("stop")
        wait_until(lambda: "paused" in Path("log").read_text(), "the notice")
        time.sleep(1)
        assert guest.status == "paused"
        guest.monitor.execute("cont")
        wait_for_samples(until=lambda profile: longest_gap_s(profile) > 0.9)
        recorder.terminate()
        assert recorder.wait(timeout=60) == 0 and guest.status == "running"
    assert recording().recording.paused > 0.9


@pytest.mark.parametrize("engine", ENGINES)
def test_a_guest_started_with_capital_s_is_recorded_once_it_is_resumed(engine, start):
    with cases_guest("last-call", "-S", "-smp", 2, ready=None) as guest:
        recorder = start("record", "--qmp", guest.qmp, "--engine", engine)
        wait_until(lambda: "paused" in Path("log").read_text(), "the notice")
        guest.monitor.execute("cont")
        wait_for_samples(until=has_leaves("never_returns"))
        recorder.terminate()
        assert recorder.wait(timeout=60) == 0
    assert "kernel_main;ends_in_call;never_returns " in run("export").stdout or engine == "monitor"
    assert "never_returns" in run("report").stdout


def test_our_stub_is_taken_away_afterwards():
    with cases_guest("last-call") as guest:
        before = guest.monitor.execute("query-chardev")
        record(guest, "--engine", "stop", samples=1)
        labels = [each["label"] for each in guest.monitor.execute("query-chardev")]
    assert [label for label in labels if not label.startswith("#")] == [
        each["label"] for each in before
    ]


def test_a_traced_vcpu_is_served_while_the_sampler_waits_for_qemu(start):
    """SIGCONT traps the vCPU. QEMU then says that it is ending, and waits for that vCPU."""
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp, "-r", 10)
        wait_for_samples()
        guest.process.send_signal(signal.SIGCONT)
        guest.process.terminate()
        guest.process.wait(timeout=60)
        assert recorder.wait(timeout=60) == 0


@pytest.mark.parametrize("port", ["i386", "aarch64"])
def test_a_guest_that_is_reset_while_we_hold_it_runs_on(port):
    with (
        port_guest(port, port_kernel(port)) as guest,
        closing(open_guest(Target(qmp=Address(str(guest.qmp))))) as ours,
    ):
        with ours.stopped():
            guest.monitor.execute("system_reset")
            wait_until(lambda: guest.status == "prelaunch", "the reset")
        assert guest.status == "running"
