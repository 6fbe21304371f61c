"""Printing, saving and checking a benchmark's results."""

from pathlib import Path

import click

from guestprof.bench.comparing import Comparison, compare, failed_probes, regressions
from guestprof.bench.doubts import doubts
from guestprof.bench.file import FORMAT, results_text
from guestprof.bench.model import Results
from guestprof.cli import terminal
from guestprof.cli.bench_options import Showing
from guestprof.errors import GuestprofError
from guestprof.files import cannot_write, check_writable, replace_file
from guestprof.output.bench import plot, tables
from guestprof.output.bench.as_json import results_json

_MOST_SEARCHED = 8 << 20


def refuse_foreign(path: Path, mark: bytes) -> None:
    """Only a file that has our mark is replaced. This is found out before the work, not after."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                content = file.read(_MOST_SEARCHED)
            if content and mark not in content:
                raise GuestprofError(
                    f"{path} exists, and `bench` did not make it.", "Choose another name."
                )
    except OSError as error:
        raise cannot_write(path, error) from error
    check_writable(path)


def check_showing(showing: Showing, is_comparison: bool) -> None:
    if showing.as_json and showing.markdown:
        raise click.UsageError("Give --json or --markdown.")
    if showing.fail_above is not None and not is_comparison:
        raise click.UsageError("--fail-above needs two sides: give --vs, or use `bench compare`.")
    if showing.plot and showing.plot.suffix.lower() != ".svg":
        raise click.UsageError(f"A plot is an SVG file: try {showing.plot.with_suffix('.svg')}.")
    if showing.destination:
        refuse_foreign(showing.destination, f'"{FORMAT}"'.encode())
    if showing.plot:
        refuse_foreign(showing.plot, plot.MARK.encode())


def show(results: Results, showing: Showing, is_whole: bool = True) -> None:
    """Of results that are not whole, a side may have no rows yet."""
    if showing.destination:
        replace_file(showing.destination, results_text(results).encode())
        name = terminal.quoted(showing.destination)
        terminal.say(f"Wrote {showing.destination}. Next: guestprof bench compare {name} OTHER")
    comparison = None
    try:
        comparison = compare(results) if len(results.sides) > 1 else None
    except GuestprofError:
        if is_whole:
            raise
        results = Results([max(results.sides, key=lambda side: len(side.rows))])
    warnings = [
        f"{side.place}: " * bool(comparison) + each
        for side in results.sides
        for each in doubts(side)
    ]
    warnings += comparison.warnings if comparison else []
    if showing.plot:
        replace_file(showing.plot, plot.plot(results, comparison).encode())
        terminal.say(
            f"Wrote {showing.plot}. Next: open {terminal.quoted(showing.plot)} in a browser."
        )
    # A reader that stops early must not turn a failed check into a pass.
    try:
        terminal.result(_text(results, comparison, warnings, showing))
    finally:
        for warning in warnings:
            terminal.warn(warning)
        if is_whole:
            _check(results, comparison, showing.fail_above)


def _text(
    results: Results, comparison: Comparison | None, warnings: list[str], showing: Showing
) -> str:
    if showing.as_json:
        return results_json(results, comparison, warnings)
    shown, notes = list(tables.side_tables(results.sides[-1])), []
    if comparison:
        shown.append(tables.comparison_table(results, comparison))
        notes = tables.comparison_notes(results, comparison)
    if showing.markdown:
        return tables.as_markdown(shown, [*notes, *(f"Warning: {each}" for each in warnings)])
    return tables.as_text(shown, notes)


def _check(results: Results, comparison: Comparison | None, limit: float | None) -> None:
    for side in results.sides:
        if names := failed_probes(side):
            raise GuestprofError(f"On {side.place}, these probes failed: {', '.join(names)}.")
    if limit is None or not comparison:
        return
    if found := regressions(comparison, limit):
        named = ", ".join(f"{row.after.name} {row.ratio:.2f}x" for row in found)
        raise GuestprofError(f"A clear regression of more than {100 * limit:g}%: {named}.")
    if not any(row.low for row in comparison.rows):
        terminal.warn("--fail-above checked nothing: a verdict needs two or more runs a side.")
    else:
        terminal.say(f"No clear regression of more than {100 * limit:g}%.")
