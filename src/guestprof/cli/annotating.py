"""The parts of `annotate`'s output, each from the stages that it needs."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from guestprof.analysis.functions import chosen_function
from guestprof.analysis.listing import listings
from guestprof.analysis.named import shown_names
from guestprof.analysis.neighbours import neighbours
from guestprof.analysis.places import LineWeight, line_weights, sites_of
from guestprof.analysis.quality import is_sampled_by_us, precision_notes
from guestprof.cli import terminal
from guestprof.errors import GuestprofError
from guestprof.output.amounts import amount
from guestprof.output.annotation import Annotated, Annotator
from guestprof.output.emptiness import busy_stacks
from guestprof.output.scale import Scale
from guestprof.output.summary import how_to_get_lines
from guestprof.output.text import percent, printable
from guestprof.profile.model import Profile
from guestprof.symbolize.sources import SourceFile, read_source

# A small function may have been inlined in hundreds of places.
_MOST_LISTINGS = 5


class Annotation:
    def __init__(self, profile: Profile, with_idle: bool, text: str, context: int | None) -> None:
        self._profile, self._idle = profile, with_idle
        stacks = busy_stacks(profile, with_idle)
        self._function = neighbours(stacks, chosen_function(text, stacks)).function
        self._scale = Scale.of(profile, with_idle)
        self._annotator = Annotator(self._scale, self._function.total, context)
        self._sites = sites_of(self._function.name, profile, with_idle)
        self._lines: list[str] = []

    def add_source(self, folders: Sequence[Path]) -> None:
        by_file = defaultdict[str, list[LineWeight]](list)
        for row in line_weights(self._profile, self._idle):
            if row.name == self._function.name:
                by_file[row.file or ""].append(row)
        if not any(by_file):
            return
        for file, rows in by_file.items():
            source = read_source(file, folders) if file else None
            if source:
                self._check_age(source, max(row.line for row in rows))
            elif file:
                terminal.warn(
                    f"{file} was not found. Name the folder that has it with --source-dir."
                )
            title = str(source.path) if source else file or "Code with no source line"
            self._add(title, self._annotator.source(rows, source.lines if source else []))

    def _check_age(self, source: SourceFile, last_line: int) -> None:
        built = []
        for mapping in {site.mapping for site in self._sites}:
            with suppress(OSError, ValueError):
                if mapping is not None:
                    built.append(Path(self._profile.mappings[mapping].path).stat().st_mtime)
        if began := self._profile.recording.start_time:
            built.append(began + 1)
        if last_line > len(source.lines) or source.modified > min(built, default=source.modified):
            terminal.warn(
                f"{source.path} has changed since the build, so its lines may have moved."
            )

    def add_instructions(self) -> None:
        profile = self._profile
        if not is_sampled_by_us(profile) and profile.origin != "perfcore":
            return
        names = shown_names(profile)
        functions = {frame.function for frame, name in names.items() if name == self._function.name}
        found = listings(profile, functions, self._sites, terminal.warn)
        for title, rows in found[:_MOST_LISTINGS]:
            self._add(title, self._annotator.instructions(rows, functions))
        if rest := len(found[_MOST_LISTINGS:]):
            self._lines += ["", f"... and {rest:,} more places; --focus CALLER shows one."]

    def _add(self, title: str, table: Sequence[Annotated]) -> None:
        heading, *rows = table
        self._lines += ["", printable(title), terminal.styled(heading.text, terminal.BOLD, 1)]
        self._lines += (terminal.styled(t, terminal.RED, 1) if is_hot else t for t, is_hot in rows)

    def print(self) -> None:
        name, own, total, _ = self._function
        if not self._lines:
            raise GuestprofError(
                f"There is neither a source line nor an instruction to show for {name}.",
                how_to_get_lines(self._profile),
            )
        parts = (
            f"{title} {amount(weight, self._scale.unit)} ({percent(weight, self._scale.whole)})"
            for title, weight in (("self", own), ("total", total))
        )
        top = f"{printable(name)}: {', '.join(parts)}. Shares below are of that total."
        terminal.result(
            "\n".join([top, *map(str, precision_notes(self._profile)), *self._lines, ""])
        )
