"""Spans of C and C++ guests."""

import json
import re
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from support.guests import GCC, address_of, binutil, build
from support.ports import PORTS, port_kernel
from support.product import GUESTPROF, fails, recording, report, run, script
from support.programs import ZIG
from support.qemu import HEADLESS, QEMU, Guest, wait_until

import guestprof.guest_trace
from guestprof.guest_trace.instrumented import qualified_name

INCLUDE = f"-I{Path(guestprof.guest_trace.__file__).parent}"
ROUNDS = 400
ACPI_TIMER_HZ = 3_579_545


def kernel(*flags):
    return build("spans.c", "second_cpu.S", flags=(INCLUDE, *flags), compiler=GCC)


def traced(file, options, *flags):
    """The spans by name, the guest's own variables, and what the user was told."""
    command = [QEMU, *HEADLESS, "-serial", "stdio", "-smp", 2, "-kernel", file, "-append", options]
    return traced_command(command, *flags)


def traced_command(command, *flags):
    command = [*command, "-qmp", "unix:qmp,server=on,wait=off"]
    flags = ("--stop-on", "spans: done", "--keep-running", *flags)
    with open("log", "w") as log:  # QEMU would hold a pipe open.
        command = [*GUESTPROF, "trace", *flags, "--", *map(str, command)]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=180)
    told = Path("log").read_text()
    assert "Wrote" in told and "error" not in told, told
    pid = re.search(r"--pid (\d+)", told)[1]
    try:
        specs = "symbol:spent:sum", "symbol:traps", "symbol:waited_*"
        found = run("stats", "get", *specs, "--qmp", "qmp", "--json")
    finally:
        subprocess.run(["kill", pid], check=True, timeout=30)
    own = {each["metric"]: each["value"] for each in json.loads(found.stdout)["counters"]}
    own["tick_ns"] = 1e9 / int(re.search(r"ticks at ([\d,]+) Hz", told)[1].replace(",", ""))
    return {each["name"]: each for each in report()["spans"]}, own, told


def assert_right(spans, own, cpus, unit):
    calls = {name: each["calls"] for name, each in spans.items()}
    rounds = dict.fromkeys(["serve", "read_block", "copy out"], cpus * ROUNDS)
    assert calls == rounds | {"serve_trap": own["traps"]} and own["traps"] > 20
    for name, units in ("read_block", 3), ("copy out", 1):
        assert spans[name]["p50_ns"] == pytest.approx(units * unit * own["tick_ns"], rel=0.05)
        assert spans[name]["p50_ns"] <= spans[name]["p99_ns"] <= spans[name]["max_ns"]
    assert spans["serve"]["total_ns"] == pytest.approx(own["spent"] * own["tick_ns"], rel=0.05)
    totals = {row["name"]: row["total"] for row in report()["functions"]}
    assert totals["serve"] == pytest.approx(spans["serve"]["total_ns"], rel=0.001)


def test_nested_spans_with_interrupts_on_two_vcpus():
    spans, own, told = traced(kernel(), "smp clocks")
    assert "warning" not in told and "; 0 lost" in told
    assert_right(spans, own, cpus=2, unit=250_000)
    lines = run("export", "--split-by", "cpu").stdout
    assert "cpu0;serve;read_block;serve_trap " in lines and "cpu1;serve;copy out " in lines
    assert not re.search("cpu1.*serve_trap", lines)
    # The ACPI timer is an independent clock, and unlike interrupts it loses nothing on a busy host.
    waited_s = own["waited_ticks"] * own["tick_ns"] / 1e9
    assert waited_s == pytest.approx(own["waited_acpi_ticks"] / ACPI_TIMER_HZ, rel=0.02)
    assert own["traps"] / 500 / recording().recording.duration < 1.05
    assert re.search(r"800 .* read_block", run("report").stdout.partition("p99")[2])


@pytest.mark.parametrize(
    ("name", "hz", "unit"), [("aarch64", 62.5e6, 10_000), ("riscv64-flat", 1e7, 1000)]
)
def test_other_cpus(name, hz, unit):
    port = PORTS[name]
    command = [f"qemu-system-{port.qemu}", *HEADLESS, *port.machine, "-serial", "stdio"]
    spans, own, _ = traced_command([*command, "-kernel", port_kernel(name, "spans.c")])
    assert round(1e9 / own["tick_ns"]) == hz
    assert spans.pop("copy out")["calls"] == spans["serve_trap"]["calls"] == ROUNDS
    assert spans["read_block"]["p50_ns"] == pytest.approx(3 * unit * own["tick_ns"], rel=0.05)
    assert spans["serve"]["total_ns"] == pytest.approx(own["spent"] * own["tick_ns"], rel=0.05)


def test_riscv_without_mcounteren_traps_unless_the_documented_clock_is_chosen():
    manual = (Path(__file__).parents[1] / "docs/spans.md").read_text()
    settings = re.findall(r"#define (GUESTPROF_CLOCK\S*) (.*)", manual)
    chosen = tuple(f"-D{name}={value}" for name, value in settings)
    assert len(chosen) == 2
    machine = [*HEADLESS, *PORTS["riscv64-flat"].machine, "-serial", "stdio"]

    def run_with(*flags):
        file = port_kernel("riscv64-flat", "span_clock.c", flags=("-DNO_COUNTERS", *flags))
        return ["qemu-system-riscv64", *machine, "-kernel", file]

    counted = run("stats", "get", "symbol:traps", "--start-on", "spans: done", "--", *run_with())
    assert counted.stdout.split()[-1] == "20"
    spans, own, _ = traced_command(run_with(*chosen))
    assert (own["traps"], spans["work"]["calls"], own["tick_ns"]) == (0, 10, 100)
    assert 10 * 1000 * 100 <= spans["work"]["total_ns"] <= own["spent"] * 100


