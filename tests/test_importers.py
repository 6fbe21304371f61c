"""Other tools' files."""

import codecs
import gzip
import json
import os
import re
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.guests import address_of
from support.product import GUESTPROF
from support.programs import AT_ZERO, link, return_address

from guestprof import api
from guestprof.analysis.functions import hottest_functions
from guestprof.analysis.named import named_stacks
from guestprof.analysis.regrouping import sample_groups
from guestprof.analysis.viewer_data import viewer_data
from guestprof.errors import GuestprofError
from guestprof.importers import source
from guestprof.importers.load import load_profile
from guestprof.output.folded import folded
from guestprof.output.pprof import pprof

TRACE = Path(__file__).with_name("data") / "tracing-flame-0.2.0.folded"
PERF = """\
my prog  71 [001] 10.000000:     250000 cpu-clock:
\tffffffff81000010 do_read+0x10 ([kernel.kallsyms])
\t    55550000a0 std::vector<int>::at(int) const+0x20 (/opt/my app (v2)/prog)
\t    55550000f0 main+0x9 (/opt/my app (v2)/prog)

swapper     0 [000] 10.000250:     250000 cpu-clock:
\tffffffff81000099 default_idle+0x9 ([kernel.kallsyms])

my prog  71 [001] 10.000500:     250000 cpu-clock:
\t    7f00000010 [unknown] (/lib/libc.so.6)
\t    55550000f0 main+0x9 (/opt/my app (v2)/prog)

"""
TEXTS = {
    "folded": "main;read 30\nmain;café 12\nmain 3\n",
    "tracing-flame": "ThreadId(1)-main 5\nThreadId(1)-main; a::f:src/x.rs:3; a::g:src/x.rs:9 70\n",
    "perf script": PERF,
}


def perfcore(*events):
    common = {"pid": 40, "tid": 40, "timestamp": 5000, "lost_samples": 0, "stack": []}
    return json.dumps({"strings": [], "events": [common | each for each in events]})


def stacks(data, with_idle=False):
    profile = load_profile(data.encode() if isinstance(data, str) else data)
    return named_stacks(profile, with_idle).weights


def functions(printed):
    return {row["name"]: row for row in json.loads(printed.out)["functions"]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("main;foo::<[u8; 2]> 5", {("main", "foo::<[u8; 2]>"): 5}),
        ("a;b 1\na;b 2\n# note 9\n", {("a", "b"): 3}),
        ("a;b 0.5\na 1.25", {("a", "b"): 0.5, ("a",): 1.25}),
        ("main;sys_[k];copy_[i] 2", {("main", "sys", "copy"): 2}),
        ("a;operator new(unsigned long) 7", {("a", "operator new(unsigned long)"): 7}),
        ("a;b 10 30\na;c 5 1\n", {("a", "b"): 30, ("a", "c"): 1}),
        ("ThreadId(1)-main;app::outer;app::read 18", {("app::outer", "app::read"): 18}),
        ("all-threads; m::f:C:\\src\\x.rs:4 9", {("m::f",): 9}),
    ],
)
def test_lines_as_other_tools_write_them(text, expected):
    assert stacks(text) == expected


def test_a_function_that_recurses_counts_once():
    (row,) = hottest_functions(named_stacks(load_profile(b"a;a;a 10")))
    assert (row.name, row.own, row.total) == ("a", 10, 10)


def test_a_thread_is_no_frame_and_its_weight_is_time(cli):
    Path("file").write_text("ThreadId(1)-main; work 1500000000")
    assert cli("report", "file").out.splitlines()[3].split() == [
        *["1.5", "s", "100.0%"] * 2,
        "work",
    ]


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize(
    "respelled",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("cp1252"),
        lambda text: re.sub(r" (\d+)$", r"\t\1", text, flags=re.M).encode(),
        lambda text: f"\n\n{text}\n \n".encode(),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: gzip.compress(text[:20].encode()) + gzip.compress(text[20:].encode()),
    ],
)
def test_a_file_saved_another_way_reads_as_the_clean_one(kind, respelled):
    profile = load_profile(respelled(TEXTS[kind]))
    assert (profile.origin, profile.recording.warnings) == (kind, [])
    assert named_stacks(profile, True).weights == stacks(TEXTS[kind], True)


def _with_bad_checksum(packed):
    return packed[:-8] + bytes(4) + packed[-4:]


def _codes(profile):
    return [notice.code for notice in profile.recording.notices]


