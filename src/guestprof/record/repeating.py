"""What may keep a count of instructions from being the same in the next run."""

from guestprof.capture.source import Reason
from guestprof.notices import Notice, note
from guestprof.profile.model import Circumstances
from guestprof.record.plan import SessionPlan

_CLOCK, _VCPUS, _BOUNDS = "clock-not-repeatable", "vcpus-not-repeatable", "bounds-not-repeatable"
DOUBTS_ABOUT_REPEATING = frozenset({_CLOCK, _VCPUS, _BOUNDS})


def doubts_about_repeating(plan: SessionPlan, about: Circumstances, reason: Reason) -> list[Notice]:
    """Return a note for each way in which the host's timing has had a say in the counts."""
    notes = []
    if not plan.additions.repeatable:
        text = "Timers and polling follow the host's clock, so their counts may differ next time."
        notes.append(note(_CLOCK, text, "Give --repeatable."))
    if about.vcpus > 1:
        text = (
            f"{about.vcpus} vCPUs may take turns differently next time, and then count otherwise."
        )
        notes.append(note(_VCPUS, text, "Use one where that matters."))
    ends_by_guest = reason == "guest exit" or (reason == "marker" and not plan.stop_on)
    if not (plan.starts_with_guest and ends_by_guest):
        text = "The host's timing has set the start or the end, so the counts may differ next time."
        remedy = "Start at reset or with --start-at, and end with --stop-at or the guest's exit."
        notes.append(note(_BOUNDS, text, remedy))
    return notes
