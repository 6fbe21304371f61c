"""Faults at random moments, against real QEMU. The seeds are fixed; the timing is the host's."""

import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
from support.library import assert_library_is_at_rest
from support.phases import assert_makes_progress, phases_kernel
from support.product import ENGINES, recording, run, sampler_of, wait_for_samples
from support.qemu import Guest, wait_until

from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.vmm.qemu.vm import Vm

DATA = Path("guestprof.data")
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP)


@pytest.fixture(scope="module")
def guest():
    with Guest("-kernel", phases_kernel(), inside=True) as guest:
        yield guest


def begin(start, guest, engine, **options):
    """As fast as the engine goes, so that a fault is likely to find the guest held."""
    DATA.unlink(missing_ok=True)
    return start("record", "--qmp", guest.qmp, "--engine", engine, "-r", 50_000, **options)


def signal_at_random(start, guest, engine, number, chance):
    recorder, has_samples = begin(start, guest, engine), chance.random() < 0.6
    if has_samples:
        wait_for_samples()
    else:  # While it attaches.
        wait_until(lambda: sampler_of(recorder), "the sampler")
    time.sleep(chance.uniform(0, 0.05 if has_samples else 0.4))
    if number == signal.SIGKILL and chance.random() < 0.5:
        sampler_of(recorder).kill()
    os.killpg(recorder.pid, number)
    if number == signal.SIGSTOP:  # As Ctrl-Z does.
        assert_makes_progress(guest)
        os.killpg(recorder.pid, signal.SIGCONT)
        recorder.terminate()
    status = recorder.wait(timeout=60)
    assert_makes_progress(guest)
    if engine == "inside":
        assert_library_is_at_rest(guest)
    assert "Traceback" not in Path("log").read_text()
    if has_samples:
        about = recording().recording
        assert (status, about.ended_by) == (0, "interrupt") or number == signal.SIGKILL


@pytest.mark.parametrize("engine", ENGINES)
def test_each_signal_at_a_random_moment(start, guest, engine):
    chance = random.Random(engine)
    for number in (*SIGNALS, signal.SIGKILL):
        signal_at_random(start, guest, engine, number, chance)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("half", range(2))
def test_two_hundred_kills(start, guest, half):
    chance = random.Random(half)
    for count in range(100):
        number = chance.choice([*SIGNALS, *[signal.SIGKILL] * 3])
        signal_at_random(start, guest, ENGINES[count % len(ENGINES)], number, chance)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("part", range(5))
def test_five_hundred_kills_under_engine_inside(start, guest, part):
    chance = random.Random(part)
    for _ in range(100):
        signal_at_random(start, guest, "inside", signal.SIGKILL, chance)


@pytest.mark.parametrize("engine", ENGINES)
def test_qemu_is_reset_and_then_killed(start, engine):
    chance = random.Random(engine)
    with Guest("-kernel", phases_kernel()) as guest:
        recorder = begin(start, guest, engine)
        wait_for_samples()
        time.sleep(chance.uniform(0, 0.05))
        guest.monitor.execute("system_reset")
        wait_until(lambda: guest.console.count("running") == 2, "the guest to boot again")
        time.sleep(chance.uniform(0, 0.05))
        assert recorder.poll() is None, Path("log").read_text()
        guest.process.kill()
        assert recorder.wait(timeout=60) == 0, Path("log").read_text()
    assert recording().recording.ended_by == "guest exit"


@pytest.mark.parametrize("engine", ENGINES)
def test_a_second_recorder_works_or_says_why_and_harms_nothing(start, engine):
    with Guest("-kernel", phases_kernel(), "-qmp", "unix:other,server=on,wait=off") as guest:
        first = start("record", "--qmp", guest.qmp, "--engine", engine)
        wait_for_samples()
        second = ("record", "--qmp", guest.folder / "other", "-d", 0.3, "-o", "second")
        if engine == "monitor":
            run(*second)
        else:
            run(*second, "--engine", engine, status=1)
            assert "Not using engine" in run(*second).stderr or engine == "stop"
        assert_makes_progress(guest)
        first.terminate()
        assert first.wait(timeout=60) == 0
        assert_makes_progress(guest)
    assert recording().total and recording("second").total


def test_a_guest_that_someone_resumes_within_a_stop_sample_goes_on_running():
    with Guest("-kernel", phases_kernel()) as guest, Vm(Target(Address(str(guest.qmp)))) as vm:
        for _ in range(3):
            with vm.stub().held():
                guest.monitor.execute("cont")
            time.sleep(0.1)
            assert_makes_progress(guest)
            vm.drain()
            assert vm.is_running()


@pytest.mark.parametrize("engine", ENGINES)
def test_the_disk_fills(start, guest, engine):
    recorder = begin(start, guest, engine)
    # The limit holds for the log too, which has to fit.
    wait_for_samples(until=lambda _: DATA.stat().st_size > 2000)
    room = DATA.stat().st_size + random.Random(engine).randrange(1, 500)
    resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, (room, room))
    assert (
        recorder.wait(timeout=60) == 1 and "Cannot write guestprof.data" in Path("log").read_text()
    )
    assert_makes_progress(guest)
    assert recording().total
