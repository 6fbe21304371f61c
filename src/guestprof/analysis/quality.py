"""How far a profile can be trusted: the notices that a reader should see before its figures.

Some notices are stored with a recording. Those made here are derived from its samples and its
circumstances each time that it is read.
"""

from collections import Counter
from dataclasses import replace

from guestprof.analysis.stack_ends import stack_ends
from guestprof.notices import FileNotice, Notice, note
from guestprof.profile.model import Circumstances, Ending, Profile

_BIASED_ENGINE = "biased-engine"
_SAMPLER_BEHIND = "sampler-behind"
_TRAP_ENTRY_PILE = "trap-entry-pile"
_STACKS_TRUNCATED = "stacks-truncated"
_DERIVED_CODES = frozenset({_BIASED_ENGINE, _SAMPLER_BEHIND, _TRAP_ENTRY_PILE, _STACKS_TRUNCATED})

# A note is given when a greater share of ticks is late or missed, or a smaller share of stacks is
# whole.
_NOTABLE_LOSS = 0.05
_ENOUGH_WHOLE_STACKS = 0.9

# A pile of samples on a trap entry is worth a note from the first share of the busy samples. From
# the second, the guest really is stuck there.
_NOTABLE_PILE = 0.01
_REAL_PILE = 0.9
_MOST_PILES_NOTED = 3


def is_sampled_by_us(profile: Profile) -> bool:
    """Return whether guestprof sampled the profile. It did not sample a trace or an import."""
    return profile.origin == "recording" and profile.unit != "nanoseconds"


def profile_notices(profile: Profile) -> list[Notice]:
    """Return all that a reader should know about a profile: stored notices, then derived ones."""
    return [*_stored_notices(profile), *derived_notes(profile)]


def _stored_notices(profile: Profile) -> list[Notice]:
    """Return the notices that arose while the profile was recorded, loaded or named.

    The Python interface adds the derived notes to `recording.notices`. Those are left out here,
    since filters and new names may have changed what they count.
    """
    return [each for each in profile.recording.notices if each.code not in _DERIVED_CODES]


def attributed(notice: Notice, name: str) -> Notice:
    """Return a notice that starts with its profile's name, for where several are read together."""
    if isinstance(notice, FileNotice) and notice.file_name == name:
        return notice
    return replace(notice, text=f"{name}: {notice.text}")


def derived_notes(profile: Profile) -> list[Notice]:
    """Return the notes that follow from how a profile was sampled and from its samples."""
    if not is_sampled_by_us(profile):
        return []
    notes = sampling_notes(profile.recording)
    for name, count in piles_on_trap_entries(profile).most_common(_MOST_PILES_NOTED):
        percent = 100 * count / (profile.total - profile.idle)
        notes.append(
            note(
                _TRAP_ENTRY_PILE,
                f"{count:,} samples ({percent:.1f}%) are at the start of {name}, which looks like "
                "a trap entry. They are probably an artefact of stopping.",
            )
        )
    if profile.mappings and profile.whole_share() < _ENOUGH_WHOLE_STACKS:
        notes += _truncation_notes(profile)
    return notes


def _truncation_notes(profile: Profile) -> list[Notice]:
    """Return the note that names the commonest cause of truncated stacks, if any is truncated."""
    commonest = next((each for each in stack_ends(profile) if not each.whole), None)
    if commonest is None:
        return []
    text = "Many stacks are [truncated], so the totals of outer functions are too low."
    if not commonest.reason:
        remedy = (
            "Build with -g or -fno-omit-frame-pointer, and give every file with --elf or --sysroot."
        )
        return [note(_STACKS_TRUNCATED, text, remedy)]
    text += f" The commonest end is {commonest.name}: {commonest.cause}."
    remedy = f"{commonest.remedy} `guestprof report --stack-ends` lists them all."
    return [note(_STACKS_TRUNCATED, text, remedy.strip())]


def sampling_notes(circumstances: Circumstances) -> list[Notice]:
    """Return the notes on the engine and its timing, which are known while a recording runs."""
    notes = []
    if circumstances.biased:
        notes.append(
            note(
                _BIASED_ENGINE,
                f"Under TCG, engine {circumstances.engine} is biased: it finds a vCPU where it "
                "next needs QEMU's lock, so device access and interrupt entry look hotter than "
                "they are.",
                "Engines inside and direct are not.",
            )
        )
    late, missed = circumstances.late, circumstances.missed
    if circumstances.period and missed:
        text = f"{missed:,} stacks were lost, as the recorder fell behind. Own counts are unharmed."
        notes.append(note(_SAMPLER_BEHIND, text, "Raise --period."))
    elif late + missed > _NOTABLE_LOSS * (circumstances.ticks + missed):
        notes.append(
            note(
                _SAMPLER_BEHIND,
                f"The sampler fell behind ({late:,} late, {missed:,} missed), which favours "
                "moments when the host had time.",
                "Lower --rate, or leave the host a free core.",
            )
        )
    return notes


def precision_notes(profile: Profile) -> list[Notice]:
    """Return the notes that matter only to views finer than functions, such as lines."""
    is_by_time = is_sampled_by_us(profile) and not profile.recording.period
    if not is_by_time or profile.recording.accelerator != "tcg":
        return []
    return [
        note(
            "block-precision",
            "Under TCG a sample is exact only to its block: it is counted at the start of a "
            "straight run of instructions, and the time may belong to any of them, up to the next "
            "jump or call.",
        )
    ]


def idle_loop_notes(profile: Profile) -> list[Notice]:
    """Return a note if no vCPU was ever seen to halt, as its idle loop may then pass for work."""
    if (
        not is_sampled_by_us(profile)
        or profile.idle
        or profile.filtered_out
        or profile.recording.period
    ):
        return []
    remedy = "If the guest's idle loop spins, name it with --idle-function."
    return [note("never-halted", "No vCPU ever halted.", remedy)]


def how_to_get_lines(profile: Profile) -> str:
    """Return the remedy for a profile that has no source lines."""
    return {
        "folded": "Folded stacks have only names: read the profile that they were made from.",
        "tracing-flame": "Trace again with `with_file_and_line(true)`.",
        "perf script": "Build with -g, and run `perf script -F +srcline --full-source-path`.",
    }.get(profile.origin, "Build with -g, and give that file with --elf.")


def piles_on_trap_entries(profile: Profile) -> Counter[str]:
    """Count the samples on the first instruction of each function that a trap entered.

    A vCPU needs QEMU's lock to take a trap, so a stop that holds the lock finds it waiting there.
    Such samples say more about the engine than about the guest. Only notable piles are returned.
    """
    if not profile.recording.biased:
        return Counter()
    weights = profile.weights()
    # The weight at each function and address that no call led to.
    uncalled = Counter[tuple[str, int]]()
    # A function's lowest sampled address is taken for its first instruction.
    lowest_address: dict[str, int] = {}
    for stack, weight in zip(profile.stacks, weights, strict=True):
        leaf, *outer = (profile.locations[each] for each in stack.locations[:2])
        if leaf.mapping is None or stack.ending is Ending.NOT_WALKED:
            continue
        name = leaf.frames[-1].function
        lowest_address[name] = min(leaf.address, lowest_address.get(name, leaf.address))
        if not (outer and outer[0].is_return):
            uncalled[name, leaf.address] += weight
    least, most = max(_NOTABLE_PILE * sum(weights), 2), _REAL_PILE * sum(weights)
    piles = ((name, uncalled[name, address]) for name, address in lowest_address.items())
    return Counter({name: count for name, count in piles if least <= count < most})
