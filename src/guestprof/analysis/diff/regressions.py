"""What makes `--fail-above` fail."""

from guestprof.analysis.diff.comparison import Change, Comparison

# A function must grow by this part of the whole, however much it grew for its own size.
_NEGLIGIBLE = 0.01


def regressions(comparison: Comparison, limit: float) -> list[tuple[str | None, Change]]:
    """What clearly grew by more than `limit` of itself. None stands for the whole.

    Work that only moved is none: so no new function by itself, and none if the whole clearly fell.
    """
    whole = comparison.whole
    if not comparison.can_show_slowdown or whole.verdict == "less":
        return []

    def is_over(change: Change) -> bool:
        return change.verdict == "more" and change.change > limit * change.before

    # A function that does the work itself comes before its callers.
    found: dict[str | None, Change] = {None: whole} if is_over(whole) else {}
    rows = [row for row in comparison.functions if row.total.before or found]
    for changes in ([(r.name, r.own) for r in rows], [(r.name, r.total) for r in rows]):
        for name, change in sorted(changes, key=lambda each: -each[1].change):
            if is_over(change) and change.change > _NEGLIGIBLE * whole.before:
                found.setdefault(name, change)
    return list(found.items())
