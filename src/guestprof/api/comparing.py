"""Comparing profiles from Python."""

from collections.abc import Iterable, Sequence
from typing import Literal

from guestprof.analysis.filters import Filters
from guestprof.api import checks
from guestprof.api.notifying import python_warnings
from guestprof.ops.diff import ComparedRun, Comparison, DiffOptions, diff
from guestprof.ops.profiles import ProfileOptions
from guestprof.profile.model import Profile


def compare(
    before: Profile | Sequence[Profile],
    after: Profile | Sequence[Profile],
    *,
    filters: Filters | None = None,
    shares: bool = False,
    equal: Literal["work", "length"] | None = None,
) -> Comparison:
    """Compare one or more runs from before a change with those from after, as `diff` does.

    Give filters here, and not to each profile, so that both sides are treated alike. The command
    line's warnings are issued as Python warnings, and those about the runs are also kept in the
    result's `warnings` and `notices`. They call the runs "before 1", "after 1" and so on.
    """
    filters = Filters() if filters is None else checks.instance("filters", filters, Filters)
    options = DiffOptions(
        before=_runs("before", before),
        after=_runs("after", after),
        reading=ProfileOptions(filters=filters),
        shares=checks.instance("shares", shares, bool),
        equal=None if equal is None else checks.choice("equal", equal, ("work", "length")),
    )
    with python_warnings() as notify:
        return diff(options, notify).comparison


def _runs(name: str, side: object) -> tuple[ComparedRun, ...]:
    """Check the argument for one side, and number its runs."""
    if isinstance(side, Profile):
        side = [side]
    if isinstance(side, str | bytes) or not isinstance(side, Iterable):
        raise checks.wrong_type(name, "a Profile or a sequence of them", side)
    runs = tuple(
        ComparedRun(f"{name} {number}", checks.instance(f"each of {name}", profile, Profile))
        for number, profile in enumerate(side, 1)
    )
    if not runs:
        raise ValueError(f"each side needs a profile, and {name} has none")
    return runs
