"""Reading, showing and comparing benchmark results."""

import io
import json
import random
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.browser import HOSTILE, visit

from guestprof.bench.comparing import compare
from guestprof.bench.doubts import doubts
from guestprof.bench.file import results_text
from guestprof.bench.model import Results, Row, Run, Side
from guestprof.bench.reading import read_results
from guestprof.bench.report import assess
from guestprof.bench.summary import nearest_rank
from guestprof.errors import GuestprofError
from guestprof.output.bench.as_json import report_json
from guestprof.output.bench.plot import report_svg
from guestprof.output.bench.text import report_markdown, report_text

MOTOR = """\
\tRR done: 20000 iterations/sec; 50.000 usec/iteration.
Throughput client => server done: 1000.00MB sent; 200.00 MiB/sec.
Throughput server => client done: 750.00MB sent; 150.00 MiB/sec.
\tFlow completion done: 200 flows of 4096 bytes; p50 80.000 usec; p90 95.000; p99 210.000; min 61.000; max 333.000.
a line that is not known
== hot_seq_4k: 1024 ops, 4.00 MB in 20.5 ms: 20.0 us/op, 195.1 MB/s
wake-bench: 20000 roundtrips per row, 4 cpus
unaffined wake+wait             3000 ns/roundtrip    1500 ns/hop
diff cpu (1,2) wait(swap_target)    1200 ns/roundtrip     600 ns/hop
Sequential write throughput: 120.000 MB/sec.
--- Random Access Latency Results (in usec) ---
Mean:     9.50
Max:   70.00
--- Percentiles (in usec) ---
50th (Median):     8.00
99.9th: 66.00
Sequential read throughput: 240.000 MB/sec.
"""  # noqa: E501


def line(text):
    return f"gpb1 {text} *{zlib.crc32(f'gpb1 {text}'.encode()):08x}\n"


def run_lines(ns, more=""):
    return [
        line("begin name=udp"),
        line("part f.mechanism=a+b%25 c.waits=4"),
        line("part samples=10,20,30,40"),
        line(f"row family=suite name=udp ops=4 ns={ns} bytes=0 parts=2{more}"),
    ]


LOG = [
    line("system name=Mine cpus=1"),
    *run_lines(1, " warmup=1"),
    *run_lines(8000),
    *run_lines(4000),
]


def read(text):
    return read_results(io.BytesIO(text.encode() if isinstance(text, str) else text).read, "log")


def side(name="a", family="suite", **times):
    return Side(
        name, rows=[Row(family, row, [Run(1, t, 1) for t in ns]) for row, ns in times.items()]
    )


def save(name, *sides):
    Path(name).write_text(results_text(Results(list(sides))))
    return name


def test_motor_oss_own_output(cli):
    Path("log").write_text(MOTOR)
    rows = {r["name"]: r for r in json.loads(cli("bench", "read", "log", "--json").out)["results"]}
    assert {name: round(row["value"], 1) for name, row in rows.items()} == {
        "round_trip": 50,
        "client_to_server": 200,
        "server_to_client": 150,
        "flow": 80,
        "hot_seq_4k": 20,
        "unpinned_wake_wait": 3000,
        "two_cpus_hand_over": 1200,
        "seq_write": 120,
        "rand_read": 9.5,
        "seq_read": 240,
    }
    assert rows["rand_read"]["figures"]["p99.9_ns"] == 66_000
    ours = save("ours", side(family="wake", unpinned_wake_wait=[1000, 1000]))
    shown = cli("bench", "compare", ours, "log").out
    assert "3.00x" in shown and "no verdict" in shown


def test_a_console_log_with_noise_in_it():
    clean = read("".join(LOG)).sides[0]
    assert [run.ns for run in clean.rows[0].runs] == [8000, 4000]
    assert clean.rows[0].runs[0] == Run(
        4, 8000, 0, {"mechanism": "a b%"}, {}, {}, {"waits": 4}, [10, 20, 30, 40]
    )
    noisy = [f"\x1b[0m[ 1.5] # {each}login: \n" for each in LOG]
    noisy[6] = f"{LOG[6][:20]}[   12.345678] eth0: link up\n{LOG[6][20:]}"
    assert read("".join(noisy).replace("\n", "\r\n").encode("utf-16")).sides == [clean]
    changed = read("".join(LOG).replace("10,20", "10,21", 2)).sides[0]
    assert [run.ns for run in changed.rows[0].runs] == [4000]
    assert [each.code for each in changed.notices] == ["run-damaged", "agent-lines-damaged"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("hello\n", "holds no benchmark results"),
        (f"gpb2 row *{zlib.crc32(b'gpb2 row'):08x}\n", "Upgrade"),
        ('{"format": "guestprof-bench", "version": 99}', "Upgrade"),
        ('{"format": "guestprof-bench", "version": 1, "sid', "damaged"),
    ],
)
def test_what_cannot_be_read(cli, content, said):
    Path("file").write_text(content)
    assert said in cli("bench", "read", "file", status=1).err


