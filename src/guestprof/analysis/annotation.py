"""One function's weight, laid against its source lines and its instructions."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from guestprof.analysis.functions import FunctionWeight, chosen_function, hottest_functions
from guestprof.analysis.host import is_host_frame
from guestprof.analysis.listing import Lister, Listing
from guestprof.analysis.named import NamedStacks, is_label, named_stacks, shown_names
from guestprof.analysis.neighbours import neighbours
from guestprof.analysis.places import LineWeight, Site, line_weights, sites_by_function
from guestprof.analysis.quality import how_to_get_lines, is_sampled_by_us, precision_notes
from guestprof.errors import GuestprofError, UsageError
from guestprof.notices import Level, Notice, Notify, ignore
from guestprof.profile.model import Profile
from guestprof.symbolize.sources import SourceFile, read_source

_logger = logging.getLogger(__name__)

_SOURCE_CHANGED = "source-changed"


@dataclass(frozen=True, kw_only=True)
class AnnotationTarget:
    """Which function to annotate, and with what."""

    # A function's name, or a pattern that matches only one.
    function: str
    with_source: bool = True
    with_instructions: bool = True
    # Source files are looked for here before the paths that the debug information gives.
    source_folders: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if not (self.with_source or self.with_instructions):
            raise UsageError("--no-source and --no-asm together leave nothing to show.")


class ListedLine(NamedTuple):
    """A source line of the function that has samples, in itself or in what it called."""

    # From 1. It is 0 for the code whose line is not known.
    line: int
    # It is empty if the file was not found.
    text: str
    own: int
    total: int


@dataclass(frozen=True, kw_only=True)
class SourceListing:
    """The function's sampled lines in one source file, in the file's order."""

    # The file as the profile names it. None stands for the code that has no source line.
    file: str | None
    # Where the file was found, if it was.
    path: Path | None
    lines: list[ListedLine]
    # Every line of the file, from which those around the sampled ones are shown.
    file_text: Sequence[str] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Annotation:
    """One function's weight by source line and by instruction. Each list is hottest first."""

    function: FunctionWeight
    # One for each file that its code comes from.
    sources: list[SourceListing]
    # One for each symbol that holds its code. There are several if it was inlined.
    listings: list[Listing]
    # How exact the lines and instructions are. These are part of the result, shown with it.
    notes: list[Notice]
    # What frames call the function, which lacks the file that `function.name` may have added.
    frame_names: frozenset[str] = field(repr=False)
    profile: Profile = field(repr=False, compare=False)
    with_idle: bool = field(repr=False)


def make_annotation(
    profile: Profile, with_idle: bool, options: AnnotationTarget, notify: Notify
) -> Annotation:
    """Annotate a function. It is an error if neither its lines nor its instructions are known."""
    stacks = named_stacks(profile, with_idle)
    function = neighbours(stacks, chosen_function(options.function, stacks)).function
    if is_host_frame(function.name):
        raise GuestprofError(
            f"{function.name} is the host's work, and has no code in the guest.",
            f"`guestprof report --host --callers '{function.name}'` shows whom it was done for.",
        )
    sites = sites_by_function(profile, with_idle)[function.name]
    frame_names = frozenset(
        frame.function for frame, name in shown_names(profile).items() if name == function.name
    )
    sources: list[SourceListing] = []
    if options.with_source:
        rows = [row for row in line_weights(profile, with_idle) if row.name == function.name]
        sources = _source_listings(rows, options.source_folders, _built_by(profile, sites), notify)
    instructions: list[Listing] = []
    if options.with_instructions and _has_instructions(profile):
        with closing(Lister(profile, notify)) as lister:
            instructions = lister.listings(frame_names, sites)
    if not (sources or instructions):
        raise GuestprofError(
            f"There is neither a source line nor an instruction to show for {function.name}.",
            how_to_get_lines(profile),
        )
    return Annotation(
        function=function,
        sources=sources,
        listings=instructions,
        notes=[*_host_notes(function, stacks), *precision_notes(profile)],
        frame_names=frame_names,
        profile=profile,
        with_idle=with_idle,
    )


