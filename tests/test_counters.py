"""`stats` on bare guests and on this machine, and `record --counter`."""

import json
import os
import re
import shlex
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import forked
from support.guests import GCC, address_of, build
from support.ports import port_guest, port_kernel
from support.product import (
    GUESTPROF,
    cases_guest,
    cases_kernel,
    qemu_command,
    record,
    recording,
    run,
)
from support.qemu import Guest, wait_until
from support.terminal import Tmux

from guestprof.counters.changes import changes
from guestprof.counters.model import Counter, Value
from guestprof.counters.opening import Counters, Sources
from guestprof.counters.spec import Spec, parse_spec
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Metric
from guestprof.guest_os.linux.processes import census
from guestprof.guest_os.linux.procfs import ShellProc
from guestprof.shell.local import LocalShell
from guestprof.vmm.qemu.metrics import kvm_table

EVENTS = 123_457


@pytest.fixture(scope="module")
def guest():
    with Guest("-kernel", build("counts.c"), ready="counts: done", gdb=True) as guest:
        yield guest


def by_name(printed):
    return {each["name"]: each for each in json.loads(printed)["counters"]}


@pytest.mark.parametrize(
    ("spec", "value"),
    [
        ("hits", EVENTS),
        ("balance", -EVENTS),
        ("narrow", -5),
        ("huge", 0xFEDCBA9876543210),
        ("by_remainder:6", EVENTS // 7),
        ("by_remainder[0]", EVENTS // 7 + 1),
        ("by_remainder:sum", EVENTS),
        ("grid:5", 65535),
        ("four_bytes:2", 3),
        ("users", -3),
        ("cpus.depth:2", -7),
        ("cpus[2].depth", -7),
        ("cpus[2].name:0", 70),
        ("cpus[2].name[1]", 9),
        ("cpus[2].name:sum", 79),
        ("cpus.name[0]:2", 70),
        ("cpus.name:sum", 84),
        ("grid[1][2]", 65535),
        ("grid[1]:2", 65535),
        ("private_hits", 2 * EVENTS),
        ("calls", EVENTS),
    ],
)
def test_a_variable_is_read_exactly(cli, guest, spec, value):
    assert cli("stats", "get", f"symbol:{spec}", "--qmp", guest.qmp).out == f"{value}\n"


def test_every_way_to_the_guest_and_a_scope_flag(cli, guest):
    for way in ("--gdb", guest.gdb), ("--pid", guest.pid):
        assert cli("stats", "get", "symbol:cpus.faults", "--scope", 0, *way).out == "41153\n"
        assert guest.status == "running"
    rows = by_name(cli("stats", "get", "symbol:four_*", "--json", "--qmp", guest.qmp).out)
    assert [each["value"] for each in rows.values()] == [1, 2, 3, 4]
    assert "symbol:hits" in cli("stats", "list", "symbol", "-e", build("counts.c")).out
    found = json.loads(cli("stats", "providers", "--json", "--qmp", guest.qmp).out)["providers"]
    assert {each["name"] for each in found if each["available"]} == {"symbol", "vm", "host"}


@pytest.mark.parametrize("name", ["i386", "aarch64", "cortex-m", "riscv64"])
def test_other_cpus(cli, name):
    with port_guest(name, port_kernel(name, "counts.c")) as guest:
        guest.wait_for("counts: done")
        assert cli("stats", "get", "symbol:hits", "--qmp", guest.qmp).out == f"{EVENTS}\n"
        assert guest.status == "running"


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ("symbols:hits", "Nearest: symbol"),
        ("symbol:hist", "Nearest: hits"),
        ("vm:cpu_tim", "Nearest: cpu_time"),
        ("vm:cpu_time:9", "Nearest: 0"),
        ("host:forkz", "Nearest: forks"),
        ("host:threads", "Write host:threads:PID"),
        ("symbol:by_remainder:7", "from 0 to 6"),
        ("symbol:cpus.name:2", "an array within an array"),
        ("symbol:cpus.name", "an array within an array"),
        ("symbol:cpus[3].depth", "from 0 to 2"),
        ("symbol:cpus[-1].depth", "element -1 of an array of 3"),
        ("symbol:cpus[1].depth[1].x", "cpus[1].depth is an integer"),
        ("symbol:cpu[1].depth", "Nearest: cpus"),
        ("symbol:ratio", "not an integer"),
        ("vm:disk.reads:vdz", "no scope"),
        ("vm:kvm.exits", "runs under tcg"),
    ],
)
def test_what_is_not_there_is_an_error_and_no_value(cli, guest, spec, said):
    printed = cli("stats", "get", spec, "--qmp", guest.qmp, status=1)
    assert said in printed.err and not printed.out


