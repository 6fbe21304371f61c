"""Prints a benchmark's progress and its report."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from guestprof.cli import terminal

if TYPE_CHECKING:
    from guestprof.cli.observing import TerminalObserver
    from guestprof.ops.bench.options import BenchReport, Round


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Make SIGTERM raise KeyboardInterrupt in the block, so that it too cleans up the guest."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


class Printer:
    """Prints a report in the form that the flags ask for. It is also the verbs' `BenchObserver`.

    Progress is one changing status line on a terminal, and otherwise a line for each round.
    """

    def __init__(self, *, as_json: bool, markdown: bool) -> None:
        if as_json and markdown:
            raise click.UsageError("Give --json or --markdown.")
        self._as_json, self._markdown = as_json, markdown
        self._indexing: TerminalObserver | None = None

    def show(self, report: "BenchReport") -> None:
        """Print the report and then its warnings. Raises its failure, if it has one."""
        # A reader that stops early must not turn a failed check into a pass.
        try:
            terminal.result(self._format(report))
        finally:
            for warning in report.warnings:
                terminal.tell(warning)
            if report.limit_notice:
                terminal.tell(report.limit_notice)
            if report.failure:
                raise report.failure

    def _format(self, report: "BenchReport") -> str:
        from guestprof.output.bench.as_json import report_json
        from guestprof.output.bench.text import report_markdown, report_text

        if self._as_json:
            return report_json(report)
        return report_markdown(report) if self._markdown else report_text(report)

    @contextmanager
    def measuring(self) -> Iterator[None]:
        with sigterm_as_ctrl_c():
            try:
                yield
            finally:
                terminal.status("")

    def round_started(self, current: "Round") -> None:
        if not terminal.is_terminal(2):
            terminal.say(_describe(current))

    def working(self, current: "Round", place: str, row: str | None) -> None:
        if terminal.is_terminal(2):
            status = f"{_describe(current)} on {place}"
            terminal.status(f"{status}: {row}" if row else status)

    def indexed(self, done: int, total: int) -> None:
        from guestprof.cli.observing import TerminalObserver

        self._indexing = self._indexing or TerminalObserver()
        self._indexing.indexed(done, total)

    def cut_short(self, report: "BenchReport") -> None:
        self.show(report)


def _describe(current: "Round") -> str:
    return f"{current.kind.capitalize()} {current.number} of {current.total}"