@pytest.mark.parametrize(
    ("damage", "fewest", "most"),
    [
        (lambda packed: packed[: len(packed) // 2], 9_000, 11_000),
        (lambda packed: packed[:-3], 20_000, 20_000),
        (lambda packed: packed + b"junk after the end", 20_000, 20_000),
        (lambda packed: packed + packed[:10] + b"\xff" * 50, 20_000, 20_000),
        (_with_bad_checksum, 10_000, 20_000),
    ],
)
def test_the_start_of_a_damaged_gzip_file_is_read(damage, fewest, most):
    text = "".join(f"main;f{n} 1000\n" for n in range(20_000))
    profile = load_profile(damage(gzip.compress(text.encode())))
    weights = named_stacks(profile, True).weights
    assert fewest <= len(weights) <= most and set(weights.values()) == {1000}
    assert _codes(profile) == ["gzip-damaged"]


def test_a_small_gzip_file_is_refused_only_if_its_data_is_damaged():
    packed = gzip.compress(b"a;b 5\n")
    assert _codes(load_profile(packed + bytes(512))) == []
    assert _codes(load_profile(packed + b"junk")) == ["gzip-damaged"]
    with pytest.raises(GuestprofError, match="not a profile"):
        load_profile(_with_bad_checksum(packed))


def test_each_kind_of_warning_has_its_own_code():
    sample = {"type": "sample", "stack": [4096], "lost_samples": 5}
    two_events = "a 1 1.0: cpu-clock:\n\t1 f (m)\n\na 1 2.0: faults:\n\t1 f (m)\n\n"
    for text, codes in (
        ("a;b 1 2\na;c 3 4\nnoise\n", ["folded-two-weights", "lines-skipped"]),
        (two_events, ["perf-several-events"]),
        (
            perfcore(sample, {"type": "sample"}),
            ["perfcore-events-skipped", "perfcore-samples-lost"],
        ),
    ):
        assert _codes(load_profile(text.encode())) == codes


@pytest.mark.parametrize("kind", TEXTS)
def test_debug_says_which_format_a_file_was_taken_for(cli, kind):
    Path("file").write_bytes(gzip.compress(TEXTS[kind].encode("utf-16")))
    log = cli("export", "--debug", "file").err
    assert re.search(f"debug: importers: file is read as `?{kind}", log)
    assert "decompressed" in log and "decoded as utf-16" in log


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a;b 5\nlogin:\n", "Line 2 of file is skipped: it is not a stack followed by a weight."),
        ("a;b 5\n" + "usb: port 1\n" * 3, "Line 2 of file, and 2 more like it, is skipped"),
        (PERF + "noise!\n", "Line 13 of file is skipped: it is neither a sample's header nor"),
        (PERF.rstrip(), "Line 11 of file is skipped: the file ends in the middle of its sample"),
    ],
)
def test_debug_says_why_a_line_was_skipped(cli, text, said):
    Path("file").write_text(text)
    assert said in cli("export", "--debug", "file").err
    assert "debug" not in cli("export", "file").err


def test_debug_says_why_an_event_was_skipped(cli):
    sample = {"type": "sample", "stack": [4096]}
    Path("file").write_text(perfcore(sample, {"type": "mmap"}, {**sample, "stack": [-7]}))
    log = cli("export", "--debug", "file").err
    assert "Event 2 of file is skipped: it lacks the key 'ptr'." in log
    assert "Event 3 of file is skipped: it has a value that cannot be used (-7)." in log


def test_debug_names_only_the_first_skipped_lines(cli):
    Path("file").write_text("a;b 5\n" + "noise\n" * 1000)
    log = cli("export", "--debug", "file").err
    assert log.count(" is skipped") == source.MOST_SKIPS_LOGGED
    assert log.count("only counted") == 1 and "Lines skipped: 1000." in log


def test_noise_and_a_cut_line_cost_one_warning(cli):
    noise = "[   12.500000] usb 1-1: new device number 2\nlogin: \n"
    Path("file").write_text(f"a;b 5\n{noise}a;c 7\na;")
    printed = cli("export", "file")
    assert printed.out == "a;b 5\na;c 7\n"
    assert (
        printed.err
        == "warning: file: skipped 3 lines that could not be read; the first is line 2.\n"
    )


