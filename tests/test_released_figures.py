"""The recordings and benchmark files of every release give the figures that they gave then."""

import json
from functools import cache

import pytest
from support.released import RELEASES, folder_of, saved
from support.released_figures import (
    UNNAMED,
    json_differences,
    made_relative,
    notice_differences,
    text_differences,
)

from guestprof.analysis.diff import comparing, noise, runs


@cache
def _printed_by(release):
    return saved(release, "figures.json")


@pytest.mark.parametrize(
    ("release", "command"), [(each, line) for each in RELEASES for line in _printed_by(each)]
)
def test_a_saved_file_gives_the_same_figures(cli, monkeypatch, release, command):
    monkeypatch.chdir(folder_of(release) / "files")
    words = command.split()
    if release == "de96ced" and words[0] == "report" and "--json" not in words:
        words.append("--flat")  # This was the default table of that release.
    if release == "de96ced" and words[0] == "diff":
        # That release charged functions for the time held. test_diff.py checks the correction.
        for module in (comparing, runs):
            monkeypatch.setattr(module, "running_share", lambda _: 1.0)
        # Its unclear intervals of several runs were too narrow, which that file checks too.
        monkeypatch.setattr(noise, "_widened_if_unclear", lambda low, high, *_: (low, high))
        # It also repeated a note for each run, as only the JSON still does.
        monkeypatch.setattr(comparing, "merged_run_notices", comparing.run_notices)
    old, new = _printed_by(release)[command], cli(*words)
    stdout, stderr = made_relative(new.out), made_relative(new.err)
    if "json" in old:
        assert json_differences(old["json"], json.loads(stdout)) == []
    elif "--format folded" in command:
        assert sorted(stdout.splitlines()) == sorted(old["text"].splitlines())
    else:
        assert text_differences(old["text"], stdout) == []
    assert notice_differences(old["stderr"], stderr.splitlines()) == []


@pytest.mark.parametrize("name", UNNAMED)
@pytest.mark.parametrize("release", RELEASES)
def test_the_right_file_removes_only_the_warnings_that_asked_for_it(
    cli, monkeypatch, release, name
):
    monkeypatch.chdir(folder_of(release) / "files")
    counts = []
    for command in (f"report {name}.data --json", f"report {name}.data --elf cases.elf --json"):
        old = _printed_by(release)[command]["json"]["recording"]["warnings"]
        printed = cli(*command.split())
        new = json.loads(printed.out)["recording"]["warnings"]
        assert notice_differences(old, new) == []
        assert len(new) == len(old) == printed.err.count("warning: ")
        counts.append(len(new))
    assert counts[1] < counts[0]


_ADVICE = "12 samples have no names. Give the kernel's file with --elf."


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        (["Another matter.", "There are no names for 12 samples: give --elf the kernel."], True),
        ([], False),
        ([_ADVICE.replace("12", "13")], False),
        ([_ADVICE.replace("--elf", "--symbols")], False),
        (["12 modules were loaded twice, says --elf."], False),
    ],
)
def test_a_warning_may_be_reworded_but_not_changed(new, is_kept):
    assert (notice_differences([_ADVICE], new) == []) == is_kept


def test_text_may_be_laid_out_anew_but_keeps_its_figures():
    assert text_differences("1,200 samples\n 5.0%  spin", "spin: 5.0% of 1200") == []
    assert text_differences("5.0% a\n5.0% b", "5.0% a\n5.1% b") == ["the figure 5.0 is gone"]
    assert text_differences("-3 a", "+3 a") == ["the figure -3 is gone"]


@pytest.mark.parametrize(
    ("rows", "complaints"),
    [
        ([{"n": 1, "share": 0.5, "added": 0}], []),
        ([], [".rows has 0 elements in place of 1"]),
        ([{"share": 0.5}], [".rows[0].n is gone"]),
        ([{"n": 1.0, "share": 0.5}], [".rows[0].n is 1.0 in place of 1"]),
        ([{"n": 1, "share": 0.500001}], [".rows[0].share is 0.500001 in place of 0.5"]),
    ],
)
def test_the_check_of_values(rows, complaints):
    assert json_differences({"rows": [{"n": 1, "share": 0.5}]}, {"rows": rows}) == complaints
