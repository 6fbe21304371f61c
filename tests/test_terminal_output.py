"""What the reading verbs print where there is little room, and on a terminal."""

import json
import re
import shlex
from contextlib import closing
from pathlib import Path

from support.made_up import write_recording
from support.product import GUESTPROF
from support.simulated import save, shuffled
from support.terminal import Tmux

LONG = f"Kernel::Memory::Table<{'AK::Entry<int>, ' * 60}int>::lookup(unsigned long) const"


def saved(name, count):
    counts = {("main", LONG): count, ("main", "native_queued_spin_lock_slowpath"): 2000}
    return save(shuffled(counts, late=500, missed=500), Path(name))


def test_report_fits_80_columns_with_names_in_sight_and_each_note_once(cli):
    printed = cli("report", saved("data", 100))
    assert max(map(len, printed.out.splitlines())) <= 80 and "\x1b" not in printed.out
    assert "native_queued_spin_lock_slowpath" in printed.out and "::lookup(" in printed.out
    assert (printed.out + printed.err).count("fell behind") == 1
    assert LONG in cli("report", "data", "--full-names").out
    names = [each["name"] for each in json.loads(cli("report", "data", "--json").out)["functions"]]
    assert LONG in names


def test_the_headline_breaks_between_its_parts_wherever_a_line_ends(cli, monkeypatch):
    path = write_recording({("main", "work"): 10, ("main", "halt"): 30}, idle=[("main", "halt")])
    whole = cli("report", path, "--full-names").out.partition("\n")[0]
    assert whole.endswith("75.0% idle (left out), 100.0% whole stacks")
    for width in range(10, len(whole) + 1):
        monkeypatch.setenv("COLUMNS", str(width))
        lines = cli("report", path).out.partition("\n\n")[0].splitlines()
        assert " ".join(lines) == whole and max(map(len, lines)) <= width
        if width > max(map(len, whole.split(", "))):
            assert all(line.endswith(",") for line in lines[:-1])


def test_diff_shortens_names_as_report_does(cli):
    sides = saved("before", 900), saved("after", 10)
    printed = cli("diff", *sides).out
    verdict, *rest = printed.splitlines()
    assert "::lookup(" in verdict and len(verdict) < 200 and max(map(len, rest)) <= 100
    assert (
        LONG in cli("diff", *sides, "--full-names").out
        and LONG in cli("diff", *sides, "--json").out
    )


def test_a_terminal_gets_colour_unless_the_user_wants_none():
    save(shuffled({"main;work": 100}), Path("guestprof.data"))
    with closing(Tmux(80, 40)) as terminal:
        for setting, has_colour in ("-u NO_COLOR", True), ("NO_COLOR=1", False):
            terminal.enter(
                f"clear; env {setting} {shlex.join(GUESTPROF)} report; echo {has_colour}$?"
            )
            terminal.wait_for(f"{has_colour}0")
            assert bool(re.search(r"\x1b\[[\d;]+m *100", terminal.coloured_text)) == has_colour
