"""`api.compare`, against what `guestprof diff` gives."""

import json
import warnings
from pathlib import Path

import pytest
from support.simulated import save, shuffled

from guestprof import api

STEADY = {"main;a": 3000, "main;b": 2000}


def test_it_gives_the_command_lines_warnings_and_figures(cli):
    before = shuffled(STEADY)
    after = shuffled({**STEADY, "main;b": 6000}, engine="stop", biased=True, vcpus=2)
    save(before, Path("before 1"))
    save(after, Path("after 1"))
    printed = cli("diff", "before 1", "after 1", "--json", "--hide", "absent")

    with pytest.warns(api.GuestprofWarning) as issued:
        comparison = api.compare(before, after, filters=api.Filters(hide=("absent",)))

    notices = [each.message.notice for each in issued]
    assert [f"{each.level}: {each}" for each in notices] == printed.err.splitlines()
    assert {each.filename for each in issued} == {__file__}
    codes = [notice.code for notice in comparison.notices]
    assert codes == ["engines-differ", "vcpu-counts-differ", "biased-engine"]
    assert comparison.warnings == json.loads(printed.out)["warnings"]
    api.write(comparison, "diff.json")
    assert Path("diff.json").read_text() == printed.out


def test_runs_that_are_alike_get_no_warning():
    with warnings.catch_warnings(action="error"):
        comparison = api.compare([shuffled(STEADY, seed) for seed in (1, 2)], shuffled(STEADY))
    assert comparison.warnings == [] and comparison.whole.verdict == "unclear"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"before": "guestprof.data"}, TypeError),
        ({"before": None}, TypeError),
        ({"after": ["guestprof.data"]}, TypeError),
        ({"after": []}, ValueError),
        ({"filters": {"focus": "a"}}, TypeError),
        ({"shares": "no"}, TypeError),
        ({"equal": "Work"}, ValueError),
    ],
)
def test_a_wrong_argument_is_named(arguments, error):
    profile = shuffled(STEADY)
    (name,) = arguments
    with pytest.raises(error, match=name):
        api.compare(**{"before": profile, "after": profile, **arguments})
