"""The headline and the title that every view of a profile starts with."""

import numpy as np

from guestprof.analysis.host import host_noun, host_weights
from guestprof.analysis.quality import is_sampled_by_us
from guestprof.output.amounts import amount
from guestprof.output.text import percent
from guestprof.profile.model import Profile

_NAMES_IN_TITLE = 3

_FILE_KINDS = {
    "folded": "folded stacks",
    "tracing-flame": "a tracing-flame file",
    "perf script": "perf script",
    "perfcore": "a perfcore file",
}


def headline(profile: Profile, with_idle: bool, noun: str | None = None) -> str:
    """Return one line that gives a profile's size, its source and how much of it was idle.

    `noun` is what the weights count, if the user has said.
    """
    about, size = profile.recording, amount(profile.total, profile.unit, noun)
    if profile.filtered_out:
        whole_size = amount(profile.total + profile.filtered_out, profile.unit, noun)
        size = f"Filters keep {size.removesuffix(f' {profile.unit}')} of {whole_size}"
    if profile.origin != "recording":
        parts = [f"{size} from {_FILE_KINDS[profile.origin]}"]
    elif profile.time_kind != "cpu":
        parts = [f"{size} of {profile.time_kind} time in {about.duration:.1f} s"]
    elif profile.unit == "nanoseconds":
        parts = [f"{size} traced in {about.duration:.1f} s"]
    elif profile.unit == "instructions":
        parts = [
            size if profile.has_exact_counts else f"About {size}",
            "1 vCPU" if about.vcpus == 1 else f"{about.vcpus} vCPUs",
            *([f"a stack every {about.period:,}"] if about.stacks else []),
        ]
    else:
        parts = [
            f"{size} in {about.duration:.1f} s",
            "1 vCPU" if about.vcpus == 1 else f"{about.vcpus} vCPUs",
            f"engine {about.engine} at {about.achieved_rate:,.0f} Hz",
        ]
    numbers = np.flatnonzero(np.bincount(profile.samples.context))
    present = (profile.contexts[each] for each in numbers.tolist())
    if (threads := len({each.thread for each in present} - {None})) > 1:
        parts.append(f"{threads:,} threads")
    if profile.idle:
        share = percent(profile.idle, profile.total)
        idle = f"{share} idle"
        if profile.origin == "tracing-flame":
            idle = f"{amount(profile.idle, profile.unit)} ({share}) idle or outside spans"
        parts.append(idle + ("" if with_idle else " (left out)"))
    if profile.host_activities and (shown := profile.total - (0 if with_idle else profile.idle)):
        share = percent(sum(row.total for row in host_weights(profile, with_idle)), shown)
        parts.append(f"{share} the {host_noun(profile)}'s work")
    if not about.stacks:
        parts.append("no stacks")
    elif is_sampled_by_us(profile) and profile.walked_weight():
        parts.append(f"{percent(profile.whole_share(), 1)} whole stacks")
    return ", ".join(parts)


def default_title(profile: Profile) -> str:
    """Return the names of the profile's first few files of code, or nothing if it has none."""
    names = list(dict.fromkeys(each.path.rpartition("/")[2] for each in profile.mappings))
    title = ", ".join(names[:_NAMES_IN_TITLE])
    if len(names) > _NAMES_IN_TITLE:
        title += f" and {len(names) - _NAMES_IN_TITLE} more"
    return title