def test_the_real_trace_needs_no_editing(cli):
    printed = cli("report", TRACE, "--json")
    rows = functions(printed)
    assert set(rows) == {f"app::{n}" for n in ("profiling_root", "serve", "read_block", "copy out")}
    assert json.loads(printed.out)["unit"] == "nanoseconds" and not printed.err
    # Fifteen runs of 3 ms and 1 ms, five of them on the second thread.
    assert rows["app::read_block"]["self_seconds"] == pytest.approx(0.045, rel=0.08)
    assert rows["app::copy out"]["self_seconds"] == pytest.approx(0.015, rel=0.08)
    assert rows["app::serve"]["self_margin"] is None
    second = functions(cli("report", TRACE, "--json", "--thread", 2))
    assert second["app::read_block"]["self_seconds"] == pytest.approx(0.015, rel=0.08)
    graph = cli("flame", TRACE).out
    assert "ThreadId" not in graph and "outside spans (left out)" in graph and " ms, " in graph
    assert 'data-name="ThreadId(1)-main"' in cli("flame", TRACE, "--split-by", "thread").out


def test_perf_script_gives_modes_cpus_programs_and_time(cli):
    assert stacks(PERF) == {
        ("main", "std::vector<int>::at(int) const", "do_read"): 1,
        ("main", "[libc.so.6]"): 1,
    }
    Path("file").write_text(PERF)
    assert functions(cli("report", "file", "--json"))["main"]["total_seconds"] == pytest.approx(
        5e-4
    )
    assert cli("export", "file", "--user", "--program", "my prog").out == "main;[libc.so.6] 1\n"
    assert cli("export", "file", "--cpu", 0, "--idle").out == "default_idle 1\n"


def test_a_real_perf_recording_agrees_with_perf_report():
    Path("w.c").write_text(
        "volatile long s; void leaf(int n) { while (n--) s++; }"
        "void other(void) { for (int n = 0; n < 2e7; n++) s++; }"
        "int main(void) { leaf(5e7); other(); }"
    )

    def output(command):
        return subprocess.run(command.split(), check=True, capture_output=True, timeout=90).stdout

    output("cc -O0 -g w.c -o w")
    output("perf record -o perf.data -N -g -e cpu-clock:u ./w")
    theirs = output("perf report -i perf.data --stdio --no-children -g none -F sample,sym").decode()
    counts = {name: int(n) for n, name in re.findall(r"(\d+) +\[\.\] (leaf|other)\b", theirs)}
    assert len(counts) == 2
    for fields in ("", "-F +srcline", "-F comm,tid,ip,sym", "--header --ns"):
        profile = load_profile(output(f"perf script -i perf.data {fields}"))
        rows = {row.name: row for row in hottest_functions(named_stacks(profile))}
        assert {name: rows[name].own for name in counts} == counts, fields
        assert rows["main"].total >= sum(counts.values()) - 2 and not profile.recording.warnings


def test_a_source_line_of_perfs_may_have_no_file():
    profile = load_profile(b"w 1 2.5: 1 cpu-clock:\n\t1ab78 _dl_start_user+0x0 (ld.so)\n  :0\n\n")
    assert profile.locations[0].frames[0][:2] == ("_dl_start_user", None)
    assert not profile.recording.warnings


def test_perfcore_is_named_from_a_kernel_and_a_sysroot(cli):
    Path("root/bin").mkdir(parents=True)
    kernel, program = link("kern", *AT_ZERO), link("ls", *AT_ZERO).rename("root/bin/ls")

    def stack(file, name, base):
        return [
            base + address_of(file, f"{name}_leaf"),
            base + return_address(file, f"{name}_leaf"),
        ]

    def starts(kind, base):
        return (
            {"type": kind, "executable": "/bin/ls", "parent_pid": 1},
            {"type": "mmap", "ptr": base + 0x1000, "size": 0x1000, "name": "/bin/ls: .text"},
            {"type": "mmap", "ptr": base, "size": 0x1000, "name": "/bin/ls: .rodata"},
        )

    text = perfcore(
        *starts("process_create", 0x1000_0000),
        {"type": "sample", "stack": stack(program, "ls", 0x1000_0000)},
        {"type": "malloc", "ptr": 1, "size": 8, "stack": stack(program, "ls", 0x1000_0000)},
        *starts("process_exec", 0x5000_0000),
        {"type": "sample", "stack": stack(program, "ls", 0x5000_0000)},
        {"type": "sample", "stack": stack(kernel, "kern", 0x20_0020_0000)},
        {
            "type": "sample",
            "stack": [0xDEADC0DE, 0xDEADC0DE, *stack(program, "ls", 0x5000_0000)[1:]],
        },
    )
    Path("perfcore").write_bytes(gzip.compress(text.encode()))
    assert cli("export", "perfcore", "--sysroot", "root", "-e", kernel).out.splitlines() == [
        "kern_outer;kern_inner;kern_leaf 1",
        "ls_outer;ls_inner;[kernel] 1",
        "ls_outer;ls_inner;ls_leaf 2",
    ]
    bare = cli("export", "perfcore")
    assert "[ls] 2" in bare.out and "--sysroot" in bare.err
    with pytest.warns(api.GuestprofWarning) as heard:
        api.load("perfcore", elf=kernel)
    assert "perfcore-files-missing" in [each.message.notice.code for each in heard]
    log = cli("export", "--debug", "perfcore", "-e", kernel).err
    assert "Accepted bias 0x2000200000 for kern" in log
    assert "There is no file for ls: none that was given is it, and there is no sysroot." in log
    Path("cut").write_text(text[:-30])
    assert "skipped 1 event" in cli("export", "cut").err


