"""`diff`."""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.browser import HOSTILE, SPELLED_OUT, open_viewer, visit
from support.made_up import write_recording
from support.marks import slow_for
from support.product import GUESTPROF
from support.simulated import sampled, save, shuffled
from support.trials import TRIALS

from guestprof import api
from guestprof.profile.model import CounterSeries, Ending, Frame

STEADY = {"main;a": 3000, "main;b": 2000, "main;c": 1000}


@pytest.fixture
def diff(cli):
    """Each side is a folded text, a profile or a list of them. Gives the JSON and all the text."""

    def diff(before, after, *flags, status=0):
        arguments = list(flags)
        for side, runs in ("before", before), ("after", after):
            for number, run in enumerate(runs if isinstance(runs, list) else [runs]):
                path = Path(f"{side}{number}")
                path.write_text(run) if isinstance(run, str) else save(run, path)
                arguments.append(f"--{side}={path}")
        printed = cli("diff", *arguments, status=status)
        found = json.loads(cli("diff", "--json", *arguments, status=status).out or "{}")
        found["rows"] = {row["name"]: row for row in found.get("functions", ())}
        return found, " ".join((printed.out + printed.err).split())

    return diff


def verdicts(found, kind="self"):
    every = {name: row[kind]["verdict"] for name, row in found["rows"].items()}
    return {name: verdict for name, verdict in every.items() if verdict != "unclear"}


def test_what_tripled_what_went_and_what_came(diff):
    found, text = diff("p;a 1000\np;b 1000\ngone 3000", "p;a 3000\np;b 3000\nnew 3000")
    assert found["unit"] == "samples"
    tripled = found["rows"]["p"]["total"]
    assert (tripled["before"], tripled["after"], tripled["verdict"]) == (2000, 6000, "more")
    assert tripled["low"] < 4000 < tripled["high"]
    assert verdicts(found) == {"a": "more", "b": "more", "gone": "less", "new": "more"}
    assert re.search(r"gone .{0,30} less gone", text) and re.search(r"new .{0,30} more new", text)


