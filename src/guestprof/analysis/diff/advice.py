"""Notes on what a finished comparison leaves open, and on how to record for a surer one."""

from statistics import fmean

from guestprof.analysis.diff.comparison import Comparison
from guestprof.analysis.diff.runs import running_share
from guestprof.notices import Notice, note

_REPEAT = "Use `guestprof ab`, or give three or more runs a side, with --before and --after"
# A common factor that is nearer to 1 than this is not worth a note.
_NOTABLE_FACTOR = 1.1
_NOTABLE_LOSS = 0.05


def noise_notes(comparison: Comparison) -> list[Notice]:
    """Return the note on what one run a side cannot show. Repeated runs get none."""
    if comparison.basis.unit == "instructions" and comparison.has_intervals:
        own = "Self is counted exactly" if comparison.is_exact else "Self is estimated here"
        text = f"{own}. Totals are estimated from the sampled stacks."
        return [note("totals-estimated", text, "A lower --period makes estimates finer.")]
    if comparison.has_repeats:
        return []
    if not comparison.has_intervals:
        text = (
            "These weights are not counts of samples, so one run a side has no interval and no "
            "verdict."
        )
        return [note("no-intervals", text, f"{_REPEAT}.")]
    if not any(run.profile.seconds_per_weight for run in comparison.runs):
        text = "Bare counts are taken for independent samples, with no noise from run to run."
        return [note("bare-counts", text, f"{_REPEAT}, to measure that.")]
    factor, host = comparison.common_factor, comparison.host_factor
    if host > 1 and max(factor, 1 / factor) > _NOTABLE_FACTOR:
        could = "may be" if 1 / host <= factor <= host else "may in part be"
        text = (
            f"Most functions changed alike, by about {100 * (factor - 1):+.0f}%, which {could} "
            "the host's doing."
        )
        return [note("common-change", text, f"{_REPEAT}, to be sure.")]
    text = "With one run a side, the noise from run to run is assumed."
    return [note("noise-assumed", text, f"{_REPEAT}, to measure it.")]


def recording_notes(comparison: Comparison) -> list[Notice]:
    """Return advice on getting verdicts for counters, and on comparing equal work."""
    notes = []
    if comparison.counters and comparison.counters[0].change.low is None:
        text = "A counter needs two or more runs a side for a verdict."
        notes.append(note("counters-need-repeats", text))
    old, new = (
        1 - fmean(running_share(run.profile) for run in side)
        for side in (comparison.before, comparison.after)
    )
    if max(old, new) > _NOTABLE_LOSS:
        text = (
            f"The guest was held, or waited for a core, for {old:.0%} of the time before and "
            f"{new:.0%} after. That time is left out."
        )
        notes.append(note("held-time-left-out", text))
    basis = comparison.basis
    if basis.unit == "share":
        return notes
    if basis.equal == "unknown":
        text = "If you know which these are, give --equal work or --equal length."
        notes.append(note("basis-unknown", text))
    if basis.equal != "work" and any(run.profile.recording.engine for run in comparison.runs):
        text = "To record equal work, end each recording with --while or --stop-on."
        notes.append(note("record-equal-work", text))
    return notes