@pytest.mark.parametrize(
    ("content", "looks_like"),
    [
        (b"PERFILE2" + bytes(99), "perf script -i"),
        (b"\x28\xb5\x2f\xfd....", "zstd"),
        (b'<?xml version="1.0"?><svg >', "SVG"),
        (b'{"traceEvents": []}', "JSON"),
        (b"a;b\na;c\n", "no weight"),
        (b"Dear reader,\nthis is a letter.\n", "starts 'Dear reader,'"),
        (bytes(range(256)), "binary"),
        (b"a;b 0\n", "no weight"),
    ],
)
def test_a_file_of_another_kind_is_named(cli, content, looks_like):
    Path("file").write_bytes(content)
    assert looks_like in cli("report", "file", status=1).err


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: b"a" * (source.LONGEST_LINE + (2 << 20)), "longer than 16 MiB"),
        (lambda: b"a;" * source.DEEPEST_STACK + b"b 1", "deeper than 20,000"),
        (lambda: gzip.compress(b"a;b 1\n" * 1_000_000) * 400, "over 2 GiB"),
        (lambda: b"a;b 9223372036854775807\na;c 9\n", "add up"),
    ],
)
def test_limits_are_refused(make, limit):
    with pytest.raises(GuestprofError, match=limit):
        load_profile(make())


def test_the_deepest_stack_goes_through_every_output(cli):
    Path("file").write_text(";".join(f"f{n % 7}" for n in range(source.DEEPEST_STACK)) + " 3")
    for verb in ("report --tree", "flame", "flame -o x.html", "export -o x.pb.gz", "diff file"):
        cli(*verb.split(), "file")
    assert cli("export", "file").out.strip() == Path("file").read_text()


def test_a_failed_write_leaves_the_old_file_whole():
    Path("graph.svg").write_text("old")
    limited = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *GUESTPROF]
    result = subprocess.run(
        [*limited, "flame", TRACE, "-o", "graph.svg"], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1 and "Cannot write graph.svg" in result.stderr
    assert os.listdir() == ["graph.svg"] and Path("graph.svg").read_text() == "old"


frames = st.from_regex(r"[A-Za-z_][\w:<>&é]{0,8}", fullmatch=True)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.lists(frames, min_size=1, max_size=5), st.integers(1, 10**12))))
def test_folded_stacks_survive_export_and_import(lines):
    expected = Counter({("main", "f"): 1})
    for path, weight in lines:
        expected[tuple(path)] += weight
    text = "main;f 1\n" + "".join(f"{';'.join(path)} {weight}\n" for path, weight in lines)
    assert stacks(text) == expected
    assert stacks(folded(named_stacks(load_profile(text.encode())))) == stacks(text)


SAMPLE = {"type": "sample", "stack": [0x20_0020_1000, 4096]}
MAPPED = {"type": "mmap", "ptr": 4096, "size": 99, "name": "a: .text"}


@given(
    st.sampled_from([*TEXTS.values(), perfcore(MAPPED, SAMPLE, SAMPLE)]),
    st.lists(st.tuples(st.integers(0, 600), st.integers(0, 9), st.binary(max_size=4)), max_size=6),
    st.booleans(),
)
def test_no_damage_crashes_a_reader_or_what_follows(text, edits, is_packed):
    data = bytearray(gzip.compress(text.encode(), mtime=0) if is_packed else text.encode())
    for at, length, junk in edits:
        data[at % len(data) : at % len(data) + length] = junk
    with suppress(GuestprofError):
        profile = load_profile(bytes(data))
        total = sum(named_stacks(profile, True).weights.values())
        assert total == pytest.approx(profile.total)
        assert sum(viewer_data(profile, True).entries["weight"]) == pytest.approx(total)
        assert pprof(profile, sample_groups(profile, True), [])
