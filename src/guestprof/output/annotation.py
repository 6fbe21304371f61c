"""The text of `annotate`: weights beside source lines and instructions."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from guestprof.analysis.annotation import Annotation, SourceListing, line_text
from guestprof.analysis.listing import Listing
from guestprof.output.amounts import amount
from guestprof.output.scale import Scale
from guestprof.output.table import Row, aligned, file_name
from guestprof.output.text import Styler, percent, printable
from guestprof.profile.model import Frame

# From this share of the function's total, a row stands out.
_HOT_SHARE = 0.05
# How many rows are shown on each side of one with samples, unless the user says.
_LINES_OF_CONTEXT = 8
_INSTRUCTIONS_OF_CONTEXT = 12
_INSTRUCTION_WIDTH = 44
# A small function may have been inlined in hundreds of places.
_MOST_LISTINGS = 5


class Entry(NamedTuple):
    """A source line or an instruction, as a row of a table."""

    # The line's number or the instruction's address.
    position: str
    text: str
    own: int = 0
    total: int = 0


class CodeTable(NamedTuple):
    title: str
    position_heading: str
    text_heading: str
    # None stands for rows that are left out.
    entries: list[Entry | None]


def annotation_text(
    annotation: Annotation,
    *,
    context: int | None = None,
    style_heading: Styler = str,
    style_hot: Styler = str,
) -> str:
    """Return an annotation as text, with `context` rows on each side of those with samples."""
    function = annotation.function
    scale = Scale.of(annotation.profile, annotation.with_idle)

    def share(weight: int) -> str:
        return f"{amount(weight, scale.unit)} ({percent(weight, scale.whole)})"

    lines = [
        f"{printable(function.name)}: self {share(function.own)}, total {share(function.total)}. "
        "Shares below are of that total.",
        *map(str, annotation.notes),
    ]
    for table in tables_of(annotation, context):
        heading, *rows = _aligned_lines(table, scale, function.total)
        lines += ["", printable(table.title), style_heading(heading)]
        for entry, row in zip(table.entries, rows, strict=True):
            is_hot = entry is not None and entry.total >= _HOT_SHARE * function.total
            lines.append(style_hot(row) if is_hot else row)
    if omitted := len(annotation.listings[_MOST_LISTINGS:]):
        lines += ["", f"... and {omitted:,} more places; --focus CALLER shows one."]
    return "\n".join(lines) + "\n"


def tables_of(annotation: Annotation, context: int | None) -> list[CodeTable]:
    """Return a table for each source file, and then for each place where the function's code is."""
    tables = [_source_table(each, context) for each in annotation.sources]
    for listing in annotation.listings[:_MOST_LISTINGS]:
        tables.append(_instruction_table(listing, annotation.frame_names, context))
    return tables


def _source_table(source: SourceListing, context: int | None) -> CodeTable:
    """Return the table of one source file. If that was not found, it has only line numbers."""
    sampled = {each.line: each for each in source.lines}
    reach = _LINES_OF_CONTEXT if context is None else context
    entries: list[Entry | None] = []
    for number in _with_context(sampled, range(1, len(source.file_text) + 1), reach):
        if number is None:
            entries.append(None)
            continue
        entry = Entry(str(number or "?"), line_text(source.file_text, number).expandtabs())
        if number and number in sampled:
            entry = entry._replace(own=sampled[number].own, total=sampled[number].total)
        entries.append(entry)
    title = str(source.path or source.file or "Code with no source line")
    return CodeTable(title, "Line", "Source", entries)


def _instruction_table(
    listing: Listing, functions: Collection[str], context: int | None
) -> CodeTable:
    """Return the table of one listing. A source line is named at the first of its instructions."""
    instructions = listing.instructions
    sampled = [index for index, each in enumerate(instructions) if each.total]
    reach = _INSTRUCTIONS_OF_CONTEXT if context is None else context
    entries: list[Entry | None] = []
    last_place = ""
    for index in _with_context(sampled, range(len(instructions)), reach):
        if index is None:
            entries.append(None)
            last_place = ""
            continue
        instruction = instructions[index]
        place = _place(instruction.frames, functions)
        new_place = place if place != last_place else ""
        text = f"{instruction.text:<{_INSTRUCTION_WIDTH}}  {new_place}".rstrip()
        entries.append(Entry(f"{instruction.address:x}", text, instruction.own, instruction.total))
        last_place = place
    return CodeTable(listing.title, "Address", "Instruction", entries)


def _with_context(marked: Collection[int], existing: range, reach: int) -> Iterator[int | None]:
    """Yield in order the marked numbers, and the existing ones within `reach` of them.

    None is yielded where numbers are passed over, unless none exists.
    """
    last = None
    for mark in sorted(marked):
        start = max(mark - reach, existing.start)
        if last is not None:
            start = max(start, last + 1)
        for number in sorted({*range(start, min(mark + reach + 1, existing.stop)), mark}):
            if last is not None and number <= last:
                continue
            if last is not None and number > last + 1 and existing:
                yield None
            yield number
            last = number


def _aligned_lines(table: CodeTable, scale: Scale, function_total: int) -> Iterator[str]:
    """Return a table's heading and rows as lines, with shares of the function's total."""

    def figures(weight: int) -> list[str]:
        return [scale.plain(weight), percent(weight, function_total)] if weight else []

    def row(entry: Entry | None) -> Row:
        if entry is None:
            return Row([], "...")
        return Row([figures(entry.own), figures(entry.total), [entry.position]], entry.text)

    heading = Row([["Self", "%"], ["Total", "%"], [table.position_heading]], table.text_heading)
    return aligned(heading, [row(entry) for entry in table.entries])


def _place(frames: Sequence[Frame], functions: Collection[str]) -> str:
    """Return the annotated function's line at an instruction, and what was inlined there."""
    ours = next((frame for frame in frames if frame.function in functions), frames[-1])
    line = f"{file_name(ours.file)}:{ours.line}" if ours.line else ""
    return line if frames[0] is ours else f"{line}, in {frames[0].function}"
