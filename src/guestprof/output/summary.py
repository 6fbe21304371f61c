"""What a reader must know about a profile before trusting it."""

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
    """`noun` is what the weights count, if the user has said."""
    about, size = profile.recording, amount(profile.total, profile.unit, noun)
    if profile.filtered_out:
        whole_size = amount(profile.total + profile.filtered_out, profile.unit, noun)
        size = f"Filters keep {size.removesuffix(' samples')} of {whole_size}"
    if profile.origin != "recording":
        parts = [f"{size} from {_FILE_KINDS[profile.origin]}"]
    elif profile.unit == "nanoseconds":
        parts = [f"{size} traced in {about.duration:.1f} s"]
    else:
        parts = [
            f"{size} in {about.duration:.1f} s",
            f"{about.vcpus} vCPU{'s' * (about.vcpus != 1)}",
            f"engine {about.engine} at {about.achieved_rate:,.0f} Hz",
        ]
    if (threads := len({each.thread for each in profile.contexts} - {None})) > 1:
        parts.append(f"{threads:,} threads")
    if profile.idle:
        share = percent(profile.idle, profile.total)
        idle = f"{share} idle"
        if profile.origin == "tracing-flame":
            idle = f"{amount(profile.idle, profile.unit)} ({share}) idle or outside spans"
        parts.append(idle + ("" if with_idle else " (left out)"))
    if not about.stacks:
        parts.append("no stacks")
    elif is_sampled_by_us(profile) and (whole := profile.whole_share()):
        parts.append(f"{percent(whole, 1)} whole stacks")
    return ", ".join(parts)


def default_title(profile: Profile) -> str:
    names = list(dict.fromkeys(each.path.rpartition("/")[2] for each in profile.mappings))
    more = f" and {len(names) - _NAMES_IN_TITLE} more" * (len(names) > _NAMES_IN_TITLE)
    return ", ".join(names[:_NAMES_IN_TITLE]) + more
