"""What a reader must know about a profile before trusting it."""

from guestprof.analysis.quality import piles_on_trap_entries
from guestprof.output.amounts import amount
from guestprof.output.text import percent
from guestprof.profile.model import Circumstances, Profile

# Below these, it is not worth a reader's attention.
_NOTABLE_LOSS = 0.05
_FEW_WHOLE = 0.9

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


def is_sampled_by_us(profile: Profile) -> bool:
    return profile.origin == "recording" and profile.unit == "samples"


def sampling_notes(about: Circumstances) -> list[str]:
    found = []
    if about.biased:
        found.append(
            f"Under TCG, engine {about.engine} is biased: it finds a vCPU where it next needs "
            "QEMU's lock, so device access and interrupt entry look hotter than they are. "
            "Engine direct is not."
        )
    if about.late + about.missed > _NOTABLE_LOSS * (about.ticks + about.missed):
        found.append(
            f"The sampler fell behind ({about.late:,} late, {about.missed:,} missed), which "
            "favours moments when the host had time. Lower --rate, or leave the host a free core."
        )
    return found


def notes(profile: Profile) -> list[str]:
    if not is_sampled_by_us(profile):
        return []
    found = sampling_notes(profile.recording)
    for name, count in piles_on_trap_entries(profile).most_common(3):
        found.append(
            f"{count:,} samples ({percent(count, profile.total - profile.idle)}) are at the start "
            f"of {name}, which looks like a trap entry. They are probably an artefact of stopping."
        )
    if profile.mappings and 0 < profile.whole_share() < _FEW_WHOLE:
        found.append(
            "Many stacks are [truncated], so the totals of outer functions are too low. "
            "Build with -g or -fno-omit-frame-pointer, and give every file with --elf or --sysroot."
        )
    return found


def precision_notes(profile: Profile) -> list[str]:
    """For views that are finer than functions."""
    if not is_sampled_by_us(profile) or profile.recording.accelerator != "tcg":
        return []
    return [
        "Under TCG a sample is exact only to its block: it is counted at the start of a straight "
        "run of instructions, and the time may belong to any of them, up to the next jump or call."
    ]


def how_to_get_lines(profile: Profile) -> str:
    return {
        "folded": "Folded stacks have only names: read the profile that they were made from.",
        "tracing-flame": "Trace again with `with_file_and_line(true)`.",
        "perf script": "Build with -g, and run `perf script -F +srcline --full-source-path`.",
    }.get(profile.origin, "Build with -g, and give that file with --elf.")
