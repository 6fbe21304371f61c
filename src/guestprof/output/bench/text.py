"""Lays out a benchmark's report as plain text or as Markdown."""

from collections.abc import Sequence

from guestprof.bench.report import BenchReport
from guestprof.output.bench.tables import Table, comparison_footnotes, comparison_table, side_tables
from guestprof.output.columns import columns
from guestprof.output.markdown import plain
from guestprof.output.text import printable


def report_text(report: BenchReport) -> str:
    """Return the report for a terminal. Its warnings are left for standard error."""
    blocks = [
        "\n".join([*map(printable, table.titles), *columns(table.headings, table.rows)])
        for table in _tables(report)
    ]
    if footnotes := _footnotes(report):
        blocks.append("\n".join(footnotes))
    return "\n\n".join(blocks) + "\n"


def report_markdown(report: BenchReport) -> str:
    """Return the report as Markdown, with its warnings in a list at the end."""
    blocks = []
    for table in _tables(report):
        blocks += [*map(plain, table.titles), _markdown_table(table)]
    if items := [*_footnotes(report), *(f"Warning: {each}" for each in report.warnings)]:
        blocks.append("\n".join(f"- {plain(item)}" for item in items))
    return "\n\n".join(blocks) + "\n"


def _tables(report: BenchReport) -> list[Table]:
    """Return the tables of the measured side, and then that of the comparison if there is one."""
    tables = list(side_tables(report.results.sides[-1]))
    if report.comparison:
        tables.append(comparison_table(report.results, report.comparison))
    return tables


def _footnotes(report: BenchReport) -> list[str]:
    return comparison_footnotes(report.results, report.comparison) if report.comparison else []


def _markdown_table(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(plain, cells))} |"

    heading = line([each.removeprefix(">") for each in table.headings])
    rule = f"|{'|'.join('--:' if each.startswith('>') else '---' for each in table.headings)}|"
    return "\n".join([heading, rule, *map(line, table.rows)])
