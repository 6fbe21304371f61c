"""The sentences that every output of a comparison puts around its figures."""

from collections.abc import Mapping, Sequence

from guestprof.analysis.diff.advice import noise_notes, recording_notes
from guestprof.analysis.diff.change import CONFIDENCE, Change
from guestprof.analysis.diff.comparison import Comparison
from guestprof.analysis.diff.regressions import RegressionCheck
from guestprof.analysis.diff.runs import ComparedRun
from guestprof.errors import GuestprofError
from guestprof.notices import Notice, note
from guestprof.output import summary
from guestprof.output.amounts import amount, duration
from guestprof.output.diff.numbers import number_format, relative, times_needed

# A sentence names at most this many runs or regressions.
_MOST_NAMED = 3


def side(runs: Sequence[ComparedRun], with_idle: bool) -> str:
    """Describe one side: its run's name and headline, or the names and size of several runs."""
    if len(runs) == 1:
        return f"{runs[0].name}: {summary.headline(runs[0].profile, with_idle)}"
    names = [run.name for run in runs[:_MOST_NAMED]]
    if len(runs) > _MOST_NAMED:
        names.append("...")
    text = f"the mean of {len(runs)} runs ({', '.join(names)})"
    units = {run.profile.unit for run in runs}
    if len(units) == 1:
        text += f", {amount(sum(run.profile.total for run in runs), units.pop())} in all"
    return text


def basis(comparison: Comparison) -> str:
    """Say what the sides have in common, and so what more and less mean."""
    unit, equal, scaled_to = comparison.basis
    if unit == "share":
        kind = {"work": "Equal work", "length": "Equal length", "unknown": "Work unknown"}[equal]
        return f"{kind}, compared by shares: when one falls the others rise, though none is slower."
    if equal == "work":
        return "Equal work: more is slower, and less is faster."
    if equal == "length":
        scaled = f" (each scaled to {duration(scaled_to)})" if scaled_to else ""
        return (
            f"Equal length{scaled}, not equal work: when one function falls, the rest rise only "
            "because the time is fixed. This cannot show a slowdown."
        )
    return (
        "Nothing says that these are of equal work or of equal length. "
        "More is slower only if the work was equal."
    )


def conclusion(comparison: Comparison) -> str:
    """Say how the whole changed, and how many functions clearly did."""
    numbers, whole = number_format(comparison), comparison.whole
    verdicts = [row.own.verdict for row in comparison.functions]
    less, more = verdicts.count("less"), verdicts.count("more")
    counted = f"Self is clearly less in {_functions(less)}, and clearly more in {more or 'none'}."
    if not less and not more:
        has_total = any(row.total.verdict != "unclear" for row in comparison.functions)
        counted = ("No function's self" if has_total else "No function") + " has clearly changed."
    if comparison.basis.unit == "share":
        return counted
    change = f"{relative(whole)}, " if whole.before and whole.after else ""
    return (
        f"In all: {numbers.amount(whole.before)} before, {numbers.amount(whole.after)} after "
        f"({change}{whole.verdict}). {counted}"
    )


def _functions(count: int) -> str:
    return f"{count} functions" if count > 1 else f"{count or 'no'} function"


def notes(comparison: Comparison, shown: Mapping[str, Change] | None = None) -> list[Notice]:
    """Return the notes below the tables.

    `shown` has the changes of self weight that the output lists, if it does not list them all.
    """
    if shown is None:
        shown = {row.name: row.own for row in comparison.functions}
    return [
        *noise_notes(comparison),
        *_explain_needs(comparison, shown),
        *recording_notes(comparison),
    ]


def _explain_needs(comparison: Comparison, shown: Mapping[str, Change]) -> list[Notice]:
    """Return a note that explains "needs 4x", by the largest listed change that has such a cell."""
    needs = {name: times for name, change in shown.items() if (times := times_needed(change))}
    if not needs:
        return []
    name = max(needs, key=lambda each: abs(shown[each].change))
    times = needs[name]
    seconds = max(run.profile.recording.duration for run in comparison.runs)
    how_long = f", about {duration(seconds * times)} a run" if seconds else ""
    advice = f"to find out about {name}, record {times:,} times as long{how_long}."
    return [note("needs-more-samples", f'"needs {times:,}x": {advice}')]


def footnotes(comparison: Comparison, shown: Mapping[str, Change]) -> list[str]:
    """Return the notes for a report that others may read, after saying what a verdict means."""
    sentences = [str(each) for each in notes(comparison, shown)]
    if not comparison.has_intervals:
        return sentences
    meaning = (
        f"Verdicts allow for all {len(comparison.functions):,} functions: if nothing changed, "
        f"the chance of any false one is at most {1 - CONFIDENCE:.0%}."
    )
    return [meaning, *sentences]


def check_failure(check: RegressionCheck) -> GuestprofError:
    """Return the error for a `--fail-above` check that found regressions."""
    named = ", ".join(
        f"{each.function or 'the whole'} {relative(each.change)}"
        for each in check.regressions[:_MOST_NAMED]
    )
    if len(check.regressions) > _MOST_NAMED:
        named += f" and {len(check.regressions) - _MOST_NAMED:,} more"
    return GuestprofError(
        f"A clear regression of more than {100 * check.limit:g}%: {named}.",
        "-o diff.html shows where the time went.",
    )


def check_success(check: RegressionCheck) -> str:
    """Say that a `--fail-above` check found no regression, and whether that is in doubt."""
    text = f"No clear regression of more than {100 * check.limit:g}%."
    if growth := check.unclear_growth:
        text += f" The whole is {relative(growth)}, but that is unclear: give more runs."
    return text
