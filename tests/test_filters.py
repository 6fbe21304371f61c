"""The filters that every reading verb takes."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.guests import has_leaves
from support.product import cases_guest, record
from support.simulated import sampled, save, shuffled

from guestprof.analysis.filtering import apply_filters
from guestprof.analysis.filters import Filters
from guestprof.analysis.functions import hottest_functions
from guestprof.analysis.named import named_stacks
from guestprof.profile.model import Phase

PATHS = [
    ("main", "read", "copy"),
    ("main", "walk", "walk", ("walk", "step")),
    ("shell", "f(int)"),
    ("main", "halt"),
]
READ, WALK, SHELL = "main;read;copy", "main;walk;walk;walk;step", "shell;f(int)"


@pytest.fixture
def data():
    # One second at 10 Hz. vCPU 0 reads and then walks; vCPU 1 runs the shell once, and halts.
    stacks = [0, 2, *[0, 3] * 5, *[1, 3] * 4]
    profile = sampled(PATHS, stacks, rate=10, vcpus=2, idle=[3], user=[2])
    save(replace(profile, phases=[Phase("late", 800_000_000, 10**9)]), Path("guestprof.data"))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {READ: 6, WALK: 4, SHELL: 1}),
        ("--focus rea", {READ: 6}),
        ("--focus ^(read|step)$", {READ: 6, WALK: 4}),
        ("--focus f(int)", {SHELL: 1}),
        ("--focus main --ignore copy", {WALK: 4}),
        ("--hide walk|copy|shell", {"main;read": 6, "main;step": 4, "f(int)": 1}),
        ("--focus copy --hide copy", {"main;read": 6}),
        ("--kernel", {READ: 6, WALK: 4}),
        ("--user", {SHELL: 1}),
        ("--cpu 1", {SHELL: 1}),
        ("--cpu 1 --idle", {SHELL: 1, "main;halt": 9}),
        ("--time 0.5:700ms", {READ: 1, WALK: 1}),
        ("--time :0.1", {READ: 1, SHELL: 1}),
        ("--phase late", {WALK: 2}),
        ("--idle-function read", {WALK: 4, SHELL: 1}),
        ("--focus walk --fold-recursion", {"main;walk;step": 4}),
        ("--focus step --no-inline", {"main;walk;walk;walk": 4}),
        ("--min-share 40%", {READ: 6, "main;[other]": 4, "[other]": 1}),
        ("--user --split-by cpu", {f"cpu1;{SHELL}": 1}),
    ],
)
def test_each_filter(cli, data, flags, expected):
    lines = cli("export", *flags.split()).out.splitlines()
    assert dict(line.rsplit(" ", 1) for line in lines) == {k: str(n) for k, n in expected.items()}


@pytest.mark.parametrize(
    "verb", ["report", "flame", "export", "diff guestprof.data guestprof.data"]
)
def test_every_verb_takes_them(cli, data, verb):
    assert "step" in cli(*verb.split()).out
    assert "step" not in cli(*verb.split(), "--ignore", "walk").out


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        ("--focus nothing", 0, "matches no function"),
        ("--focus ((", 2, "not a regular expression"),
        ("--cpu 7", 1, "It has: 0, 1."),
        ("--phase early", 1, "It has: late."),
        ("--thread 3", 1, "has no thread '3'"),
        ("--time 3", 2, "FROM:TO"),
        ("--time 3:1", 2, "ends before"),
        ("--kernel --user", 2, "--kernel or --user"),
        ("folded --time 0:1", 1, "has no times"),
        ("folded --kernel", 1, "has no marks"),
    ],
)
def test_a_filter_that_cannot_apply_says_why(cli, data, flags, status, said):
    Path("folded").write_text("a;b 1\n")
    assert said in cli("report", *flags.split(), status=status).err


def test_a_spinning_idle_loop_is_idle_except_beneath_an_interrupt(cli):
    with cases_guest("bare-stub") as guest:
        record(guest, "-r", 1000, samples=600, until=has_leaves("spin", "interrupted"))
    assert "--idle-function" in cli("report").err
    before = json.loads(cli("report", "--json").out)
    printed = cli("report", "--json", "--idle-function", "interrupted")
    after = json.loads(printed.out)
    (handler,) = (row for row in before["functions"] if row["name"] == "common_stub")
    assert 0 < handler["total"] <= after["total"] - after["idle"] < 1.1 * handler["total"] + 5
    assert after["idle"] > 0 and "--idle-function" not in printed.err


letters = st.sampled_from("abcde")
counts = st.dictionaries(
    st.lists(letters | st.tuples(letters, letters), min_size=1, max_size=7).map(tuple),
    st.integers(1, 9),
    min_size=1,
)


def weights(profile, **filters):
    return named_stacks(apply_filters(profile, Filters(**filters)), True).weights


def rows(profile, **filters):
    return hottest_functions(named_stacks(apply_filters(profile, Filters(**filters))))


@given(counts, letters, st.floats(0, 1))
def test_totals_survive_each_filter(counts, name, part):
    profile = shuffled(counts, rate=10, vcpus=2, user=[0])
    for reshaping in (
        {"hide": (name,)},
        {"drop_inlined": True},
        {"fold_recursion": True},
        {"min_share": part},
        {"split_by": ("cpu",)},
        {"idle_functions": (name,)},
    ):
        assert sum(weights(profile, **reshaping).values()) == profile.total
    for one, other in (
        ({"focus": (name,)}, {"ignore": (name,)}),
        ({"privilege": "user"}, {"privilege": "kernel"}),
        ({"end": part}, {"start": part}),
    ):
        halves = [sum(weights(profile, **each).values()) for each in (one, other)]
        assert sum(halves) == profile.total
    assert rows(profile, fold_recursion=True) == rows(profile)
    totals = {row.name: row.total for row in rows(profile) if row.name != name}
    assert totals.items() <= {r.name: r.total for r in rows(profile, hide=(name,))}.items()