def hottest_annotations(
    profile: Profile, with_idle: bool, source_folders: Sequence[Path], most: int
) -> list[Annotation]:
    """Annotate those that can be of the `most` hottest functions by self, and of as many by total.

    There is nobody to warn, so a source file that has changed since the build gives no text.
    """
    if not (profile.mappings or any(each.frames[0].line for each in profile.locations)):
        return []
    by_self = hottest_functions(named_stacks(profile, with_idle))
    by_total = sorted(by_self, key=lambda each: -each.total)
    sites = sites_by_function(profile, with_idle)
    lines, frame_names = defaultdict[str, list[LineWeight]](list), defaultdict[str, set[str]](set)
    for row in line_weights(profile, with_idle):
        lines[row.name].append(row)
    for frame, name in shown_names(profile).items():
        frame_names[name].add(frame.function)
    found = []
    with closing(Lister(profile, ignore)) as lister:
        for function in dict.fromkeys([*by_self[:most], *by_total[:most]]):
            name, doubts = function.name, list[Notice]()
            built_by = _built_by(profile, sites[name])
            sources = _source_listings(lines[name], source_folders, built_by, doubts.append)
            if built_by is None or any(each.code == _SOURCE_CHANGED for each in doubts):
                sources = [replace(each, file_text=[]) for each in sources]
            listings = []
            if _has_instructions(profile) and not is_label(name):
                listings = lister.listings(frame_names[name], sites[name], most=1)
            if sources or listings:
                found.append(
                    Annotation(
                        function=function,
                        sources=sources,
                        listings=listings,
                        notes=[],
                        frame_names=frozenset(frame_names[name]),
                        profile=profile,
                        with_idle=with_idle,
                    )
                )
    return found


def _has_instructions(profile: Profile) -> bool:
    return is_sampled_by_us(profile) or profile.origin == "perfcore"


def _host_notes(function: FunctionWeight, stacks: NamedStacks) -> list[Notice]:
    """Return a note that lists the host's frames above a function, if there are any."""
    weights = Counter[str]()
    for path, weight in stacks.weights.items():
        if is_host_frame(path[-1]) and function.name in path:
            weights[path[-1]] += weight
    shares = ", ".join(
        f"{name} {weight / function.total:.1%}" for name, weight in weights.most_common()
    )
    text = f"That total includes the host's work: {shares}."
    return [Notice("host-work", text, level=Level.NOTE)] if weights else []


def _built_by(profile: Profile, sites: Sequence[Site]) -> float | None:
    """Return a time by which the code at `sites` had been built, in seconds since 1970."""
    times = []
    for mapping in {site.mapping for site in sites}:
        if mapping is not None:
            with suppress(OSError, ValueError):
                times.append(Path(profile.mappings[mapping].path).stat().st_mtime)
    if began := profile.recording.start_time:
        times.append(began + 1)  # The start is rounded down to a second.
    return min(times, default=None)


def _source_listings(
    rows: Sequence[LineWeight], folders: Sequence[Path], built_by: float | None, notify: Notify
) -> list[SourceListing]:
    """Group one function's lines by file, and read each file. Without any file, return none."""
    by_file = defaultdict[str | None, list[LineWeight]](list)
    for row in rows:
        by_file[row.file or None].append(row)
    if not any(by_file):
        _logger.debug("No sample of the function has a source file, so no source is shown.")
        return []
    found = []
    for file, weights in by_file.items():
        weights.sort(key=lambda row: row.line)
        last_line = weights[-1].line
        source = _checked_source(file, folders, last_line, built_by, notify) if file else None
        text = source.lines if source else []
        lines = [
            ListedLine(row.line, line_text(text, row.line), own=row.own, total=row.total)
            for row in weights
        ]
        path = source.path if source else None
        found.append(SourceListing(file=file, path=path, lines=lines, file_text=text))
    return found


def line_text(file_text: Sequence[str], number: int) -> str:
    """Return the line of that number, counted from 1, or nothing if the file has no such line."""
    return file_text[number - 1] if 0 < number <= len(file_text) else ""


def _checked_source(
    file: str, folders: Sequence[Path], last_line: int, built_by: float | None, notify: Notify
) -> SourceFile | None:
    """Read a source file, with a warning if it is missing or is not the one that was compiled."""
    source = read_source(file, folders)
    if source is None:
        remedy = "Name the folder that has it with --source-dir."
        notify(Notice("source-missing", f"{file} was not found.", remedy))
        return None
    _logger.debug("The source file %s is read from %s.", file, source.path)
    if last_line > len(source.lines) or (built_by is not None and source.modified > built_by):
        text = f"{source.path} has changed since the build, so its lines may have moved."
        notify(Notice(_SOURCE_CHANGED, text))
    return source
