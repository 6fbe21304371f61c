"""The text of `report`: a headline, then the table of one view."""

import re
from collections.abc import Sequence
from typing import NamedTuple, assert_never

from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.host import HostWeight, by_kind, host_noun
from guestprof.analysis.locks import LockWeight
from guestprof.analysis.neighbours import Neighbour, Neighbours
from guestprof.analysis.owners import OwnerWeight
from guestprof.analysis.places import AddressWeight, LineWeight, ModuleWeight
from guestprof.analysis.real_functions import RealFunction
from guestprof.analysis.report import (
    AddressView,
    CallersView,
    FunctionView,
    LineView,
    LockView,
    ModuleView,
    OwnerView,
    RealFunctionView,
    Report,
    StackEndView,
    TreeView,
    View,
)
from guestprof.analysis.stack_ends import StackEnd
from guestprof.analysis.tree import Branch
from guestprof.output.amounts import count, duration
from guestprof.output.scale import Scale
from guestprof.output.summary import headline
from guestprof.output.table import Row, aligned, file_name
from guestprof.output.text import Styler, percent, printable, wrapped_at_commas
from guestprof.profile.model import SpanStatistics

# Deeper frames are numbered, and no longer indented.
_DEEPEST_INDENT = 32
# From these percentages, a share stands out.
_LARGE, _NOTABLE = 10, 2
_SHARE = re.compile(r"(\d+\.\d)%")


class _Table(NamedTuple):
    heading: Row
    rows: list[Row]


class Styles(NamedTuple):
    """How a terminal sets off headings, and a row's first share if that is large or notable."""

    heading: Styler = str
    large: Styler = str
    notable: Styler = str

    def of_row(self, line: str) -> str:
        def styled(share: re.Match[str]) -> str:
            size = float(share[1])
            return (self.large if size >= _LARGE else self.notable if size >= _NOTABLE else str)(
                share[0]
            )

        return _SHARE.sub(styled, line, count=1)


_PLAIN = Styles()


def report_text(report: Report, *, width: int | None = None, styles: Styles = _PLAIN) -> str:
    """Return a report as text. Long names are shortened if there is a `width` to fit."""

    def table_lines(table: _Table, left_out: str) -> list[str]:
        heading, *lines = aligned(table.heading, table.rows, width)
        lines = list(map(styles.of_row, lines))
        if left_out:
            lines.append(f"... and {left_out}; `guestprof report -n 0` shows all.")
        return [styles.heading(heading), *lines]

    profile = report.profile
    scale = Scale.of(profile, report.with_idle)
    first = printable(headline(profile, report.with_idle))
    lines = [*(wrapped_at_commas(first, width) if width else [first]), ""]
    if report.host is not None and scale.whole:
        lines += [*_host_lines(report.host, scale, host_noun(profile)), ""]
    if scale.whole and isinstance(report.view, LockView) and not report.view.rows:
        lines.append("No sample was spinning on a lock.")
    elif scale.whole:
        lines += table_lines(_view_table(report.view, scale), _left_out(report.view))
    elif profile.total:
        lines.append("The guest was idle throughout. --idle shows where it waited.")
    else:
        lines.append("The filters leave no samples.")
    if profile.spans and isinstance(report.view, FunctionView | RealFunctionView):
        lines.append("")
        if profile.filtered_out:
            lines.append("These are of the whole recording, whatever the filters:")
        lines += table_lines(_span_table(report.spans.rows), _more(report.spans.omitted))
    return "\n".join(lines) + "\n"


def _host_lines(rows: list[HostWeight], scale: Scale, host: str) -> list[str]:
    """Return how much of the profile is the host's work, with a line for each kind of it."""
    share = percent(sum(row.total for row in rows), scale.whole)
    return [
        f"{share} of these samples are the {host}'s own work{':' if rows else '.'}",
        *(f"{percent(total, scale.whole):>8}  {printable(name)}" for name, total in by_kind(rows)),
    ]