def test_a_stale_file_or_an_unmapped_variable_gives_no_value(cli, guest, monkeypatch):
    monkeypatch.setattr("guestprof.guest_os.variables.PATIENCE_S", 0.1)
    stale = build("counts.c", compiler=GCC)
    assert not cli("stats", "get", "symbol:hits", "--qmp", guest.qmp, "-e", stale, status=1).out
    far = build("counts.c", flags=("-DFAR",), compiler=GCC)
    with Guest("-kernel", far, ready="counts: done") as small:
        assert "not mapped" in cli("stats", "get", "symbol:far", "--qmp", small.qmp, status=1).err


def test_debug_tells_what_was_chosen_and_what_was_refused(guest):
    told = run("stats", "providers", "--debug", "--qmp", guest.qmp).stderr
    assert "The provider vm is open" in told and "guest is not tried" in told
    told = run("stats", "get", "symbol:*rat*", "--debug", "--qmp", guest.qmp, status=1).stderr
    assert "leaves out ratio: ratio is not an integer" in told
    misplaced = ("-e", f"{build('counts.c')}@0x1000", "--qmp", guest.qmp)
    told = run("stats", "get", "symbol:hits", "--debug", *misplaced, status=1).stderr
    assert told.count("at the bias 0x1000: refused") == 1


def test_watch_gives_a_line_of_json_for_each_interval_until_its_count(guest):
    flags = ("--json", "--interval", 0.1, "--count", 3, "--qmp", guest.qmp)
    lines = run("stats", "watch", "symbol:spins", *flags).stdout.splitlines()
    first, second, third = (by_name(line)["symbol:spins"] for line in lines)
    assert (first["after"], second["after"]) == (second["before"], third["before"])


def test_run_gives_changes_and_rates_and_passes_the_status_on(guest):
    specs = (
        "symbol:spins",
        "symbol:hits",
        "vm:cpu_time",
        "vm:qemu.resident",
        "vm:tcg",
        "host:forks",
    )
    command = ("sh", "-c", "echo noise; sleep 0.5; exit 7")
    result = run("stats", "run", *specs, "--json", "--qmp", guest.qmp, "--", *command, status=7)
    rows, seconds = by_name(result.stdout), json.loads(result.stdout)["seconds"]
    assert (
        seconds >= 0.5 and rows["symbol:hits"]["change"] == 0 and rows["host:forks"]["change"] > 0
    )
    spins = rows["symbol:spins"]
    assert spins["change"] == spins["after"] - spins["before"] > 1000
    assert spins["rate"] == pytest.approx(spins["change"] / spins["seconds"])
    assert 0 < rows["vm:cpu_time"]["change"] < 1.1e9 * rows["vm:cpu_time"]["seconds"]
    assert (rows["vm:qemu.resident"]["kind"], rows["vm:qemu.resident"]["rate"]) == ("gauge", None)
    assert rows["vm:tcg.blocks"]["after"] > 0
    assert "Cannot run" in run("stats", "run", "--", "no-such-program", status=127).stderr