def test_with_too_small_a_ring_kept_and_lost_events_add_up():
    _, own, told = traced(kernel("-DGUESTPROF_EVENTS=16", "-DQUICK_CALLS=50000"), "smp")
    about = report()["recording"]
    assert about["events_lost"] > 0 and "Raise GUESTPROF_EVENTS from 16" in told
    events = 2 * (2 * (3 * ROUNDS + 50_000) + own["traps"])
    assert about["events_kept"] + about["events_lost"] == events


def test_a_span_survives_a_context_switch_only_with_the_hook():
    spans, _, told = traced(kernel(), "threads")
    assert (
        "warning" not in told and "Still open at the end, and not counted as calls: second" in told
    )
    assert (spans["first"]["calls"], spans["second"]["calls"]) == (ROUNDS, ROUNDS - 1)
    paths = {
        line.rpartition(" ")[0]
        for line in run("export", "--split-by", "thread").stdout.splitlines()
    }
    assert paths == {"thread-1;first", "thread-2;second", "thread-2;second;read_block"}
    assert "define GUESTPROF_THREAD()" in traced(kernel("-DNO_THREAD_HOOK"), "threads")[2]


def test_a_paused_guest_gives_what_its_rings_hold_and_is_left_as_it_was():
    with Guest("-kernel", kernel(), ready="spans: done") as guest:
        guest.monitor.execute("stop")

        def memory():
            guest.monitor.human(f'pmemsave 0x100000 0x600000 "{Path("memory").absolute()}"')
            return Path("memory").read_bytes()

        before = memory()
        run("trace", "--qmp", guest.qmp, "-d", 0.1)
        assert guest.status == "paused" and memory() == before
        assert {each["name"]: each["calls"] for each in report()["spans"]}["serve"] == ROUNDS
        assert "No span began" in fails("trace", "--qmp", guest.qmp, "--while", "true")


@pytest.mark.parametrize(("offset", "value"), [(16, 1 << 40), (64 + 32 * 7, 12345)])
def test_a_damaged_ring_is_an_error(offset, value):
    with Guest("-kernel", kernel(), ready="spans: done") as guest:
        ring = address_of(kernel(), "guestprof_rings")
        place = int(guest.monitor.human(f"gpa2hva {ring + offset:#x}").split()[-1], 16)
        with open(f"/proc/{guest.pid}/mem", "r+b", buffering=0) as memory:
            memory.seek(place)
            memory.write(struct.pack("<Q", value))
        assert "ring of CPU 0 is damaged" in fails("trace", "--qmp", guest.qmp, "-d", 0.5)


def test_a_killed_trace_opens(start):
    with Guest("-kernel", kernel(), "-append", "endless") as guest:
        tracer = start("trace", "--qmp", guest.qmp)
        wait_until(Path("guestprof.data").exists, "the first save")
        tracer.send_signal(signal.SIGKILL)
        tracer.wait(timeout=30)
        assert guest.status == "running"
    assert "never finished" in report()["recording"]["warnings"][0]
    for partial in Path().glob(".*.partial"):
        partial.unlink()


def test_a_file_without_rings_is_refused_before_qemu_starts():
    qemu = script("touch started", name=QEMU)
    assert "GUESTPROF_ENABLED" in fails("trace", "-e", build("counts.c"), "--", qemu)
    assert not Path("started").exists()


@pytest.mark.parametrize("language", ["-xc -std=c99", "-xc++ -std=c++11 -fno-exceptions"])
@pytest.mark.parametrize("compiler", [GCC[:1], (*ZIG, "-target", "x86_64-freestanding-none")])
def test_the_header_needs_no_library_and_is_nothing_when_off(cli, compiler, language):
    cli("trace", "--header", "-o", "guestprof.h")
    body = "extern int n; int n; void f(void); void f(void) { %s n++; { %s n *= 3; } }\n"
    spans = body % ("GUESTPROF_FUNCTION();", 'GUESTPROF_BLOCK("b");')

    def compiled(text, *flags):
        Path("a.c").write_text(text)
        strict = ("-O2", "-ffreestanding", "-Wall", "-Wextra", "-pedantic", "-Werror")
        command = [*compiler, *language.split(), *strict, *flags, "-c", "a.c", "-o", "a.o"]
        subprocess.run(command, check=True, timeout=120)
        return binutil("objdump", "-d", "a.o")

    source = f'#define GUESTPROF_IMPLEMENTATION\n#include "guestprof.h"\n{spans}'
    assert "rdtsc" in compiled(source, "-DGUESTPROF_ENABLED=1") and not binutil("nm", "-u", "a.o")
    assert compiled(source) == compiled(body % ("", ""))


@pytest.mark.parametrize(
    ("name", "signature", "expected"),
    [
        ("read", "virtual long Disk::read(char*, int) const", "Disk::read(char*, int) const"),
        ("make", "std::map<int, int> *ns::make()", "ns::make()"),
        ("Disk", "Disk::Disk(int)", "Disk::Disk(int)"),
    ],
)
def test_a_cpp_span_is_named_as_a_sampled_function_is(name, signature, expected):
    assert qualified_name(name, signature) == expected
