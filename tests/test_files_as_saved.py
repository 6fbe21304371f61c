"""Other tools' files as their users really have them, and files that would use up the memory."""

import gzip
import resource
from pathlib import Path

import pytest
from support.product import run
from support.simulated import save, shuffled

from guestprof import api
from guestprof.importers import weighted_lines
from guestprof.profile.format import NODES, pack_chunk


def perf_sample(heading, function, indent="\t"):
    return f"{heading}\n{indent}401000 {function} (/bin/x)\n{indent}401100 main (/bin/x)\n\n"


def leaves(text, **options):
    Path("file").write_bytes(text.encode())
    weights = api.stacks(api.load("file", **options))
    return {path[-1]: weight for path, weight in weights.items()}


def test_perf_samples_weigh_what_their_periods_do():
    early = [perf_sample(f"app 5 1.00000{n}: {n} cycles:P: ", "startup") for n in range(1, 10)]
    late = [perf_sample(f"app 5 1.{n}00000: 3000000 cycles:P: ", "crunch") for n in range(1, 4)]
    assert leaves("".join(early + late)) == {"startup": 45, "crunch": 9_000_000}


def test_both_kinds_of_core_count_and_a_flag_picks_an_event(cli):
    events = {"big": "cpu_core/cycles/P", "small": "cpu_atom/cycles/P", "miss": "cache-misses"}
    counts = {"big": 6, "small": 4, "miss": 2}
    text = "".join(
        perf_sample(f"app 5 [000] 1.0{n}: 1000 {event}: ", name)
        for name, event in events.items()
        for n in range(counts[name])
    )
    assert leaves(text) == {"big": 6, "small": 4}
    for name in ("small", "miss"):
        folded = cli("export", "file", "--format", "folded", "--perf-event", events[name]).out
        assert folded == f"main;{name} {counts[name]}\n"


@pytest.mark.parametrize(
    ("thread", "indent", "end"), [("app", "", "\n"), ("app", "\t", "\r"), ("#1 worker", "\t", "\n")]
)
def test_perf_script_however_it_was_saved(thread, indent, end):
    samples = [perf_sample(f"{thread} 5 1.0{n}: 10 cycles: ", f"f{n}", indent) for n in range(3)]
    assert leaves("".join(samples).replace("\n", end)) == {"f0": 1, "f1": 1, "f2": 1}


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("_ZN6Kernel6Region4sizeEv", "Kernel::Region::size()"),
        ("_ZN6kernel2mm5alloc17h0123456789abcdefE", "kernel::mm::alloc"),
        ("_RNvNtCs1234_6kernel2mm5alloc", "kernel::mm::alloc"),
        ("_Reset_Handler", "_Reset_Handler"),
    ],
)
def test_mangled_names_are_demangled(name, shown):
    assert leaves(f"main;{name} 1\n") == {shown: 1}
    assert leaves(perf_sample("app 5 1.0: 10 cycles: ", name)) == {shown: 1}


def test_equal_stacks_that_lie_far_apart_count_together(monkeypatch, cli):
    monkeypatch.setattr(weighted_lines, "_HELD_BYTES", 0)
    filler = f"main;{'x' * 1000} 1\n" * 3000
    assert leaves(f"main;a 1\n{filler}main;a 2\n") == {"a": 3, "x" * 1000: 3000}
    assert cli("export", "file", "--format", "folded").out.startswith("main;a 3\n")


def test_a_list_of_symbols_behind_the_kernel_logs_prefixes(cli):
    lines = [f"ffffffff8100{n}000 T function{n}\n" for n in range(3)]
    logged = "".join(f"[    0.12345{n}] {line}" for n, line in enumerate(lines))
    Path("log").write_text("at 0xffffffff81001010\n")
    for name, text in ("clean", "".join(lines)), ("logged", logged):
        Path(name).write_text(text)
        assert "function1" in cli("symbolize", "--symbols", name, "log").out


def test_a_small_file_that_unpacks_beyond_the_memory_is_refused():
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    Path("perfcore.gz").write_bytes(
        gzip.compress(b'{"strings": [], "events": [') + gzip.compress(b"{}," * (1 << 22)) * 125
    )
    recording = save(shuffled({"main": 1}), Path("recording"))
    recording.write_bytes(recording.read_bytes() + pack_chunk(NODES, bytes(1 << 24)) * 80)
    for name in ("perfcore.gz", "recording"):
        assert "512 MiB" in run("report", name, status=1, preexec_fn=cap).stderr
