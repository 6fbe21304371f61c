"""The Python interface, and files that every later release must open."""

import json
from pathlib import Path

import pytest
from support.guests import has_leaves
from support.phases import phases_kernel
from support.product import qemu_command, record
from support.qemu import Guest

from guestprof import api

FROZEN = Path(__file__).with_name("data") / "version-1"


def test_record_filter_compare_and_write(capfd):
    markers = {"start_on": "prompt> ", "send": "work", "stop_on": "finished"}
    command = qemu_command("shell", "-serial", "stdio")
    before = api.record(command, **markers, counters=["vm:cpu_time"])
    assert api.functions(before)[0].name == "spin" and before.counters[0].name == "vm:cpu_time"
    with Guest("-kernel", phases_kernel()) as guest:
        after = api.record(qmp=guest.qmp, elf=[(phases_kernel(), 0)], duration=0.5, output="after")
        record(guest, until=has_leaves("phase_calls", "phase_arithmetic"))
    both = api.load("guestprof.data")
    calls = api.filtered(both, api.Filters(focus=("phase_calls",)))
    assert 0 < calls.total < both.total and all("phase_calls" in each for each in api.stacks(calls))
    # For how long the shell polls its console at either end is up to the host.
    work = api.filtered(before, api.Filters(focus=("commanded_work",)))
    comparison = api.compare(work, both, shares=True)
    assert {row.name: row.own.verdict for row in comparison.functions}["spin"] == "less"
    for name in ("a.svg", "a.html", "a.pb.gz", "a.json", "a.folded"):
        api.write(after, name, title="Mine")
    api.write(comparison, "b.json")
    assert (
        api.stacks(api.load("a.folded")) == api.stacks(after)
        and "Mine" in Path("a.svg").read_text()
    )
    assert json.loads(Path("b.json").read_text())["unit"] == "share"
    assert capfd.readouterr() == ("", "")


def test_faults_are_exceptions_and_warnings():
    with pytest.raises(api.GuestprofError, match="no-socket") as raised:
        api.record(qmp="./no-socket", duration=1)
    assert raised.value.remedy
    for wrong in ({}, {"command": "make run"}, {"pid": 1, "rate": 0}, {"pid": 1, "stop_on": "x"}):
        with pytest.raises(ValueError):
            api.record(**wrong)
    with pytest.warns(UserWarning, match="matches no function"):
        assert api.filtered(api.load(b"a;b 1"), api.Filters(focus=("c",))).total == 0


def test_the_docs_name_all_that_is_public():
    page = (Path(__file__).parents[1] / "docs/python.md").read_text()
    assert all(f"`{name}" in page for name in api.__all__)


def contains(found, expected):
    """A later release may add keys."""
    if isinstance(expected, dict):
        return all(key in found and contains(found[key], each) for key, each in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(contains, found, expected))
    return found == (pytest.approx(expected) if isinstance(expected, float) else expected)


@pytest.mark.parametrize(
    ("verb", "name"),
    [("report --lines", "samples.data"), ("report", "spans.data"), ("bench read", "bench.json")],
)
def test_files_of_version_1_open_whole(cli, verb, name):
    """Never write these again: a change of format needs a new folder, and a reader for both."""
    expected = json.loads((FROZEN / f"{name}.expected").read_text())
    assert contains(json.loads(cli(*verb.split(), FROZEN / name, "--json").out), expected)


def test_a_recording_of_version_1_keeps_its_stacks_phases_and_programs():
    profile = api.load(FROZEN / "samples.data")
    api.write(api.filtered(profile, api.Filters(split_by=("cpu", "program"))), "folded", idle=True)
    assert Path("folded").read_text() == (FROZEN / "samples.data.folded").read_text()
    assert 0 < api.filtered(profile, api.Filters(phases=("second half",))).total < profile.total