def test_qemu_counts_the_timers_interrupts():
    """The guest is paused for both readings, so that the two counters cover the same time."""

    def served_so_far():
        address = address_of(cases_kernel(), "ticks")
        return int(guest.monitor.human(f"xp /1gx {address:#x}").split()[-1], 16)

    with cases_guest("bare-stub") as guest:
        wait_until(served_so_far, "the first tick")
        guest.monitor.execute("stop")
        before = served_so_far()
        flags = "vm:interrupts.i8259:0", "symbol:ticks", "--json", "--qmp", str(guest.qmp)
        command = "sh", "-c", "touch begun; until [ -e done ]; do sleep 0.02; done"
        with forked.Call(["stats", "run", *flags, "--", *command]) as call:
            wait_until(Path("begun").exists, "the command")
            guest.monitor.execute("cont")
            wait_until(lambda: served_so_far() > before + 100, "the timer's interrupts")
            guest.monitor.execute("stop")
            Path("done").touch()
            printed = call.wait(timeout=60)
        raised, served = (each["change"] for each in by_name(printed.stdout).values())
        assert served == served_so_far() - before
    # At the first reading, one may have been in its handler and one more waiting.
    assert served <= raised + 2


def test_kvms_statistics_by_vcpu():
    stats = [
        {"name": "exits", "type": "cumulative", "exponent": 0},
        {"name": "wait", "type": "cumulative", "exponent": -6, "base": 10, "unit": "seconds"},
        {"name": "spread", "type": "log2-histogram", "exponent": 0},
    ]
    values = [{"name": "exits", "value": 9}, {"name": "wait", "value": 2}]
    results = [{"provider": "kvm", "qom-path": "/b", "stats": values}]
    table = kvm_table(
        {"target": "vcpu", "stats": stats}, results, [{"qom-path": "/b", "cpu-index": 1}]
    )
    assert {m.name: parts for m, parts in table.items()} == {
        "kvm.exits": {"1": 9},
        "kvm.wait": {"1": 2000},
    }


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("symbol:mm::FAULTS", Spec("symbol", "mm::FAULTS")),
        ("symbol:mm::FAULTS:3=gauge", Spec("symbol", "mm::FAULTS", "3", "gauge")),
        ("1::2", Spec("guest", "1", "2")),
        ("guest:1:7:2", Spec("guest", "1:7", "2")),
    ],
)
def test_specs(text, spec):
    assert parse_spec(text) == spec


def change_of(values, bits=16, kind=None):
    counter = Counter("symbol", Metric("n", kind=kind, modulus=1 << bits))
    (change,) = changes({counter: Value(at, {"": each})} for at, each in enumerate(values))
    return change


@given(st.integers(0, 65535), st.lists(st.integers(0, 16000), min_size=1))
def test_wrap_around_is_taken_out(start, steps):
    values = [(start + sum(steps[:n])) % 65536 for n in range(len(steps) + 1)]
    change = change_of(values)
    assert (change.amount, change.is_gauge, change.doubt) == (sum(steps), False, None)


def test_a_variable_that_falls_is_a_gauge_and_a_counter_that_falls_has_no_change():
    assert change_of([50, 90, 40])[1:5] == (True, 50, 40, -10)
    reset = change_of([5000, 20], bits=64, kind="counter")
    assert reset.amount is None and reset.doubt.code == "counter-reset"


def test_a_process_of_this_machine(cli):
    with open(os.devnull, "w") as file:
        before = int(cli("stats", "get", f"host:io.write_bytes:{os.getpid()}").out)
        file.write("x" * 3_000_000)
    assert 3e6 <= int(cli("stats", "get", f"host:io.write_bytes:{os.getpid()}").out) - before < 4e6
    assert "no process" in cli("stats", "pstat", 2**31, status=1).err


def test_a_system_with_nothing_but_a_shell_still_shows_its_processes():
    class Bare(LocalShell):
        def start(self, command):
            return super().start(f"PATH=/nowhere; {command}")

    (ours,) = census(ShellProc(Bare()), os.getpid()).processes
    assert (ours.pid, ours.parent) == (os.getpid(), os.getppid()) and ours.resident_bytes > 1 << 20


class MadeUpMotor(LocalShell):
    """Its `stats` prints what the format's description says. No real Motor OS has been met."""

    def start(self, command):
        rows = "METRIC_ID METRIC VALUE\r\n7 syscalls 900\r\n[kernel] noise\r\n8 page faults 12\r\n"
        answers = {
            "stats providers": "\x1b[1mPROVIDER_ID NAME TRANSPORT\x1b[0m\n1 kernel syscall\n",
            "stats list": "PROVIDER_ID METRIC_ID PROVIDER METRIC\n1  7  kernel  syscalls\n"
            "1  8  kernel  page faults\n",
            "stats get 1::2": rows,
            "ps": "PID\tNAME\n2\tsys-io\x07\n",
            "stats get 1:7": "4500\n",
            "stats get 1:8": "panicked at 12\n",
        }
        known = command in answers
        return super().start(f"printf %s {shlex.quote(answers[command])}" if known else "exit 1")


