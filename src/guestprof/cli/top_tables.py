"""What the user sees and can do while `top` runs."""

import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from guestprof.cli import terminal
from guestprof.cli.observing import TerminalObserver
from guestprof.cli.screen import Screen
from guestprof.notices import Notice
from guestprof.ops.sessions import ENGINE_NOT_USED, Beginning, Controls, Progress
from guestprof.ops.top import RECENT_S, LiveCounts
from guestprof.output.live import function_lines, live_headline, thread_lines, vcpu_lines
from guestprof.output.text import printable

_ROWS_WITHOUT_SCREEN = 20
_MOST_THREADS = 8
_REVERSE = "7"
# An empty table is not left standing for a whole interval.
_FIRST_REFRESH_S = 0.2


class Tables(TerminalObserver):
    """Prints one plain table after another."""

    def __init__(self, counts: LiveCounts, interval: float, order: str, limit: int | None) -> None:
        super().__init__()
        self._counts, self._interval, self._order, self._limit = counts, interval, order, limit
        self._shows_everything = False
        self._next_refresh = float("inf")
        self._engine, self._rate = "", 0.0
        self._doubts: Sequence[Notice] = ()
        self._doubts_told: Sequence[Notice] = ()
        self._guest_is_paused = False

    def began(self, beginning: Beginning) -> None:
        # The headline of each table names the engine that is used.
        for notice in beginning.introduction:
            if notice.code == ENGINE_NOT_USED:
                terminal.tell(notice)
        self._engine, self._rate = beginning.circumstances.engine, beginning.circumstances.rate
        self._next_refresh = time.monotonic() + self._interval

    def doubts(self, notices: Sequence[Notice]) -> None:
        self._doubts = notices

    def progress(self, progress: Progress) -> None:
        self._guest_is_paused = progress.guest_is_paused
        if time.monotonic() >= self._next_refresh:
            self._next_refresh = time.monotonic() + self._interval
            self._refresh()

    def _refresh(self) -> None:
        for doubt in self._doubts:
            if doubt not in self._doubts_told:
                terminal.tell(doubt)
        self._doubts_told = self._doubts
        if not self._guest_is_paused:
            self.print_table()
            terminal.result("\n")

    def print_table(self) -> None:
        view = self._counts.view(self._shows_everything)
        limit = _ROWS_WITHOUT_SCREEN if self._limit is None else self._limit or None
        lines = [
            live_headline(view, self._shows_everything, self._engine, self._achieved_rate()),
            "",
            *vcpu_lines(view.vcpus, 0, max(len(view.vcpus), 1)),
            "",
            *thread_lines(view, _MOST_THREADS),
            *function_lines(view, self._order, limit, terminal.width()),
        ]
        terminal.result("".join(line + "\n" for line in lines))

    def _achieved_rate(self) -> float:
        return self._counts.circumstances.achieved_rate or self._rate


class LiveTable(Tables):
    """Keeps one table up to date on a screen, and obeys keys."""

    def __init__(
        self, screen: Screen, counts: LiveCounts, interval: float, order: str, limit: int | None
    ) -> None:
        super().__init__(counts, interval, order, limit)
        self._screen = screen
        self._size = screen.size()
        self._is_frozen = False
        self._take_views()

    @contextmanager
    def controlling(self, controls: Controls) -> Iterator[None]:
        self._controls = controls
        with super().controlling(controls):
            yield

    def began(self, beginning: Beginning) -> None:
        super().began(beginning)
        self._screen.open()
        self._refresh()

    def progress(self, progress: Progress) -> None:
        super().progress(progress)
        keys = self._screen.keys()
        for key in keys.lower():
            self._obey(key)
        if keys or self._screen.is_blank or self._size != self._screen.size():
            self._draw()

    def _obey(self, key: str) -> None:
        if key == "q":
            self._controls.interrupt()
        elif key == "s":
            self._order = "total" if self._order == "self" else "self"
        elif key == "a":
            self._shows_everything = not self._shows_everything
        elif key in "p ":
            self._is_frozen = not self._is_frozen
            self._refresh()
        elif key == "r":
            self._counts.reset()
            self._is_frozen = False
            self._refresh()

    def _take_views(self) -> None:
        """Take the recent and the whole view, so that a paused table can switch between them."""
        self._views = {each: self._counts.view(each) for each in (False, True)}

    def _refresh(self) -> None:
        if not self._is_frozen:
            self._take_views()
        if not self._views[True].vcpus:
            self._next_refresh = time.monotonic() + min(self._interval, _FIRST_REFRESH_S)
        self._draw()

    def _draw(self) -> None:
        width, height = self._size = self._screen.size()
        view = self._views[self._shows_everything]
        headline = live_headline(view, self._shows_everything, self._engine, self._achieved_rate())
        heading, *vcpus = vcpu_lines(view.vcpus, width, max(height // 4, 1))
        lines = [(headline, "")]
        lines += [(line, terminal.YELLOW) for line in self._notices(width)[: max(height // 4, 1)]]
        lines += [("", ""), (heading, terminal.BOLD), *((line, "") for line in vcpus), ("", "")]
        threads = thread_lines(view, min(height // 6, _MOST_THREADS))
        lines += [(line, "" if index else terminal.BOLD) for index, line in enumerate(threads)]
        room = max(height - len(lines) - 2, 0)
        heading, *rows = function_lines(view, self._order, min(self._limit or room, room), width)
        lines += [(heading, terminal.BOLD), *((row, "") for row in rows), *[("", "")] * height]
        lines[height - 1 :] = [(self._legend().ljust(width), _REVERSE)]
        self._screen.draw(
            [
                terminal.styled(text[:width], style, 1) if style else text[:width]
                for text, style in lines
            ]
        )

    def _notices(self, width: int) -> list[str]:
        notices = []
        if self._is_frozen:
            notices.append("The table is paused. Sampling goes on.")
        if self._guest_is_paused:
            notices.append("The guest is paused, so there are no new samples.")
        notices += map(str, self._doubts)
        return [line for text in notices for line in textwrap.wrap(printable(text), width)]

    def _legend(self) -> str:
        return "   ".join(
            [
                "q quit",
                f"s sort by {'total' if self._order == 'self' else 'self'}",
                f"p {'resume' if self._is_frozen else 'pause'}",
                "r reset",
                f"a {f'last {RECENT_S} s' if self._shows_everything else 'all since reset'}",
            ]
        )
