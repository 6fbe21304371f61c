"""Warnings about runs that are unfit to be compared, as `analysis.quality` has for one profile."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from guestprof.analysis.diff.runs import ComparedRun
from guestprof.analysis.quality import attributed, profile_notices
from guestprof.notices import Notice
from guestprof.profile.model import Circumstances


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
        text = "Some runs are samples and some are traced spans, which count other things."
        notices.append(Notice("units-differ", text))
    if len({bool(profile.mappings) for profile in profiles if profile.recording.engine}) > 1:
        text = "Only some of the recordings have names, so functions will seem to come and go."
        notices.append(Notice("some-runs-unnamed", text, "Give each build's file with --elf."))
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