def _view_table(view: View, scale: Scale) -> _Table:
    match view:
        case FunctionView():
            return _function_table(view.rows, scale)
        case RealFunctionView():
            return _real_function_table(view.rows, scale)
        case TreeView():
            return (_inverted_table if view.is_inverted else _tree_table)(view.rows, scale)
        case CallersView():
            return _neighbour_table(view.neighbours, scale)
        case LineView():
            return _line_table(view.rows, scale)
        case AddressView():
            return _address_table(view.rows, scale)
        case ModuleView():
            return _module_table(view.rows, scale)
        case OwnerView():
            return _owner_table(view.kind.title(), view.rows, scale)
        case StackEndView():
            return _stack_end_table(view.rows, scale)
        case LockView():
            return _lock_table(view.rows, scale)
        case _:
            assert_never(view)


def _left_out(view: View) -> str:
    """Return words for what a view leaves out, such as `3 more`, or nothing if it is complete."""
    if not isinstance(view, TreeView):
        return _more(view.omitted)
    if view.is_complete:
        return ""
    if view.smallest_branch:
        return f"branches under {view.smallest_branch:.1%}"
    return "smaller branches"


def _more(omitted: int) -> str:
    return f"{omitted:,} more" if omitted else ""


def _function_table(rows: Sequence[FunctionWeight], scale: Scale) -> _Table:
    return _Table(
        Row(_self_and_total_headings(scale), "Function", "File"),
        [Row(_self_and_total(row, scale), row.name, file_name(row.file)) for row in rows],
    )


def _real_function_table(functions: Sequence[RealFunction], scale: Scale) -> _Table:
    """Return the table of functions. An inlined one shows only its part of its holder's Self."""
    rows = []
    for each in functions:
        rows.append(Row(_self_and_total(each, scale), each.name, file_name(each.file)))
        rows += (
            Row([scale.cells(part.own)], part.name, file_name(part.file), indent="  inlined ")
            for part in each.inlined
        )
    return _Table(Row(_self_and_total_headings(scale), "Function", "File"), rows)


def _module_table(rows: Sequence[ModuleWeight], scale: Scale) -> _Table:
    """Return the table of modules. A path is shown only where two modules share a name."""
    names = [row.name for row in rows]

    def path(row: ModuleWeight) -> str:
        return row.file if row.file and names.count(row.name) > 1 else ""

    return _Table(
        Row(_self_and_total_headings(scale), "Module", "Path"),
        [Row(_self_and_total(row, scale), row.name, path(row)) for row in rows],
    )


def _line_table(rows: Sequence[LineWeight], scale: Scale) -> _Table:
    return _Table(
        Row(_self_and_total_headings(scale), "Function", "Line"),
        [Row(_self_and_total(row, scale), row.name, _file_and_line(row)) for row in rows],
    )


def _address_table(rows: Sequence[AddressWeight], scale: Scale) -> _Table:
    """Return the table of addresses. If code was moved, it has their addresses in the file too."""
    is_moved = any(row.link_address not in (None, row.address) for row in rows)

    def figures(row: AddressWeight) -> list[list[str]]:
        groups = [scale.cells(row.own), [hex(row.address)]]
        if is_moved:
            groups.append(["" if row.link_address is None else hex(row.link_address)])
        return groups

    headings = [scale.headings("Self"), ["Address"]]
    if is_moved:
        headings.append(["In file"])
    return _Table(
        Row(headings, "Function", "Line"),
        [Row(figures(row), row.name, _file_and_line(row)) for row in rows],
    )


def _tree_table(rows: Sequence[Branch], scale: Scale) -> _Table:
    def figures(row: Branch) -> list[list[str]]:
        return [scale.cells(row.total), [scale.plain(row.own) if row.own else ""]]

    return _Table(
        Row([scale.headings("Total"), ["Self"]], "Function, and under it what it called"),
        [Row(figures(row), row.name, indent=_indent(row.depth)) for row in rows],
    )


def _inverted_table(rows: Sequence[Branch], scale: Scale) -> _Table:
    return _Table(
        Row([scale.headings("Self")], "Function, and under it what called it"),
        [Row([scale.cells(row.total)], row.name, indent=_indent(row.depth)) for row in rows],
    )


