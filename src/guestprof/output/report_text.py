"""The tables of `report`. Each gives its heading, then its rows."""

from collections.abc import Sequence

from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.neighbours import Neighbours
from guestprof.analysis.owners import OwnerWeight
from guestprof.analysis.places import AddressWeight, LineWeight
from guestprof.analysis.tree import Branch
from guestprof.output.amounts import count, duration
from guestprof.output.scale import Scale
from guestprof.output.table import Row, file_name
from guestprof.output.text import percent
from guestprof.profile.model import SpanStatistics

# Deeper frames are numbered, and no longer indented.
_DEEPEST_INDENT = 32


def function_table(rows: Sequence[FunctionWeight], scale: Scale) -> list[Row]:
    return [
        Row([scale.headings("Self"), scale.headings("Total")], "Function", "File"),
        *(Row(_both(row, scale), row.name, file_name(row.file)) for row in rows),
    ]


def module_table(rows: Sequence[FunctionWeight], scale: Scale) -> list[Row]:
    """A folder is shown only where it takes that to tell two apart."""
    names = [row.name for row in rows]
    return [
        Row([scale.headings("Self"), scale.headings("Total")], "Module", "Path"),
        *(
            Row(_both(row, scale), row.name, (row.file or "") * (names.count(row.name) > 1))
            for row in rows
        ),
    ]


def line_table(rows: Sequence[LineWeight], scale: Scale) -> list[Row]:
    return [
        Row([scale.headings("Self"), scale.headings("Total")], "Function", "Line"),
        *(Row(_both(row, scale), row.name, _line(row)) for row in rows),
    ]


def address_table(rows: Sequence[AddressWeight], scale: Scale) -> list[Row]:
    """The address in the file is shown too, if the code was moved."""
    is_moved = any(row.link_address not in (None, row.address) for row in rows)

    def addresses(row: AddressWeight) -> list[list[str]]:
        linked = "" if row.link_address is None else hex(row.link_address)
        return [[hex(row.address)], *[[linked]] * is_moved]

    return [
        Row([scale.headings("Self"), ["Address"], *[["In file"]] * is_moved], "Function", "Line"),
        *(Row([scale.cells(row.own), *addresses(row)], row.name, _line(row)) for row in rows),
    ]


def tree_table(rows: Sequence[Branch], scale: Scale) -> list[Row]:
    return [
        Row([scale.headings("Total"), ["Self"]], "Function, and under it what it called"),
        *(
            Row([scale.cells(total), [scale.plain(own) * bool(own)]], name, indent=_indent(depth))
            for name, depth, own, total in rows
        ),
    ]


def inverted_table(rows: Sequence[Branch], scale: Scale) -> list[Row]:
    return [
        Row([scale.headings("Self")], "Function, and under it what called it"),
        *(Row([scale.cells(row.total)], row.name, indent=_indent(row.depth)) for row in rows),
    ]


def neighbour_table(found: Neighbours, scale: Scale) -> list[Row]:
    name, own, total, file = found.function

    def part(title: str, rows: Sequence[tuple[str, int]]) -> list[Row]:
        figures = ([scale.cells(weight), [percent(weight, total)]] for _, weight in rows)
        return [Row([], title)] * bool(rows) + [
            Row(cells, other, indent="  ") for cells, (other, _) in zip(figures, rows, strict=True)
        ]

    return [
        Row([scale.headings("Total"), ["Of its"]], "Function", "File"),
        Row([scale.cells(total), [percent(total, total)]], name, file_name(file)),
        *part("is called by", found.callers),
        *part("spends it in", [("[self]", own)] * bool(own) + found.callees),
    ]


def owner_table(title: str, rows: Sequence[OwnerWeight], scale: Scale) -> list[Row]:
    has_modes = any(row.in_kernel is not None for row in rows)
    return [
        Row([scale.headings("Total"), *[["In kernel"]] * has_modes], title),
        *(
            Row([scale.cells(total), *[[percent(in_kernel or 0, total)]] * has_modes], name)
            for name, total, in_kernel in rows
        ),
    ]


def span_table(rows: Sequence[SpanStatistics]) -> list[Row]:
    return [
        Row([[title] for title in ("Calls", "Total", "p50", "p99", "Max")], "Span"),
        *(
            Row([[count(calls)], *([duration(each / 1e9)] for each in times)], name)
            for name, calls, *times in rows
        ),
    ]


def _both(row: FunctionWeight | LineWeight, scale: Scale) -> list[list[str]]:
    return [scale.cells(row.own), scale.cells(row.total)]


def _line(row: LineWeight | AddressWeight) -> str:
    return file_name(row.file) + f":{row.line}" * bool(row.line)


def _indent(depth: int) -> str:
    return "  " * min(depth, _DEEPEST_INDENT) + f"[{depth}] " * (depth > _DEEPEST_INDENT)
