"""Warnings about runs that are unfit to be compared, as `analysis.quality` has for one profile."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from guestprof.analysis.diff.runs import ComparedRun
from guestprof.analysis.quality import attributed, is_sampled_by_us, profile_notices
from guestprof.notices import Notice
from guestprof.profile.model import Circumstances

_FIGURE = re.compile(r"\d[\d,.]*")
# Totals are doubted if the sides' shares of whole stacks differ by more than this.
_MOST_WHOLE_GAP = 0.05


class _Setting(NamedTuple):
    """Something about how a recording was taken that can move time by itself."""

    code: str
    name: str
    # An empty or zero value means that the recording does not say.
    value_of: Callable[[Circumstances], object]


_SETTINGS = (
    _Setting("engines-differ", "engine", lambda each: each.engine),
    _Setting("accelerators-differ", "accelerator", lambda each: each.accelerator),
    _Setting("vcpu-counts-differ", "vCPU count", lambda each: each.vcpus),
    _Setting("cpus-differ", "CPU", lambda each: each.cpu),
    _Setting("qemu-versions-differ", "QEMU version", lambda each: each.qemu_version),
    _Setting("stacks-differ", "stacks", lambda each: "taken" if each.stacks else "not taken"),
)


def mismatch_notices(
    before: Sequence[ComparedRun], after: Sequence[ComparedRun], unmatched_counters: Sequence[str]
) -> list[Notice]:
    """Return a warning for each difference between the runs that could pass for a real change."""
    notices = []
    for setting in _SETTINGS:
        old, new = _stated_values(before, setting), _stated_values(after, setting)
        if old and new and len({*old, *new}) > 1:
            text = (
                f"The runs differ in {setting.name}: {' and '.join(old)} before, "
                f"{' and '.join(new)} after. That alone can move time."
            )
            notices.append(Notice(setting.code, text, "Record both sides alike."))
    profiles = [run.profile for run in (*before, *after)]
    if len({profile.unit for profile in profiles}) > 1:
        units = {each.unit for each in profiles}
        first, second, *_ = sorted(
            "traced spans" if each == "nanoseconds" else each for each in units
        )
        text = f"Some runs are {first} and some are {second}, which count other things."
        notices.append(Notice("units-differ", text))
    if len({bool(profile.mappings) for profile in profiles if profile.recording.engine}) > 1:
        text = "Only some of the recordings have names, so functions will seem to come and go."
        notices.append(Notice("some-runs-unnamed", text, "Give each build's file with --elf."))
    if all(is_sampled_by_us(each) and each.walked_weight() for each in profiles):
        was, now = (fmean(run.profile.whole_share() for run in side) for side in (before, after))
        if abs(was - now) > _MOST_WHOLE_GAP:
            text = (
                f"{was:.0%} of the stacks are whole before, and {now:.0%} after, which moves the "
                "totals of outer functions."
            )
            notices.append(Notice("whole-stacks-differ", text, "Go by the table of self weights."))
    if unmatched_counters:
        names = ", ".join(unmatched_counters)
        text = f"These counters are not in every recording, and are left out: {names}."
        notices.append(Notice("counters-unmatched", text))
    return notices


def _stated_values(runs: Sequence[ComparedRun], setting: _Setting) -> list[str]:
    """Return the distinct values of a setting, among the recordings that state one."""
    recordings = [run.profile.recording for run in runs if run.profile.origin == "recording"]
    return sorted({str(value) for value in map(setting.value_of, recordings) if value})


def run_notices(runs: Sequence[ComparedRun]) -> list[Notice]:
    """Return the notices that reading each run by itself would give, each after its run's name."""
    return [attributed(notice, run.name) for run in runs for notice in profile_notices(run.profile)]


def merged_run_notices(runs: Sequence[ComparedRun]) -> list[Notice]:
    """Return `run_notices` with each kind given once, for all the runs that have it.

    Where the figures in them differ from run to run, those of the first run are given.
    """
    kinds: dict[tuple[str, str], list[tuple[str, Notice]]] = {}
    for run in runs:
        for notice in profile_notices(run.profile):
            kind = notice.code, _FIGURE.sub("", notice.text)
            kinds.setdefault(kind, []).append((run.name, notice))
    return [_for_all(having, len(runs)) for having in kinds.values()]


def _for_all(having: Sequence[tuple[str, Notice]], run_count: int) -> Notice:
    name, notice = having[0]
    if len(having) == 1:
        return attributed(notice, name)
    if len(having) == run_count:
        who = "Both runs" if run_count == 2 else "All runs"
    else:
        who = ", ".join(name for name, _ in having)
    if len({each.text for _, each in having}) > 1:
        who += f", such as {name}"
    return attributed(notice, who)
