"""Showing a comparison, for the verbs `diff`, `ab` and `demo`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from guestprof.cli import terminal
from guestprof.cli.diff import Shown
from guestprof.cli.profiles import deliver
from guestprof.notices import Notice
from guestprof.ops.diff import Comparison, DiffResult, RegressionCheck, Verdict
from guestprof.output.diff import words
from guestprof.output.diff.forms import comparison_as
from guestprof.output.kinds import kind_of_comparison

if TYPE_CHECKING:
    from guestprof.ops.ab import AbOptions

# The terminal's style for a line with each verdict. A heading's verdict is None.
_GREEN, _PLAIN_RED = "32", "31"
_STYLES = {None: terminal.BOLD, "less": _GREEN, "more": _PLAIN_RED}


def run_ab(options: "AbOptions", shown: Shown) -> Path:
    """Record both sides while showing progress, show the result, and return the runs' folder."""
    from guestprof.cli.ab_progress import AbProgress
    from guestprof.ops.ab import ab

    result = ab(options, AbProgress())
    terminal.say(f"The recordings are in {terminal.quoted(result.folder)}.")
    show_result(result.diff, shown, result.notices)
    return result.folder


def show_result(result: DiffResult, shown: Shown, notices: Sequence[Notice]) -> None:
    """Print a comparison, then its notices, and then the outcome of any check."""
    try:
        if shown.destination:
            _write(result.comparison, shown.destination, shown.limit)
        _print(result.comparison, shown)
    except SystemExit:
        # A reader that closes the pipe early must not turn a failed check into a pass.
        if result.check is None:
            raise
    for notice in notices:
        terminal.tell(notice)
    if result.check:
        _report_check(result.check)


def _print(comparison: Comparison, shown: Shown) -> None:
    def paint(line: str, verdict: Verdict | None) -> str:
        style = _STYLES.get(verdict)
        is_no_harm = verdict == "more" and not comparison.can_show_slowdown
        return terminal.styled(line, style, descriptor=1) if style and not is_no_harm else line

    width = None if shown.full_names else terminal.width()
    terminal.result(comparison_as(shown.kind, comparison, shown.limit, paint, width))


def _write(comparison: Comparison, destination: Path, limit: int | None) -> None:
    """Save a comparison in the format that the file's name asks for."""
    content = comparison_as(kind_of_comparison(destination) or "table", comparison, limit)
    deliver(content, destination, f"open {terminal.quoted(destination)}")


def _report_check(check: RegressionCheck) -> None:
    """Say how `--fail-above` came out. A regression raises GuestprofError, for exit status 1."""
    if check.regressions:
        raise words.check_failure(check)
    if check.skipped:
        terminal.tell(check.skipped)
    else:
        terminal.say(words.check_success(check))