def _neighbour_table(found: Neighbours, scale: Scale) -> _Table:
    """Return a table of a function, then its callers, then its own time and its callees."""
    function = found.function

    def figures(weight: int) -> list[list[str]]:
        return [scale.cells(weight), [percent(weight, function.total)]]

    spent_in = found.callees
    if function.own:
        spent_in = [Neighbour("[self]", function.own), *spent_in]
    rows = [Row(figures(function.total), function.name, file_name(function.file))]
    for title, others in (("is called by", found.callers), ("spends it in", spent_in)):
        if others:
            rows.append(Row([], title))
            rows += (Row(figures(other.total), other.name, indent="  ") for other in others)
    return _Table(Row([scale.headings("Total"), ["Of its"]], "Function", "File"), rows)


def _owner_table(title: str, rows: Sequence[OwnerWeight], scale: Scale) -> _Table:
    """Return the table of programs or threads, with the kernel's share of each if it is known."""
    has_modes = any(row.in_kernel is not None for row in rows)

    def figures(row: OwnerWeight) -> list[list[str]]:
        groups = [scale.cells(row.total)]
        if has_modes:
            groups.append([percent(row.in_kernel or 0, row.total)])
        return groups

    headings = [scale.headings("Total")]
    if has_modes:
        headings.append(["In kernel"])
    return _Table(Row(headings, title), [Row(figures(row), row.name) for row in rows])


def _lock_table(locks: Sequence[LockWeight], scale: Scale) -> _Table:
    """Return each lock's share, with the functions that wanted it beneath."""
    rows = []
    for lock in locks:
        rows.append(Row([scale.cells(lock.total)], lock.name))
        rows += (Row([scale.cells(total)], name, indent="  ") for name, total in lock.callers)
    return _Table(Row([scale.headings("Total")], "Lock"), rows)


def _stack_end_table(ends: Sequence[StackEnd], scale: Scale) -> _Table:
    """Return each reason's share, with the functions in which stacks end for it beneath."""
    by_reason: dict[tuple[bool, str], list[StackEnd]] = {}
    for end in ends:
        by_reason.setdefault((end.whole, end.reason), []).append(end)
    rows = []
    for group in sorted(by_reason.values(), key=lambda each: -sum(end.total for end in each)):
        first, total = group[0], sum(end.total for end in group)
        text = f"{'Whole' if first.whole else 'Truncated'}: {first.cause}. {first.remedy}"
        # As an indent, the sentence is not shortened as a name would be.
        rows.append(Row([scale.cells(total)], "", indent=text.strip()))
        rows += (Row([scale.cells(end.total)], end.name, indent="  ") for end in group)
    return _Table(Row([scale.headings("Total")], "Why stacks end, and in which function"), rows)


def _span_table(rows: Sequence[SpanStatistics]) -> _Table:
    def figures(span: SpanStatistics) -> list[list[str]]:
        times_ns = span.total_ns, span.p50_ns, span.p99_ns, span.max_ns
        return [[count(span.calls)], *([duration(each / 1e9)] for each in times_ns)]

    return _Table(
        Row([["Calls"], ["Total"], ["p50"], ["p99"], ["Max"]], "Span"),
        [Row(figures(span), span.name) for span in rows],
    )


def _self_and_total_headings(scale: Scale) -> list[list[str]]:
    return [scale.headings("Self"), scale.headings("Total")]


def _self_and_total(
    row: FunctionWeight | RealFunction | LineWeight | ModuleWeight, scale: Scale
) -> list[list[str]]:
    return [scale.cells(row.own), scale.cells(row.total)]


def _file_and_line(row: LineWeight | AddressWeight) -> str:
    return f"{file_name(row.file)}:{row.line}" if row.line else file_name(row.file)


def _indent(depth: int) -> str:
    if depth > _DEEPEST_INDENT:
        return "  " * _DEEPEST_INDENT + f"[{depth}] "
    return "  " * depth
