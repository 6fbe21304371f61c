"""The guest is left as it was found, whatever happens to the recorder."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest
from support.phases import assert_makes_progress, phases_kernel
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
)
from support.qemu import Guest, wait_until

from guestprof.vmm.qemu.launch import is_alive


def test_a_hang_up_ends_the_recording_whole(start):
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp)
        wait_for_samples()
        os.killpg(recorder.pid, signal.SIGHUP)
        assert recorder.wait(timeout=30) == 0
    assert recording().recording.ended_by == "interrupt"


@pytest.mark.parametrize("engine", ["direct", "stop"])
def test_the_samplers_death_leaves_the_guest_running_and_is_told(engine, start):
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp, "--engine", engine, "-r", 50_000)
        wait_for_samples()
        sampler_of(recorder).kill()
        assert recorder.wait(timeout=60) == 1 and "sampler process" in Path("log").read_text()
        assert_makes_progress(guest)
    assert recording().total


@pytest.mark.parametrize("socket", ["qmp", "gdb"])
def test_the_guardian_resumes_a_guest_that_is_certainly_stopped(socket):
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
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp)
        wait_for_samples()
        time.sleep(2.5)
        sampler = sampler_of(recorder)
        recorder.send_signal(signal.SIGSTOP)  # Or it might see its sampler go, and finish the file.
        sampler.kill()
        recorder.kill()
    assert recording().samples.time_ns[-1] > 1.5e9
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
    time.sleep(0.2)
    recorder.send_signal(number)
    wait_until(lambda: not is_alive(build), "the build to end", timeout=30)


@pytest.mark.parametrize("arguments", [(), ("--no-stacks",), ("--engine", "stop")])
def test_a_suspended_qemu_stays_so_and_is_not_sampled(arguments, start):
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp, *arguments)
        wait_for_samples()
        guest.process.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        progress = psutil.Process(guest.pid).cpu_times().user
        time.sleep(1)
        assert psutil.Process(guest.pid).cpu_times().user == progress
        guest.process.send_signal(signal.SIGCONT)
        assert_makes_progress(guest)
        time.sleep(0.3)
        recorder.terminate()
        assert recorder.wait(timeout=30) == 0
    times = recording().samples.time_ns
    assert (times[1:] - times[:-1]).max() > 0.9e9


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


@pytest.mark.parametrize("engine", ENGINES)
def test_a_pause_by_someone_else_is_respected_and_not_sampled(engine, start):
    with cases_guest("last-call") as guest:
        # Slowly, since a pause that falls within a hold of engine `stop` cannot be seen.
        recorder = start("record", "--qmp", guest.qmp, "--engine", engine, "-r", 10)
        wait_for_samples()
        for _ in range(5):
            guest.monitor.execute("stop")
            time.sleep(1)
            if guest.status == "paused":
                break
        assert guest.status == "paused" and "paused" in Path("log").read_text()
        guest.monitor.execute("cont")
        time.sleep(0.5)
        recorder.terminate()
        assert recorder.wait(timeout=30) == 0 and guest.status == "running"
    profile = recording()
    times = profile.samples.time_ns
    assert (times[1:] - times[:-1]).max() > 0.9e9 and profile.recording.paused > 0.9


@pytest.mark.parametrize("engine", ENGINES)
def test_a_guest_started_with_capital_s_is_recorded_once_it_is_resumed(engine, start):
    with cases_guest("last-call", "-S", "-smp", 2, ready=None) as guest:
        recorder = start("record", "--qmp", guest.qmp, "--engine", engine)
        wait_until(lambda: "paused" in Path("log").read_text(), "the notice")
        guest.monitor.execute("cont")
        guest.wait_for("running")
        time.sleep(0.3)
        recorder.terminate()
        assert recorder.wait(timeout=30) == 0
    assert "kernel_main;ends_in_call;never_returns " in run("export").stdout or engine == "monitor"
    assert "never_returns" in run("report").stdout


def test_our_stub_is_taken_away_afterwards():
    with cases_guest("last-call") as guest:
        before = guest.monitor.execute("query-chardev")
        record(guest, "--engine", "stop", seconds=0.2)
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
        guest.process.wait(timeout=20)
        assert recorder.wait(timeout=20) == 0
