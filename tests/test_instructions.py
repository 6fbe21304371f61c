"""`record --event instructions`, `--repeatable` and `--stop-at`, on real QEMU."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.counted import WORK, counted_command, own_counts
from support.guests import physical_stacks
from support.linux import debian_kernel
from support.ports import CPUS
from support.product import fails, recorder, recording, report, run, script
from support.qemu import QEMU, wait_until
from support.qemu_releases import NEWEST, RELEASES
from support.simulated import sampled

from guestprof import api
from guestprof.profile.exact_counts import Counts, with_exact_counts

COUNT = ("record", "--event", "instructions")
ROUNDS = 20_000


def count(*flags, cpu="x86_64", defines=(), more=()):
    told = run(*COUNT, *flags, "--", *counted_command(cpu, ROUNDS, *defines), *more).stderr
    return recording(), told


def _on_every_release(cpu):
    """The oldest and the newest release have the two kinds of counter, and of callback."""
    quick = (RELEASES[0], NEWEST) if cpu in ("x86_64", "riscv64") else (RELEASES[0],)
    for each in RELEASES:
        marks = () if each in quick else pytest.mark.slow
        yield pytest.param(cpu, each, id=f"{cpu}-qemu{each}", marks=marks)


@pytest.mark.parametrize(
    ("cpu", "release"),
    [each for cpu in ("x86_64", *CPUS) for each in _on_every_release(cpu)],
    indirect=["release"],
)
def test_known_functions_are_counted_exactly(cpu, release):
    profile, told = count("--repeatable", "--period", 5000, "--stop-at", "finish", cpu=cpu)
    counts = own_counts(profile)
    assert (counts["straight"], counts["with_device"]) == (400 * ROUNDS + 100, 13 * ROUNDS)
    assert "finish" not in counts and "\nwarning" not in told
    stacks = physical_stacks(profile)
    by_caller = Counter()
    for (names, is_whole), weight in stacks.items():
        if names[-1] == "straight":
            by_caller[names[-2] if is_whole else "?"] += weight / counts["straight"]
    assert abs(by_caller["thrice"] - 0.75) < 0.04 and abs(by_caller["once"] - 0.25) < 0.04


@pytest.mark.parametrize("runs", [3, pytest.param(10, marks=pytest.mark.slow)])
def test_a_guest_with_a_timer_repeats_exactly(runs):
    def folded():
        profile, told = count("--repeatable", *WORK, defines=["TIMER"])
        assert "may differ" not in told and own_counts(profile)["on_timer"] > 100
        return own_counts(profile), physical_stacks(profile)

    first = folded()
    busy = subprocess.Popen(["sh", "-c", "while :; do :; done"])
    try:
        assert all(folded() == first for _ in range(runs - 1))
    finally:
        busy.kill()
        busy.wait(timeout=30)
    assert first[0]["straight"] == 400 * ROUNDS


def test_one_percent_in_one_function_is_found_from_one_run_a_side(cli):
    for longer in 0, 1:
        count("--repeatable", *WORK, defines=["TIMER", f"LONGER={longer}"])
    found = json.loads(cli("diff", "--json").out)
    verdicts = {
        (row["name"], kind): row[kind]["verdict"]
        for row in found["functions"]
        for kind in ("self", "total")
        if row[kind]["verdict"] != "unclear"
    }
    assert {name for name, _ in verdicts} == {"straight"} and verdicts["straight", "self"] == "more"
    assert found["unit"] == "instructions" and found["exact"]
    assert found["functions"][0]["self"]["change"] == 4 * ROUNDS
    first_line = cli("diff").out.splitlines()[0]
    assert re.match(
        r"After is slower: \+0\.9% in all.* More in 1 function: straight \(\+80,000 ", first_line
    )
    assert "straight +1.0%" not in cli("diff", "--fail-above", 2).err
    assert "the whole +0.9%" in cli("diff", "--fail-above", 0.5, status=1).err
    # Filters go by the sampled stacks, so what they leave is no longer exact.
    focused = json.loads(cli("diff", "--json", "--focus", "once").out)
    assert not focused["exact"] and focused["whole"]["verdict"] == "unclear"


def test_a_guest_that_exits_at_once_is_counted_to_its_end():
    device = "-device", "isa-debug-exit,iobase=0xf4"
    profile, told = count("--period", 10**9, defines=["EXIT"], more=device)
    counts = own_counts(profile)
    assert counts["straight"] == 400 * ROUNDS + 100 and counts["finish"] > 0
    assert profile.recording.ended_by == "guest exit" and "Give --repeatable" in told
    (end,) = (each for each in report("--stack-ends")["stack_ends"] if each["name"] == "straight")
    assert end["reason"] == "not-sampled" and "--period" in end["remedy"]


@pytest.mark.parametrize("release", [RELEASES[0], NEWEST], indirect=True)
def test_two_vcpus_lose_no_count(release):
    profile, told = count(*WORK, defines=["TWICE"], more=("-smp", "2"))
    assert own_counts(profile)["straight"] == 800 * ROUNDS and "2 vCPUs may take turns" in told


def test_every_reading_verb_knows_the_unit(cli):
    api.record(
        counted_command("x86_64", ROUNDS),
        event="instructions",
        repeatable=True,
        start_at="work",
        stop_at="finish",
    )
    table = cli("report").out
    assert re.match(r"[\d,]+ instructions, 1 vCPU, a stack every 250,000", table)
    assert "8,000,000" in table and "±" not in table and "Time" not in table
    found = json.loads(cli("report", "--json").out)
    assert found["unit"] == "instructions" and found["functions"][0]["self_seconds"] is None
    listing = cli("annotate", "straight").out
    assert "8,000,000 instructions" in listing and listing.count("80,000") >= 100
    assert "exact only to its block" not in listing
    cli("flame", "-o", "graph.svg")
    assert re.search(r"straight \([\d,]+ instructions, ", Path("graph.svg").read_text())
    for format in "folded", "speedscope", "trace-event":
        assert "weights are instructions" in cli("export", "--format", format, "-o", "out").err
    cli("export", "--format", "pprof", "-o", "out")
    assert b"instructions" in subprocess.check_output(["zcat", "out"], timeout=30)
    Path("times.folded").write_text("main 5\n")
    assert "same --event" in cli("diff", "guestprof.data", "times.folded", status=1).err


def test_stop_at_ends_a_recording_of_time_too():
    """Ticks find the vCPU at the entry of `finish` for as long as QEMU is translating that."""
    command = counted_command("x86_64", 500_000, "LONG_ENTRY")
    told = run("record", "--rate", 5000, *WORK, "--", *command).stderr
    profile = recording()
    assert profile.unit == "samples" and profile.recording.ended_by == "marker", told
    # Between the return from `work` and the call of `finish`, only `kernel_main` itself runs.
    assert {names[2:3] for names, _ in physical_stacks(profile)} - {()} == {("work",)}


def test_stop_at_ends_a_recording_without_stacks():
    command = counted_command("x86_64", 500_000, "LONG_ENTRY")
    run("record", "--rate", 5000, "--no-stacks", *WORK, "--", *command)
    shares = own_counts(recording())
    assert shares["straight"] and "finish" not in shares


def test_a_stop_that_is_never_reached_is_warned_of():
    profile, told = count("--stop-at", "0x123", "-d", 0.3)
    assert "never reached 0x123" in told and profile.has_exact_counts
    assert "timing has set the start or the end" in told


def test_a_killed_qemu_leaves_estimates_that_say_so():
    command = counted_command("x86_64", ROUNDS)
    with recorder("--event", "instructions", "--", *command, "-pidfile", "pid") as call:
        call.file.wait_for(until=lambda profile: profile.total > 10**7)
        os.kill(int(Path("pid").read_text()), signal.SIGKILL)
        wait_until(lambda: not call.is_running, "the recorder to end")
    assert "estimates from the samples" in call.result.stderr
    assert run("report").stdout.startswith("About ")


def test_a_qemu_without_plugins_is_a_clear_error():
    refusal = 'case "$*" in *-plugin*) echo "qemu: -plugin: invalid option" >&2; exit 1;; esac'
    qemu = script(refusal, f'exec {shutil.which(QEMU)} "$@"', name=QEMU)
    message = fails(*COUNT, "--", qemu, *counted_command("x86_64", ROUNDS)[1:])
    assert "does not load TCG plugins" in message and "--enable-plugins" in message


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--event instructions --qmp socket", "needs a command"),
        ("--event instructions --rate 10 -- true", "--rate is for samples of time"),
        ("--period 1000 -- true", "--period goes with --event instructions"),
        ("--stop-at f --stop-on x -- true", "not both"),
        ("--stop-at f --engine stop -- true", "needs engine inside"),
        ("--repeatable --pid 1", "need a command"),
    ],
)
def test_flags_that_do_not_go_together(cli, flags, complaint):
    assert complaint in cli("record", *flags.split(), status=2).err


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=30),
    st.lists(st.integers(1, 10**12), min_size=3, max_size=3),
)
def test_joining_keeps_every_count_and_invents_no_caller(drawn, amounts):
    paths = [("a", "f"), ("b", "f"), ("a", "g"), ("h", "a")]
    profile = sampled(paths, drawn)
    names = [each.frames[0].function for each in profile.locations]
    counted = np.array([names.index(name) for name in "fgh"])
    zeros = np.zeros(3, np.int64)
    joined = with_exact_counts(profile, Counts(counted, zeros, zeros, zeros, np.array(amounts)))
    assert own_counts(joined) == dict(zip("fgh", amounts, strict=True))
    seen = {paths[each] for each in drawn}
    for (path, _), weight in physical_stacks(joined).items():
        assert path in seen or not any(each[-1] == path[-1] for each in seen)
        if path == ("a", "f"):
            share = drawn.count(0) / (drawn.count(0) + drawn.count(1))
            assert abs(weight - share * amounts[0]) <= len(drawn)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_linux_repeats_from_reset_to_init():
    linux, totals = debian_kernel(), []
    command = [QEMU, "-nic", "none", "-display", "none", *map(str, linux.arguments("forks"))]
    command[command.index("-append") + 1] += " nokaslr"
    for _ in range(2):
        flags = "--repeatable", "-e", linux.vmlinux, "--stop-at", "run_init_process"
        run(*COUNT, *flags, "--", *command, "-smp", 1, timeout=400)
        profile = recording()
        assert profile.recording.ended_by == "marker"
        totals.append(profile.total)
        assert own_counts(profile)["start_kernel"] > 100
    print("Instructions from reset to init:", totals)
    assert abs(totals[0] - totals[1]) <= 0.001 * totals[0]
