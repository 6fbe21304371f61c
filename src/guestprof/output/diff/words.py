"""What every output of a comparison says round its figures."""

from collections.abc import Callable, Sequence

from guestprof.analysis.diff.comparison import CONFIDENCE, Change, Comparison, Run
from guestprof.analysis.quality import attributed, profile_notices
from guestprof.output import summary
from guestprof.output.amounts import amount, duration
from guestprof.output.diff.numbers import figures_of, relative, times_needed
from guestprof.profile.model import Profile

_REPEAT = "Give three or more runs a side, with --before and --after"
_MOST_NAMED = 3
# A common factor nearer to 1 than this is not worth a note.
_NOTABLE_FACTOR = 1.1
_SETTINGS: dict[str, Callable[[Profile], object]] = {
    "engine": lambda profile: profile.recording.engine,
    "accelerator": lambda profile: profile.recording.accelerator,
    "vCPU count": lambda profile: profile.recording.vcpus,
    "CPU": lambda profile: profile.recording.cpu,
    "QEMU version": lambda profile: profile.recording.qemu_version,
    "stacks": lambda profile: "taken" if profile.recording.stacks else "not taken",
}


def side(runs: Sequence[Run], with_idle: bool) -> str:
    if len(runs) == 1:
        return f"{runs[0].name}: {summary.headline(runs[0].profile, with_idle)}"
    names = ", ".join(run.name for run in runs[:_MOST_NAMED]) + ", ..." * (len(runs) > _MOST_NAMED)
    units = {run.profile.unit for run in runs}
    size = f", {amount(sum(run.profile.total for run in runs), units.pop())} in all"
    return f"the mean of {len(runs)} runs ({names}){'' if units else size}"


def basis(comparison: Comparison) -> str:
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
    figures, whole = figures_of(comparison), comparison.whole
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
        f"In all: {figures.amount(whole.before)} before, {figures.amount(whole.after)} after "
        f"({change}{whole.verdict}). {counted}"
    )


def _functions(count: int) -> str:
    return f"{count or 'no'} function{'s' * (count > 1)}"


def warnings(comparison: Comparison) -> list[str]:
    """Differences between the runs that would pass for changes in the guest."""
    found = []
    for what, value_of in _SETTINGS.items():
        before, after = (
            sorted({str(value_of(run.profile)) for run in runs if _states(run.profile, value_of)})
            for runs in (comparison.before, comparison.after)
        )
        if before and after and len({*before, *after}) > 1:
            found.append(
                f"The runs differ in {what}: {' and '.join(before)} before, {' and '.join(after)} "
                "after. That alone can move time. Record both sides alike."
            )
    if len({run.profile.unit for run in comparison.runs}) > 1:
        found.append("Some runs are samples and some are traced spans, which count other things.")
    if (
        len({bool(run.profile.mappings) for run in comparison.runs if run.profile.recording.engine})
        > 1
    ):
        found.append(
            "Only some of the recordings have names, so functions will seem to come and go. "
            "Give each build's file with --elf."
        )
    if comparison.unmatched_counters:
        names = ", ".join(comparison.unmatched_counters)
        found.append(f"These counters are not in every recording, and are left out: {names}.")
    return found


def _states(profile: Profile, value_of: Callable[[Profile], object]) -> bool:
    return profile.origin == "recording" and bool(value_of(profile))


def notes(comparison: Comparison, shown: Sequence[tuple[str, Change]] | None = None) -> list[str]:
    """`shown` is what the output lists, if that is not everything."""
    found = []
    profiles = [run.profile for run in comparison.runs]
    if comparison.whole.low is None:
        found.append(
            "These weights are not counts of samples, so one run a side has no interval and no "
            f"verdict. {_REPEAT}."
        )
    elif not comparison.has_repeats:
        found.append(_of_single_runs(comparison))
    if shown is None:
        shown = [(row.name, row.own) for row in comparison.functions]
    if advice := _how_long(comparison, shown):
        found.append(advice)
    if comparison.counters and comparison.counters[0].change.low is None:
        found.append("A counter needs two or more runs a side for a verdict.")
    unit, equal, _ = comparison.basis
    if unit != "share" and equal == "unknown":
        found.append("If you know which these are, give --equal work or --equal length.")
    if unit != "share" and equal != "work" and any(each.recording.engine for each in profiles):
        found.append("To record equal work, end each recording with --while or --stop-on.")
    return found


def _of_single_runs(comparison: Comparison) -> str:
    factor, host = comparison.common_factor, comparison.host_factor
    if not any(run.profile.seconds_per_weight for run in comparison.runs):
        return (
            "Bare counts are taken for independent samples, with no noise from run to run. "
            f"{_REPEAT}, to measure that."
        )
    if host > 1 and max(factor, 1 / factor) > _NOTABLE_FACTOR:
        could = "may be" if 1 / host <= factor <= host else "may in part be"
        return (
            f"Most functions changed alike, by about {100 * (factor - 1):+.0f}%, which {could} "
            f"the host's doing. {_REPEAT}, to be sure."
        )
    return f"With one run a side, the noise from run to run is assumed. {_REPEAT}, to measure it."


def _how_long(comparison: Comparison, shown: Sequence[tuple[str, Change]]) -> str | None:
    open_cases = [(name, change, n) for name, change in shown if (n := times_needed(change))]
    if not open_cases:
        return None
    name, _, needed = max(open_cases, key=lambda each: abs(each[1].change))
    seconds = max(run.profile.recording.duration for run in comparison.runs)
    how_long = f", about {duration(seconds * needed)} a run" if seconds else ""
    return (
        f'"needs {needed:,}x": to find out about {name}, record {needed:,} times as long{how_long}.'
    )


def interval_meaning(comparison: Comparison) -> str:
    return (
        f"Verdicts allow for all {len(comparison.functions):,} functions: if nothing changed, "
        f"the chance of any false one is at most {1 - CONFIDENCE:.0%}."
    )


def own_doubts(comparison: Comparison) -> list[str]:
    """What reading each run by itself would warn of."""
    return [
        str(attributed(notice, name))
        for name, profile in comparison.runs
        for notice in profile_notices(profile)
    ]
