"""The guest is left as it was found, whatever happens to the recorder."""

import os
import random
import signal
import time
from pathlib import Path

import psutil
import pytest
from support.phases import Progress, phases_kernel
from support.product import ENGINES, cases_guest, fails, qemu_command, record, recording, run
from support.qemu import Guest, wait_until

from guestprof.qemu.launch import is_alive

# As fast as each engine goes, so that a signal is likely to find the guest held.
FLAT_OUT = ("-r", 50_000)


def assert_makes_progress(guest):
    wait_until(lambda: guest.status == "running", "the guest to run", timeout=10)
    progress = Progress(guest, phases_kernel())
    before = progress.read()[0]
    wait_until(lambda: progress.read()[0] > before + 100, "the guest to work", timeout=10)


def wait_for_samples():
    wait_until(
        lambda: Path("guestprof.data").exists() and Path("guestprof.data").stat().st_size, "samples"
    )


def sampler_of(recorder):
    children = psutil.Process(recorder.pid).children()
    return next(each for each in children if "guestprof.capture.sampler" in each.cmdline())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_recording_whole(number, engine, start):
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp, "--engine", engine, "-r", 2000)
        wait_for_samples()
        os.killpg(recorder.pid, number)
        assert recorder.wait(timeout=30) == 0
        assert_makes_progress(guest)
    assert recording().recording.ended_by == "interrupt"


@pytest.mark.parametrize("engine", ["direct", "stop"])
@pytest.mark.parametrize("victim", ["recorder", "sampler", "both"])
def test_sigkill_at_any_moment_leaves_the_guest_running(victim, engine, start):
    delays = random.Random(f"{victim} {engine}")
    with Guest("-kernel", phases_kernel()) as guest:
        for _ in range(4):
            Path("guestprof.data").unlink(missing_ok=True)
            recorder = start("record", "--qmp", guest.qmp, "--engine", engine, *FLAT_OUT)
            wait_for_samples()
            time.sleep(delays.uniform(0, 0.05))
            if victim != "recorder":
                sampler_of(recorder).kill()
            if victim != "sampler":
                recorder.kill()
            recorder.wait(timeout=60)
            assert_makes_progress(guest)
            assert recording().total


@pytest.mark.parametrize("socket", ["qmp", "gdb"])
def test_the_guardian_resumes_a_guest_that_is_certainly_stopped(socket):
    with Guest("-kernel", phases_kernel(), gdb=True) as guest:
        child = os.fork()
        if child == 0:
            from guestprof.qemu.address import Address
            from guestprof.qemu.vm import Target, Vm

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
        sampler_of(recorder).kill()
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


@pytest.mark.parametrize("engine", ["direct", "stop"])
def test_suspending_the_recorder_does_not_hold_the_guest(engine, start):
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp, "--engine", engine)
        wait_for_samples()
        os.killpg(recorder.pid, signal.SIGSTOP)
        assert_makes_progress(guest)
        os.killpg(recorder.pid, signal.SIGCONT)
        recorder.terminate()
        assert recorder.wait(timeout=30) == 0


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