def test_the_sampling_rate_is_no_change(diff):
    tenth = {path: count // 10 for path, count in STEADY.items()}
    found, _ = diff(shuffled(tenth, rate=100), shuffled(STEADY, rate=1000))
    assert found["unit"] == "seconds" and not verdicts(found) and not verdicts(found, "total")
    assert found["rows"]["a"]["self"].items() >= {"before": 3, "after": 3}.items()


def test_equal_length_cannot_show_a_slowdown(diff):
    before = shuffled({"main;hot": 1500, "main;a": 600, "main;b": 400}, ended_by="duration")
    after = shuffled({"main;a": 1500, "main;b": 1000}, ended_by="duration")
    found, text = diff(before, after, "--fail-above", 5)
    assert found["equal"] == "length" and verdicts(found)["hot"] == "less"
    assert "the rest rise only because the time is fixed" in text
    assert "--fail-above checked nothing" in text


def test_four_samples_to_two_is_unclear_and_says_how_long_to_record(diff):
    found, text = diff(*(shuffled({"main;f": n, "main;g": 496}) for n in (4, 2)))
    change = found["rows"]["f"]["self"]
    assert change["verdict"] == "unclear" and change["needs_seconds"] > 10
    assert re.search(r"to find out about f, record \d+ times as long, about \d+ s", text)
    times = round(change["needs_times"])
    longer, _ = diff(*(shuffled({"main;f": n * times, "main;g": 496 * times}) for n in (4, 2)))
    assert verdicts(longer) == {"f": "less"}


def test_nanoseconds_against_counts_is_an_error_and_shares_work(diff):
    trace, counts = "ThreadId(1); a 3000000\nThreadId(1); b 1000000", "a 10\nb 30"
    _, text = diff(trace, counts, status=1)
    assert "nanoseconds" in text and "counts" in text and "--shares" in text
    found, _ = diff(trace, counts, "--shares")
    assert found["rows"]["a"]["self"].items() >= {"before": 0.75, "after": 0.25}.items()


def test_nanoseconds_get_a_verdict_only_from_repeated_runs(diff):
    def traces(*weights):
        return [f"ThreadId(1); a {n}000000\nThreadId(1); b 50000000" for n in weights]

    found, text = diff(traces(100), traces(10))
    assert found["rows"]["a"]["self"]["low"] is None and not verdicts(found)
    assert "not counts of samples" in text
    assert verdicts(diff(traces(100, 101, 99), traces(10, 11, 10))[0]) == {"a": "less"}
    assert not verdicts(diff(traces(100, 20, 60), traces(10, 90, 30))[0])


def test_a_function_is_matched_across_builds(diff):
    def build(folder, suffix):
        twins = [Frame("init", home=f"{folder}/{name}.c") for name in ("disk", "net")]
        return shuffled({(twins[0],): 900, (twins[1],): 100, f"f::h{suffix}": 500})

    found, _ = diff(build("/old", "0123456789abcdef"), build("/new", "fedcba9876543210"))
    assert set(found["rows"]) == {"init (disk.c)", "init (net.c)", "f"} and not verdicts(found)


def test_unlike_circumstances_are_warned_of(diff):
    _, text = diff(shuffled(STEADY), shuffled(STEADY, engine="stop", accelerator="kvm", vcpus=2))
    assert all(f"differ in {what}" in text for what in ("engine", "accelerator", "vCPU count"))


def test_each_runs_warnings_name_it_once(cli):
    # The first file's name is also the first word of the note on its sampler.
    save(shuffled(STEADY, late=3000), Path("The"))
    Path("cut").write_text("main;a 30\nnoise\n")
    warnings = cli("diff", "The", "cut", "--shares").err
    assert "note: The: The sampler fell behind" in warnings
    assert "warning: cut: skipped 1 line" in warnings


def test_fail_above_is_for_clear_regressions(diff):
    slower = shuffled({**STEADY, "main;c": 3000})
    _, text = diff(shuffled(STEADY), slower, "--fail-above", "10%", status=1)
    assert "A clear regression of more than 10%" in text and "c +200%" in text
    diff(shuffled(STEADY), slower, "--fail-above", 250)
    diff(slower, shuffled(STEADY), "--fail-above", 10)
    diff(shuffled(STEADY), shuffled({**STEADY, "main;c": 1030}), "--fail-above", 1)


def test_samples_that_come_in_long_runs_count_for_less(diff):
    def in_runs(*lengths):
        return sampled([["a"], ["b"]], np.repeat([0, 1] * 2, lengths), ended_by="duration")

    assert not verdicts(diff(in_runs(2000, 500, 1500, 1000), in_runs(500, 2000, 1000, 1500))[0])
    mixed = [shuffled({"a": n, "b": 5000 - n}, ended_by="duration") for n in (3500, 1500)]
    assert verdicts(diff(*mixed)[0]) == {"a": "less", "b": "more"}


def test_time_for_which_the_guest_did_not_run_is_charged_to_no_function(diff):
    """The same work takes 2.5 times as many samples if the guest is held for 60% of the time."""
    longer = {path: int(2.5 * count) for path, count in STEADY.items()}
    for lost in {"held": 18.0}, {"queued": 18.0}:
        runs = [
            [shuffled(STEADY, seed) for seed in range(3)],
            [shuffled(longer, seed, **lost) for seed in range(3)],
        ]
        found, text = diff(*runs)
        assert found["whole"]["after"] == pytest.approx(found["whole"]["before"])
        assert not verdicts(found) and "0% of the time before and 60% after" in text


def test_a_function_that_is_gone_from_every_run_is_less(diff):
    def runs(*counts):
        return [
            shuffled({"main;a": a, "main;b": b, "main;f": f}, seed)
            for seed, (a, b, f) in enumerate(
                zip((900, 1250, 700), (400, 350, 520), counts, strict=True)
            )
        ]

    assert verdicts(diff(runs(171, 170, 126), runs(0, 0, 0))[0]) == {"f": "less"}
    assert verdicts(diff(runs(0, 0, 0), runs(171, 170, 126))[0]) == {"f": "more"}
    assert not verdicts(diff(runs(171, 0, 0), runs(0, 0, 0))[0])


def test_truncated_gets_no_verdict_and_its_growth_a_warning(diff):
    cut = shuffled(STEADY)
    cut.stacks[0] = cut.stacks[0]._replace(
        locations=cut.stacks[0].locations[:1], ending=Ending.TRUNCATED
    )
    found, text = diff(shuffled(STEADY), cut, "--fail-above", 5)
    assert found["rows"]["[truncated]"]["total"]["after"] > 0
    assert "[truncated]" not in verdicts(found, "total")
    assert "100% of the stacks are whole before, and 50% after" in text


def test_the_first_line_has_the_verdict_and_notes_come_once_after_the_result():
    for number in range(3):
        save(shuffled(STEADY, number, late=3000 + number), Path(f"old{number}"))
        save(shuffled({**STEADY, "main;c": 2500}, number, late=4000), Path(f"new{number}"))
    sides = [
        f"--{side}={name}{n}"
        for side, name in (("before", "old"), ("after", "new"))
        for n in range(3)
    ]
    printed = subprocess.check_output(
        [*GUESTPROF, "diff", *sides], stderr=subprocess.STDOUT, text=True, timeout=60
    )
    lines = printed.splitlines()
    assert re.fullmatch(
        r"After is slower: \+25% \(.*\) in all, .* More in 1 function: c \(\+3,000 ms\)\.", lines[0]
    )
    assert printed.count("fell behind") == 1 and lines[-1].startswith(
        "note: All runs, such as old0"
    )


def test_counters_are_compared(diff):
    def run(faults):
        series = CounterSeries("faults", False, "", [0, 12 * 10**9], [7, 7 + faults])
        return replace(shuffled(STEADY), counters=[series])

    found, text = diff([run(n) for n in (900, 905, 910)], [run(n) for n in (100, 95, 105)])
    assert found["counters"][0].items() >= {"before": 905, "after": 100, "verdict": "less"}.items()
    assert "less faults" in text


def test_the_last_two_recordings_are_the_default(cli):
    write_recording({("old",): 500})
    assert "guestprof.data.old" in cli("diff", status=1).err
    write_recording({("new",): 500})
    assert re.search(r"\| `old` \| 1,000 \| 0 \|.*\*\*less", cli("diff", "--markdown").out)


def test_the_graph_colours_only_what_is_clear(diff, page):
    before = shuffled({**STEADY, "main;gone": 2000})
    diff(before, shuffled({**STEADY, "main;b": 2030, "main;new": 1000}), "-o", "diff.svg")
    visit(page, "diff.svg")

    def redness(name):
        fill = page.locator(f'g[data-name="{name}"] rect').get_attribute("fill")
        return round((int(fill[1:3], 16) - int(fill[5:], 16)) / 100)

    assert [redness(name) for name in ("gone", "b", "new")] == [-1, 0, 1]
    page.locator('g[data-name="gone"] rect').click()
    assert page.locator("#details").text_content() == "gone (4,000 ms before, 0 ms after, gone)"


def test_hostile_names_stay_text_in_every_output(diff, cli, page):
    sides = [shuffled({tuple(HOSTILE): n, "other": 2000}) for n in (3000, 300)]
    _, text = diff(*sides, "-o", "diff.html")
    assert "\x1b" not in text and all(name in text for name in SPELLED_OUT)
    open_viewer(page, "diff.html")
    assert set(SPELLED_OUT) <= set(page.locator("td.name").all_text_contents())
    page.click("#graph", position={"x": 50, "y": 25})
    assert HOSTILE[0] in page.inner_text("#tooltip") + page.inner_text("#status")
    assert page.locator("#reset").is_visible() and "faster" in page.inner_text("#conclusion")
    assert f"| `{HOSTILE[0]}` |" in cli("diff", "before0", "after0", "--markdown").out


@pytest.mark.parametrize(
    "name",
    slow_for(
        TRIALS,
        "2 runs",
        "2 runs, functions 15%",
        "1 run against 2, some functions 40%",
        "3 runs",
        "3 runs, host 25%, functions 3%",
        "equal length",
        "ab up to 9 runs, host 10%, some functions 40%",
    ),
)
def test_in_simulation_at_most_one_unchanged_pair_in_twenty_gets_a_verdict(name):
    # Two runs a side come nearest to the limit, so it takes more pairs to tell if they keep it.
    pairs = 200 if TRIALS[name].runs == 2 else 60
    assert TRIALS[name].false_alarms(pairs) <= 0.05


@pytest.mark.parametrize(
    ("name", "least"),
    [("equal length", 0.95), pytest.param("3 runs", 0.95, marks=pytest.mark.slow), ("2 runs", 0.8)],
)
def test_in_simulation_a_change_is_found(name, least):
    assert TRIALS[name].found(60) >= least


def test_an_unclear_whole_is_not_said_to_be_small_on_a_noisy_host():
    def runs(*factors):
        counts = [{"main;a": int(6000 * each), "main;b": int(4000 * each)} for each in factors]
        return [shuffled(each) for each in counts]

    whole = api.compare(runs(0.8, 1.0, 1.2), runs(0.81, 1.01, 1.21)).whole
    assert whole.verdict == "unclear" and -whole.low > 0.2 * whole.before < whole.high
