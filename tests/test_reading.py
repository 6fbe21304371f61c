"""The recording file, `report` and `export`."""

import json
import os
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ElementTree
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.folded import flamegraph_pl
from support.made_up import write_recording
from support.product import GUESTPROF, fails, report, run

from guestprof.analysis.functions import hottest_functions
from guestprof.analysis.named import named_stacks
from guestprof.analysis.tree import call_tree
from guestprof.errors import GuestprofError
from guestprof.notices import ignore
from guestprof.ops.report import ViewOptions, report_profile
from guestprof.output.flame import flame_svg
from guestprof.output.folded import folded
from guestprof.output.report_json import report_json
from guestprof.profile import format
from guestprof.profile.reader import read_recording

STACKS = {("main", "a", "a", "a"): 10, ("main", "b"): 25, ("main",): 5, ("main", "halt"): 60}

names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8).filter(
    lambda name: not name.startswith("[")
)
stack_counts = st.dictionaries(
    st.lists(names, min_size=1, max_size=6).map(tuple), st.integers(1, 9), min_size=1
)


@pytest.fixture
def data():
    return write_recording(STACKS, idle=[("main", "halt")], flush_every=7).read_bytes()


def test_the_table(data):
    assert run("report").stdout == (
        "100 samples in 1.0 s, 1 vCPU, engine direct at 100 Hz, 60.0% idle (left out),\n"
        "100.0% whole stacks\n"
        "\n"
        "Self     %     ±   Time  Total      %     ±   Time  Function\n"
        "  25 62.5% ±15.5 250 ms     25  62.5% ±15.5 250 ms  b\n"
        "  10 25.0% ±15.2 100 ms     10  25.0% ±15.2 100 ms  a\n"
        "   5 12.5% ±13.7  50 ms     40 100.0%  ±8.8 400 ms  main\n"
    )
    lines = run("report", "--sort", "total", "-n", 1, "--idle").stdout.splitlines()
    assert " ".join(lines[4].split()) == "5 5.0% ±6.2 50 ms 100 100.0% ±3.7 1 s main"
    assert "3 more" in lines[5]


def test_the_json_contract(data):
    figures = report()
    assert (figures["unit"], figures["total"], figures["idle"]) == ("samples", 100, 60)
    rows = [(row["name"], row["self"], row["total"]) for row in figures["functions"]]
    assert rows == [("b", 25, 25), ("a", 10, 10), ("main", 5, 40)]
    wanted = {"engine": "direct", "rate": 500, "achieved_rate": 100, "whole_stacks": 1}
    assert figures["recording"].items() >= wanted.items()


def test_a_profile_comes_from_a_name_a_pipe_or_the_default(data):
    Path("guestprof.data").rename("other")
    assert "guestprof record" in fails("report", input="")
    expected = b"main 5\nmain;a;a;a 10\nmain;b 25\n"
    assert run("export", "--format", "folded", "other", text=False).stdout == expected
    assert run("export", "-", input=data, text=False).stdout == expected
    assert run("export", input=data, text=False).stdout == expected
    Path("other").rename("guestprof.data")
    assert run("export", input=b"", text=False).stdout == expected


def test_flamegraph_pl_reads_our_folded_stacks():
    write_recording({("main", "f<[u8; 2]>"): 3, ("main", "cpu 0"): 4, ("main", "two\nlines"): 5})
    theirs = subprocess.run(
        flamegraph_pl(), input=run("export").stdout, capture_output=True, text=True, timeout=30
    )
    assert not theirs.stderr
    for title in ("main (12 samples", "[u8: 2]) (3 samples", "cpu_0 (4 samples"):
        assert title in theirs.stdout


def test_names_stay_text_in_the_terminal():
    write_recording({("[bold]x", "\x1b[2Jwipe\x07"): 1})
    for verb in ("report", "export"):
        shown = run(verb).stdout
        assert "\x1b" not in shown and "\\x1b[2Jwipe\\x07" in shown and "[bold]x" in shown


def test_an_idle_guest_is_explained():
    write_recording({("halt",): 3}, idle=[("halt",)])
    assert "--idle" in run("report").stdout and "--idle" in fails("flame")


