"""Printing, writing and checking a comparison."""

from pathlib import Path

from guestprof.analysis.diff.comparison import Comparison, Verdict
from guestprof.analysis.diff.regressions import regressions
from guestprof.cli import terminal
from guestprof.cli.profiles import deliver
from guestprof.errors import GuestprofError
from guestprof.output.diff import words
from guestprof.output.diff.forms import comparison_as
from guestprof.output.diff.numbers import relative
from guestprof.output.kinds import kind_of_comparison

_GREEN, _PLAIN_RED = "32", "31"
_MOST_NAMED = 3


def print_comparison(comparison: Comparison, kind: str = "table", limit: int | None = None) -> None:
    def paint(line: str, verdict: Verdict | None) -> str:
        style = {None: terminal.BOLD, "less": _GREEN, "more": _PLAIN_RED}.get(verdict)
        is_no_harm = verdict == "more" and not comparison.can_show_slowdown
        return terminal.styled(line, style, 1) if style and not is_no_harm else line

    for warning in words.warnings(comparison):
        terminal.warn(warning)
    terminal.result(comparison_as(kind, comparison, limit, paint))


def write_comparison(comparison: Comparison, destination: Path, limit: int | None = None) -> None:
    content = comparison_as(kind_of_comparison(destination) or "table", comparison, limit)
    deliver(content, destination, f"open {terminal.quoted(destination)}")


def check_regressions(comparison: Comparison, limit: float) -> None:
    if not comparison.can_show_slowdown:
        terminal.warn(
            "--fail-above checked nothing: recordings of equal length cannot show a slowdown. "
            "Record equal work, with --while or --stop-on."
        )
    elif comparison.whole.low is None:
        terminal.warn("--fail-above checked nothing: these weights need several runs a side.")
    elif found := regressions(comparison, limit):
        named = [f"{name or 'the whole'} {relative(change)}" for name, change in found]
        more = f" and {len(named) - _MOST_NAMED:,} more" * (len(named) > _MOST_NAMED)
        raise GuestprofError(
            f"A clear regression of more than {100 * limit:g}%: "
            f"{', '.join(named[:_MOST_NAMED])}{more}.",
            "-o diff.html shows where the time went.",
        )
    else:
        whole = comparison.whole
        doubt = f" The whole is {relative(whole)}, but that is unclear: give more runs."
        is_open = whole.change > limit * whole.before
        terminal.say(f"No clear regression of more than {100 * limit:g}%.{doubt * is_open}")
