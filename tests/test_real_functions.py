"""The default table, which ranks real functions with the code that was inlined into them."""

import json
import re
from contextlib import closing
from pathlib import Path

from support.made_up import write_recording

from guestprof.profile.model import Circumstances, Ending, Frame, Location
from guestprof.profile.writer import RecordingWriter

# Each stack has its locations root first. In a location, `+` joins a function to its inlined code.
STACKS = {
    "main search": 20,
    "main search+contains": 90,
    "main search+contains+base": 80,
    "main search+next": 70,
    "main search+size": 60,
    "main search+next lock": 30,
    "main copy": 150,
    "main copy+size": 1,
    "main zero": 120,
    "main next": 100,
}


def write_with_inlined(stacks):
    with closing(RecordingWriter(Path("guestprof.data"))) as writer:
        for text, count in stacks.items():
            locations = [
                writer.add_location(
                    Location(1, True, None, None, tuple(map(Frame, reversed(each.split("+")))))
                )
                for each in reversed(text.split())
            ]
            stack = writer.add_stack(locations, Ending.WHOLE)
            for _ in range(count):
                writer.add_sample(writer.samples * 1000, 0, 0, False, -1, stack)
        writer.flush(Circumstances(engine="direct", rate=500, vcpus=1, ended_by="duration"))


def rows_of(printed):
    """Return each row's name, with the whole numbers before it."""
    lines = [line for line in printed.out.splitlines() if re.match(r"\s*\d+ .*%.*[a-z]$", line)]
    lines = [line for line in lines if "samples" not in line]
    return [
        (re.search("[a-z].*", line)[0], *(int(each) for each in line.split() if each.isdigit()))
        for line in lines
    ]


def test_a_function_ranks_by_all_that_was_inlined_into_it(cli):
    write_with_inlined(STACKS)
    assert rows_of(cli("report")) == [
        ("search", 320, 350),
        ("inlined contains", 90),
        ("inlined base", 80),
        ("inlined next", 70),
        ("copy", 151, 151),
        ("zero", 120, 120),
        ("next", 100, 100),
        ("lock", 30, 30),
        ("main", 0, 721),
    ]


def test_the_limit_and_the_order_are_of_real_functions(cli):
    write_with_inlined(STACKS)
    printed = cli("report", "--sort", "total", "-n", 2)
    assert [row[0] for row in rows_of(printed)][:3] == ["main", "search", "inlined contains"]
    assert "... and 4 more" in printed.out
    assert not any("inlined" in row[0] for row in rows_of(cli("report", "--no-inline")))


def test_flat_and_json_give_each_inlined_function_a_row(cli):
    write_with_inlined(STACKS)
    rows = json.loads(cli("report", "--json").out)["functions"]
    flat = rows_of(cli("report", "--flat"))
    assert flat == [(row["name"], row["self"], row["total"]) for row in rows]
    assert flat[0] == ("next", 170, 200) and ("search", 20, 350) in flat


def test_part_of_a_name_that_matches_nothing_as_an_expression_stands_for_itself(cli):
    write_recording({("main", "Process::sys$mmap(int)"): 3, ("main", "sys_mmap"): 5})
    for pattern, total in ("sys$mmap", 3), ("mmap(int)", 3), ("mmap$", 5), ("sys.mmap", 8):
        printed = cli("report", "--json", "--focus", pattern)
        assert json.loads(printed.out)["total"] == total and "warning" not in printed.err
