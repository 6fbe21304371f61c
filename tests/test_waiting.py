"""`record --waiting`, the views of it, and how well a guest's own account of its threads is met."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.kvm import QEMU_ENGINES, kvm_qemu, on_kvm_or_slow
from support.phases import Progress
from support.product import fails, record, recorder, recording, report, run
from support.qemu import QEMU, major_version
from support.threads import (
    ASLEEP,
    BUSY,
    THREADED_CPUS,
    describe,
    thread_totals,
    threads_guest,
    threads_kernel,
)


def has_waits(count):
    return lambda profile: profile.waits and len(profile.waits.stack) >= count


def test_waiting_is_kept_apart_from_cpu_time_and_every_verb_reads_it():
    with threads_guest(inside=True) as guest:
        assert "No description" in fails("record", "--waiting", "--qmp", guest.qmp)
        describe()
        record(guest, "-o", "plain", samples=10)
        record(guest, "--waiting", "--waiting-rate", 200, until=has_waits(1000))
    assert "has no waiting" in fails("report", "plain", "--waiting")
    assert not thread_totals().keys() & set(ASLEEP) and "[ready]" not in run("export").stdout
    assert thread_totals("--waiting").keys() == set(BUSY)
    assert "2 threads that slept throughout" in run("report", "--waiting").stderr
    assert thread_totals("--waiting", "--sleepers").keys() == {*BUSY, *ASLEEP}
    (line,) = run("export", "--waiting", "--thread", "backup").stdout.splitlines()
    assert line.startswith("launch;back_up;copy_between;acquire;give_way;switch_to;[blocked] ")
    assert thread_totals("--waiting", "--sleepers", "--focus", "[ready]").keys() == set(BUSY)

    cpu, waiting, wall = report(), report("--waiting"), report("--wall")
    cpu_ns = 1e9 * cpu["total"] / cpu["recording"]["achieved_rate"]
    assert wall["unit"] == "nanoseconds"
    assert wall["total"] == pytest.approx(waiting["total"] + cpu_ns)
    run("flame", "--wall", "-o", "wall.html")
    run("export", "--wall", "-o", "wall.pb.gz")
    assert "give_way" in run("diff", "--waiting", "--json", *["guestprof.data"] * 2).stdout

    run("export", "--wall", "--sleepers", "-o", "wall.trace.json")
    events = json.loads(Path("wall.trace.json").read_text())["traceEvents"]
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    assert tracks.keys() >= {*BUSY, *ASLEEP}
    for track in tracks.values():
        ends = []
        for each in (e for e in events if e["ph"] == "X" and e["tid"] == track):
            ends = [end for end in ends if end > each["ts"] + 0.01]
            ends.append(each["ts"] + each["dur"])
            assert ends[-1] <= min(ends) + 0.01, "slices must nest"


def assert_threads_get_their_time(guest, kernel, engine):
    """Each thread's share of the CPU is within 2 points, and its waiting within 5%.

    Of 20,000 samples a share deviates by at most 0.35 points. Rounds differ in weight, so 8,000
    tell as much as 7,000 equal ones. The thread that waits least, 53% of the time, then gets that
    with a deviation of 1.1% of it.
    """
    progress = Progress(guest, kernel)
    flags = "--engine", engine, "-r", 2000, "--waiting", "--waiting-rate", 500
    with recorder("--qmp", guest.qmp, *flags) as call:
        call.file.wait_for(until=has_waits(1))
        before = progress.read()
        call.file.wait_for(20_000, until=has_waits(5 * 8000))
        after = progress.read()
    ticks = np.subtract(after, before)[1 : 1 + len(BUSY)]
    shares, running, waiting = ticks / ticks.sum(), thread_totals(), thread_totals("--waiting")
    cpu_error = abs(np.array([running[each] for each in BUSY]) / running.total() - shares).max()
    true_ns = (1 - shares) * 1e9 * recording().recording.duration
    waiting_error = abs(np.array([waiting[each] for each in BUSY]) / true_ns - 1).max()
    print(f"CPU share off by {100 * cpu_error:.2f} points, and waiting by {waiting_error:.1%}")
    assert cpu_error <= 0.02 and waiting_error <= 0.05


@pytest.mark.accuracy
@pytest.mark.slow
@pytest.mark.parametrize("engine", ["inside", "direct"])
@pytest.mark.parametrize("cpu", THREADED_CPUS)
def test_threads_get_their_time(cpu, engine):
    if (cpu, engine) == ("riscv64", "direct") and major_version(QEMU) < 8:
        pytest.skip("Engine direct needs QEMU 8.1 for RISC-V.")
    describe(cpu=cpu)
    with threads_guest(cpu) as guest:
        assert_threads_get_their_time(guest, threads_kernel(cpu), engine)


@pytest.mark.accuracy
@pytest.mark.slow
@pytest.mark.parametrize("engine", QEMU_ENGINES)
@on_kvm_or_slow
def test_threads_get_their_time_under_kvm(engine):
    describe()
    with kvm_qemu(engine, "-kernel", threads_kernel()) as guest:
        assert_threads_get_their_time(guest, threads_kernel(), engine)
