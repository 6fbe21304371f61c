"""The sentences that every output of a comparison puts around its figures."""

from collections.abc import Callable, Mapping, Sequence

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
from guestprof.output.short_names import shorten

# A sentence names at most this many runs or regressions.
_MOST_NAMED = 3
# The most characters that a function's name should take in one.
NAME_IN_SENTENCE = 40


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


def conclusion(comparison: Comparison, shown: Callable[[str], str] = str) -> str:
    """Say how much faster or slower the side after is, and which functions made it so.

    `shown` gives a function's name the form in which it is to appear.
    """
    return f"{_overall(comparison)} {_causes(comparison, shown)}"


def whole_change(comparison: Comparison) -> str:
    """Return the change of the whole as a percentage, with its interval if it has one."""
    whole = comparison.whole
    if whole.low is None or whole.high is None or not whole.before or comparison.is_exact:
        return relative(whole)
    low, high = (max(end / whole.before, -1) for end in (whole.low, whole.high))
    return f"{relative(whole)} ({low:+.1%} to {high:+.1%})"


def _overall(comparison: Comparison) -> str:
    numbers, whole, (unit, equal, _) = number_format(comparison), comparison.whole, comparison.basis
    if unit == "share":
        return "Shares cannot show which side is faster."
    amounts = f"{numbers.amount(whole.before)} before, {numbers.amount(whole.after)} after"
    figures = f"{whole_change(comparison)} in all, {amounts}."
    if equal == "length":
        return f"Runs of equal length cannot show which side is faster: {figures}"
    if whole.verdict == "unclear":
        return f"{'No clear change' if comparison.has_intervals else 'No verdict'}: {figures}"
    word = "slower" if whole.verdict == "more" else "faster"
    condition = "" if equal == "work" else ", if the work was equal"
    return f"After is {word}{condition}: {figures}"


def _causes(comparison: Comparison, shown: Callable[[str], str]) -> str:
    """Name the functions whose own weights have clearly changed the most."""
    numbers, clauses = number_format(comparison), []
    for verdict in ("less", "more") if comparison.whole.verdict == "less" else ("more", "less"):
        rows = [row for row in comparison.functions if row.own.verdict == verdict]
        named = [
            f"{shown(row.name)} ({numbers.amount(row.own.change, '+')})"
            for row in rows[:_MOST_NAMED]
        ]
        if len(rows) > _MOST_NAMED:
            named.append("others")
        if named:
            count = "1 function" if len(rows) == 1 else f"{len(rows):,} functions"
            listed = " and ".join(filter(None, [", ".join(named[:-1]), named[-1]]))
            clauses.append(f"{verdict.capitalize()} in {count}: {listed}.")
    if clauses:
        return " ".join(clauses)
    has_total = any(row.total.verdict != "unclear" for row in comparison.functions)
    return ("No function's self" if has_total else "No function") + " has clearly changed."


def notes(
    comparison: Comparison,
    shown: Mapping[str, Change] | None = None,
    form: Callable[[str], str] = str,
) -> list[Notice]:
    """Return the notes below the tables.

    `shown` has the changes of self weight that the output lists, if it does not list them all.
    `form` gives a function's name the form in which it is to appear.
    """
    if shown is None:
        shown = {row.name: row.own for row in comparison.functions}
    return [
        *noise_notes(comparison),
        *_explain_needs(comparison, shown, form),
        *recording_notes(comparison),
    ]


def _explain_needs(
    comparison: Comparison, shown: Mapping[str, Change], form: Callable[[str], str]
) -> list[Notice]:
    """Return a note that explains "needs 4x", by the largest listed change that has such a cell."""
    needs = {name: times for name, change in shown.items() if (times := times_needed(change))}
    if not needs:
        return []
    name = max(needs, key=lambda each: abs(shown[each].change))
    times = needs[name]
    seconds = max(run.profile.recording.duration for run in comparison.runs)
    how_long = f", about {duration(seconds * times)} a run" if seconds else ""
    advice = f"to find out about {form(name)}, record {times:,} times as long{how_long}."
    return [note("needs-more-samples", f'"needs {times:,}x": {advice}')]


def footnotes(comparison: Comparison, shown: Mapping[str, Change]) -> list[str]:
    """Return the notes for a report that others may read, after saying what a verdict means."""
    sentences = [str(each) for each in notes(comparison, shown)]
    if not comparison.has_intervals or comparison.is_exact:
        return sentences
    meaning = (
        f"Verdicts allow for all {len(comparison.functions):,} functions: if nothing changed, "
        f"the chance of any false one is at most {1 - CONFIDENCE:.0%}."
    )
    return [meaning, *sentences]


def check_failure(check: RegressionCheck) -> GuestprofError:
    """Return the error for a `--fail-above` check that found regressions."""
    named = ", ".join(
        f"{shorten(each.function or 'the whole', NAME_IN_SENTENCE)} {relative(each.change)}"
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