def test_motor_os_stats_pass_through():
    with Sources(shell=MadeUpMotor()) as sources:

        def values(text):
            reading = Counters(sources, [parse_spec(text)]).read_all()
            return {counter.name: value.number for counter, value in reading.items()}

        assert values("1::2") == {"guest:kernel.syscalls:2": 900, "guest:kernel.page faults:2": 12}
        assert values("1:7") == values("guest:kernel.syscalls") == {"guest:kernel.syscalls": 4500}
        for text, said in ("1:8", "not one number"), ("1:9", "Nearest: 1:"), ("1:7:5", "refused"):
            with pytest.raises(GuestprofError, match=said):
                values(text)


def test_motor_os_programs_pass_through_as_text_only(cli, monkeypatch):
    for module in ("shells", "dump_process"):
        monkeypatch.setattr(f"guestprof.ops.{module}.open_shell", lambda *_: MadeUpMotor())
    way = ("--guest", "serial:made-up")
    assert cli("stats", "ps", *way).out == "PID     NAME\n2       sys-io\\x07\n"
    assert "only text" in cli("stats", "ps", "--json", *way, status=1).err
    assert "Motor OS's kernel, by syscall" in cli("stats", "providers", *way).out
    assert "mdbg print-stacks 2" in cli("dump", "--process", 2, *way, status=1).err


def test_watch_in_a_real_terminal(guest):
    with closing(Tmux(120, 30)) as tmux:
        specs = ("symbol:spins", "host:forks", "--qmp", str(guest.qmp), "--interval", "0.2")
        tmux.enter(shlex.join([*GUESTPROF, "stats", "watch", *specs]) + "; echo status $?")
        tmux.wait_for(r"symbol:spins .*/s")
        tmux.wait_for(rf"\n *{guest.pid} .*%.* MiB .*qemu")
        tmux.keys("s")
        tmux.wait_for("sort by CPU")
        tmux.keys("q")
        tmux.wait_for("status 0")
    assert guest.status == "running"


@pytest.mark.parametrize("engine", ["direct", "stop"])
def test_counters_are_stored_along_a_recording(cli, guest, engine):
    specs = [f"--counter={each}" for each in ("symbol:spins", "symbol:hits", "vm:qemu.resident")]

    def has_three_readings(profile):
        return any(
            each.name == "symbol:spins" and len(set(each.values)) >= 3 for each in profile.counters
        )

    for _ in range(2):
        assert "warning" not in record(
            guest, "--engine", engine, *specs, samples=20, until=has_three_readings
        )
    spins, hits, resident = sorted(
        recording().counters, key=lambda c: (c.is_gauge, c.name[7] == "h")
    )
    assert set(hits.values) == {EVENTS} and resident.is_gauge and not spins.is_gauge
    assert spins.values == sorted(spins.values) and spins.times_ns == sorted(set(spins.times_ns))
    assert spins.times_ns[0] < recording().samples.time_ns[-1] < spins.times_ns[-1]
    assert re.search(r"\d .* symbol:spins", cli("diff").out)


def test_a_launched_guests_counter_covers_exactly_the_work_that_is_typed():
    markers = ("--start-on", "prompt> ", "--send", "work", "--stop-on", "finished")
    specs = ("--counter", "symbol:sink=gauge", "--counter", "vm:cpu_time")
    run("record", *markers, *specs, "--", *qemu_command("shell", "-serial", "stdio"))
    profile = recording()
    sink, time = sorted(profile.counters)
    assert sink.values[0] != sink.values[-1] and not profile.recording.warnings
    assert 0 < time.values[-1] - time.values[0] <= 1.1 * (time.times_ns[-1] - time.times_ns[0])
    told = run("record", "--counter", "symbol:snk", "--", *qemu_command("shell"), status=1).stderr
    assert "Nearest: sink" in told
