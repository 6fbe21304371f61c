"""What the user is told while `ab` records."""

import time

from guestprof.cli import terminal
from guestprof.cli.observing import TerminalObserver
from guestprof.notices import Level, Notice
from guestprof.ops.ab import AbObserver, SideName
from guestprof.ops.diff import DiffResult
from guestprof.ops.sessions import Progress
from guestprof.output.diff import words

_STATUS_EVERY_S = 0.2


class AbProgress(TerminalObserver, AbObserver):
    """Shows which run is under way: in one line on a terminal, and else in a line for each."""

    def __init__(self) -> None:
        super().__init__()
        self.notify = self._tell_once
        self._told: set[Notice] = set()
        self._run, self._next_status = "", 0.0

    def _tell_once(self, notice: Notice) -> None:
        """Pass on what casts doubt on a run or explains a wait, and not what every run says."""
        is_news = notice.level is not Level.INFO or notice.code in ("start-overdue", "indexing")
        if is_news and notice not in self._told:
            self._told.add(notice)
            terminal.tell(notice)

    def build_begins(self, side: SideName) -> None:
        terminal.say(f"Building the side {side}.")

    def run_begins(self, side: SideName, number: int, most: int) -> None:
        self._run = f"Run {number} of at most {most}, {side}"
        (terminal.status if terminal.is_terminal(2) else terminal.say)(f"{self._run}.")

    def progress(self, progress: Progress) -> None:
        if terminal.is_terminal(2) and time.monotonic() >= self._next_status:
            self._next_status = time.monotonic() + _STATUS_EVERY_S
            terminal.status(
                f"{self._run}: {progress.seconds:.1f} s, {progress.collected:,} samples"
            )

    def looked(self, result: DiffResult) -> None:
        terminal.say(f"So far: {words.whole_change(result.comparison)}, which is not clear yet.")
