"""Comparing profiles from Python."""

from collections.abc import Sequence
from typing import Literal

from guestprof.analysis.diff import comparing
from guestprof.analysis.diff.comparison import Comparison, Run
from guestprof.analysis.filtering import filter_together
from guestprof.analysis.filters import Filters
from guestprof.api.notifying import python_warnings
from guestprof.profile.model import Profile


def compare(
    before: Profile | Sequence[Profile],
    after: Profile | Sequence[Profile],
    *,
    filters: Filters | None = None,
    shares: bool = False,
    equal: Literal["work", "length"] | None = None,
) -> Comparison:
    """As `guestprof diff` does. Give filters here, so that both sides are treated alike."""
    old, new = ([side] if isinstance(side, Profile) else list(side) for side in (before, after))
    if not (old and new):
        raise ValueError("each side needs a profile")
    filters = filters or Filters()
    names = [f"before {n + 1}" for n in range(len(old))] + [
        f"after {n + 1}" for n in range(len(new))
    ]
    with python_warnings() as notify:
        runs = list(map(Run, names, filter_together(old + new, filters, notify)))
    return comparing.compare(runs[: len(old)], runs[len(old) :], filters, shares, equal)