def test_percentiles_are_by_nearest_rank():
    values = list(range(1, 1001))
    assert [nearest_rank(values, each) for each in ("50", "99.9", "99.99")] == [500, 999, 1000]


def test_outliers_and_a_coarse_clock_are_warned_of():
    steady = side(a=[1000, 1010, 990, 1005, 995])
    assert not list(doubts(steady))
    assert "far from the rest" in next(doubts(side(a=[1000, 1010, 990, 1005, 1900]))).text
    steady.system["clock_resolution_ns"] = "100"
    assert "coarse for a" in next(doubts(steady)).text


def test_verdicts_worst_first_and_fail_above(cli):
    usual = [1000, 1020, 990, 1010, 980]
    before = save("before", side(same=usual, slow=usual, quick=usual, wild=usual))
    scaled = {"slow": [1.3 * t for t in usual], "quick": [t / 2 for t in usual]}
    after = save("after", side(same=usual[::-1], wild=[500, 4000, 900, 2500, 300], **scaled))
    rows = json.loads(cli("bench", "compare", before, after, "--json").out)["comparison"]
    assert [(row["name"], row["verdict"]) for row in rows] == [
        ("slow", "slower"), ("wild", "unclear"), ("same", "unclear"), ("quick", "faster")
    ]  # fmt: skip
    assert rows[0]["low"] < 1.3 < rows[0]["high"] and rows[0]["ratio"] == pytest.approx(1.3)
    assert "slow 1.30x" in cli("bench", "compare", before, after, "--fail-above", 20, status=1).err
    assert (
        "| slow | 1,000 | 1,300 |"
        in cli("bench", "compare", before, after, "--fail-above", 40, "--markdown").out
    )


@pytest.mark.parametrize("interleaved", [True, False])
def test_in_simulation_false_verdicts_are_rare_and_30_percent_is_found(interleaved):
    chance, alarms, found = random.Random(1), 0, 0

    def drawn(factor=1):
        times = {f"r{n}": [chance.lognormvariate(9, 0.06) for _ in range(10)] for n in range(7)}
        return side(**times | {"r0": [factor * each for each in times["r0"]]})

    for _ in range(100):
        rows = compare(Results([drawn(), drawn()], interleaved)).rows
        alarms += any(row.verdict != "unclear" for row in rows)
        found += compare(Results([drawn(), drawn(1.3)], interleaved)).rows[0].verdict == "slower"
    assert alarms <= 5 and found >= 95


def test_throughput_is_ranked_only_where_round_trips_agree():
    def compared(trip):
        before = side(family="net", round_trip=[100, 101], client_to_server=[10, 10.1])
        after = side(family="net", round_trip=[trip, trip + 1], client_to_server=[30, 30.1])
        comparison = compare(Results([before, after]))
        (row,) = (each for each in comparison.rows if each.after.name == "client_to_server")
        return row.verdict, " ".join(map(str, comparison.notices))

    assert compared(105) == ("slower", "")
    verdict, why = compared(200)
    assert verdict == "not ranked" and "round trips disagree" in why


def test_o_direct_on_one_side_only_is_flagged():
    sides = [side(family="cross", rand_read=[5]) for _ in range(2)]
    for each, had_it in zip(sides, ("yes", "no"), strict=True):
        each.rows[0].runs[0].facts["direct"] = had_it
    assert "O_DIRECT" in compare(Results(sides)).notices[0].text


def test_the_plot_has_ratios_and_distributions_and_names_stay_text(cli, page):
    sides = [
        side(HOSTILE[0], **{HOSTILE[-1]: [n, n + 1, n + 2], "\x1b[2J": [5, 6]}) for n in (100, 900)
    ]
    for each in sides:
        first = each.rows[0].runs[0]
        first.samples = [first.ns - 50, first.ns, first.ns + 50]
    assert "\x1b" not in cli("bench", "read", save("file", *sides), "--plot", "plot.svg").out
    visit(page, "plot.svg")
    texts = page.locator("text").all_text_contents()
    assert HOSTILE[-1] in texts and any("x, slower" in each for each in texts)
    assert page.locator("circle").count() == 2 and any("share of operations" in t for t in texts)


@given(
    st.sampled_from([MOTOR, "".join(LOG), results_text(read("".join(LOG) + MOTOR))]),
    st.lists(
        st.tuples(st.integers(0, 3000), st.sampled_from(["0", "-", "", "null", "1e99", '"', "[]"])),
        max_size=4,
    ),
)
def test_no_damage_crashes_a_reader_or_what_follows(text, edits):
    for at, junk in edits:
        text = text[: at % len(text)] + junk + text[at % len(text) + 1 :]
    with suppress(GuestprofError):
        (only,) = read(text).sides
        (again,) = read(results_text(Results([only]))).sides
        # A file keeps the sentences of notices, and not their codes.
        assert replace(again, notices=only.notices) == only
        assert list(map(str, again.notices)) == list(map(str, only.notices))
        assert report_text(assess(Results([only])))
        report = assess(Results([only, only]))
        assert json.loads(report_json(report)) and report_svg(report) and report_markdown(report)