def test_outputs_never_replace_a_recording_or_leave_half_a_file(data):
    assert "would be lost" in fails("flame", "-o", "guestprof.data")
    assert "Cannot write" in fails("flame", "-o", "missing/graph.svg")
    assert "SVG" in fails("flame", "-o", "graph.png", status=2)
    assert os.listdir() == ["guestprof.data"] and Path("guestprof.data").read_bytes() == data


def test_a_closed_pipe_is_no_error(data):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*GUESTPROF, "report"],
        stdin=subprocess.DEVNULL,
        stdout=writer,
        stderr=subprocess.PIPE,
        timeout=60,
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\x7fELF" + bytes(60), "an ELF file"),
        (format.MAGIC + b"\x63\0\0\0", "Upgrade"),
        (format.HEADER + b"junk", "damaged"),
    ],
)
def test_files_that_are_no_recording(content, cause):
    Path("file").write_bytes(content)
    assert cause in fails("report", "file")


@pytest.mark.parametrize(
    "arguments",
    [
        ("record", "--rate", "0", "--pid", "1"),
        ("record", "--rate", "nan", "--pid", "1"),
        ("record", "--qmp", "x", "--", "qemu-system-x86_64"),
        ("record", "--qmp", "tcp:localhost:none"),
        ("record", "--qmp", "x", "--start-on", "login"),
        ("record", "--send", "ls", "--", "qemu-system-x86_64"),
        ("record", "--qmp", "x", "-e", f"{sys.executable}@high"),
        ("export", "--format", "nonsense"),
        ("nonsense",),
    ],
)
def test_wrong_usage_exits_2(arguments):
    assert "--help" in fails(*arguments, status=2)


def test_help_loads_no_heavy_library():
    loaded = run("--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in loaded and not any(
        name in loaded for name in ("numpy", "elftools", "capstone", "symbolic")
    )


def test_a_file_cut_at_any_byte_keeps_its_finished_chunks(data):
    totals = []
    for length in range(len(data) + 1):
        with suppress(GuestprofError):
            profile = read_recording(data[:length], "cut")
            totals.append(profile.total)
            assert profile.recording.warnings or profile.recording.ended_by
    assert totals == sorted(totals) and set(totals) == {*range(7, 100, 7), 100}


def test_chunks_and_keys_of_a_later_release_are_passed_over(data):
    later = format.pack_chunk(b"NEW!", b"?") + format.pack_chunk(
        format.INFO, b'{"ended_by": "x", "new": 1}'
    )
    profile = read_recording(data + later, "later")
    assert profile.total == 100 and not profile.recording.warnings


def _recording_of(stacks):
    with tempfile.TemporaryDirectory() as folder:
        return write_recording(stacks, Path(folder, "data"), flush_every=5).read_bytes()


@given(stack_counts)
def test_totals_survive_the_file_and_every_view(stacks):
    named = named_stacks(read_recording(_recording_of(stacks), "made up"))
    total = sum(stacks.values())
    assert named.weights == stacks
    rows = hottest_functions(named)
    assert sum(row.own for row in rows) == total and all(
        row.own <= row.total <= total for row in rows
    )
    assert sum(int(line.rpartition(" ")[2]) for line in folded(named).split("\n")[:-1]) == total
    boxes = ElementTree.fromstring(flame_svg(call_tree(named), "t", "s")).findall(
        ".//*[@data-depth='1']"
    )
    assert sum(int(box.get("data-weight")) for box in boxes) == total


@given(
    st.integers(0, 1000),
    st.integers(0, 1000),
    st.binary(min_size=1, max_size=3) | st.sampled_from([b"null", b"-1", b"[]", b"1e999"]),
)
def test_damage_inside_a_chunk_never_crashes_a_reader(which, where, junk):
    chunks = list(format.unpack_chunks(_recording_of({("a", "b"): 6, ("a", "c"): 6})))
    kind, content = chunks[which % len(chunks)]
    where %= len(content)
    chunks[which % len(chunks)] = kind, content[:where] + junk + content[where + 1 :]
    with suppress(GuestprofError):
        profile = read_recording(
            format.HEADER + b"".join(format.pack_chunk(*each) for each in chunks), "damaged"
        )
        report = report_profile(profile, ViewOptions(with_functions=True), ignore)
        assert json.loads(report_json(report))["total"] > 0
