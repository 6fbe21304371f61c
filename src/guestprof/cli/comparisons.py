"""Printing and writing a comparison, for the verbs `diff` and `demo`."""

from pathlib import Path

from guestprof.cli import terminal
from guestprof.cli.profiles import deliver
from guestprof.ops.diff import Comparison, RegressionCheck, Verdict
from guestprof.output.diff import words
from guestprof.output.diff.forms import comparison_as
from guestprof.output.kinds import kind_of_comparison

# The terminal's style for a line with each verdict. A heading's verdict is None.
_GREEN, _PLAIN_RED = "32", "31"
_STYLES = {None: terminal.BOLD, "less": _GREEN, "more": _PLAIN_RED}


def print_comparison(comparison: Comparison, kind: str = "table", limit: int | None = None) -> None:
    """Print a comparison on standard output, as a table, md or json."""

    def paint(line: str, verdict: Verdict | None) -> str:
        style = _STYLES.get(verdict)
        is_no_harm = verdict == "more" and not comparison.can_show_slowdown
        return terminal.styled(line, style, descriptor=1) if style and not is_no_harm else line

    terminal.result(comparison_as(kind, comparison, limit, paint))


def write_comparison(comparison: Comparison, destination: Path, limit: int | None = None) -> None:
    """Save a comparison in the format that the file's name asks for."""
    content = comparison_as(kind_of_comparison(destination) or "table", comparison, limit)
    deliver(content, destination, f"open {terminal.quoted(destination)}")


def report_check(check: RegressionCheck) -> None:
    """Say how `--fail-above` came out. A regression raises GuestprofError, for exit status 1."""
    if check.regressions:
        raise words.check_failure(check)
    if check.skipped:
        terminal.tell(check.skipped)
    else:
        terminal.say(words.check_success(check))
