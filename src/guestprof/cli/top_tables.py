"""What the user sees and can do while `top` runs."""

import textwrap
import time
from collections.abc import Callable, Sequence

from guestprof.analysis.live import RECENT_S, LiveCounts
from guestprof.analysis.quality import sampling_notes
from guestprof.capture.messages import Attached, Tally
from guestprof.cli import terminal
from guestprof.cli.observing import Notes
from guestprof.cli.screen import Screen
from guestprof.output.live import function_lines, live_headline, vcpu_lines
from guestprof.output.text import printable

_ROWS_WITHOUT_SCREEN = 20
_REVERSE = "7"
# An empty table is not left standing for a whole interval.
_FIRST_REFRESH_S = 0.2


class Tables(Notes):
    """Prints one plain table after another."""

    def __init__(self, counts: LiveCounts, interval: float, order: str, limit: int | None) -> None:
        self._counts, self._interval, self._order, self._limit = counts, interval, order, limit
        self._shows_everything = False
        self._next_refresh = float("inf")
        self._engine, self._rate = "", 0.0
        self._doubts: Sequence[str] = ()
        self._doubts_told: Sequence[str] = ()
        self._tally = Tally()
        self._guest_is_paused = False

    def attached(self, attached: Attached, on_terminal: bool, ctrl_c_goes_to_guest: bool) -> None:
        for engine, cause, remedy in attached.obstacles:
            self.note(f"Not using engine {engine}: {cause} {remedy}".strip())
        self._engine, self._rate = attached.engine, attached.rate
        self._next_refresh = time.monotonic() + self._interval

    def doubts(self, warnings: Sequence[str]) -> None:
        self._doubts = [*warnings, *map(str, sampling_notes(self._counts.circumstances))]

    def progress(self, samples: int, tally: Tally) -> None:
        self._guest_is_paused = (
            tally.sampling_ns == self._tally.sampling_ns and tally.paused_ns > self._tally.paused_ns
        )
        self._tally = tally
        if time.monotonic() >= self._next_refresh:
            self._next_refresh = time.monotonic() + self._interval
            self._refresh()

    def _refresh(self) -> None:
        for doubt in self._doubts:
            if doubt not in self._doubts_told:
                terminal.warn(doubt)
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
            *function_lines(view, self._order, limit),
        ]
        terminal.result("".join(line + "\n" for line in lines))

    def _achieved_rate(self) -> float:
        return self._counts.circumstances.achieved_rate or self._rate


class LiveTable(Tables):
    """Keeps one table up to date on a screen, and obeys keys."""

    # Ends the session, which can be made only after its observer.
    quit: Callable[[], None]

    def __init__(
        self, screen: Screen, counts: LiveCounts, interval: float, order: str, limit: int | None
    ) -> None:
        super().__init__(counts, interval, order, limit)
        self._screen = screen
        self._size = screen.size()
        self._is_frozen = False
        self._take_views()

    def attached(self, attached: Attached, on_terminal: bool, ctrl_c_goes_to_guest: bool) -> None:
        super().attached(attached, on_terminal, ctrl_c_goes_to_guest)
        self._screen.open()
        self._refresh()

    def progress(self, samples: int, tally: Tally) -> None:
        super().progress(samples, tally)
        keys = self._screen.keys()
        for key in keys.lower():
            self._obey(key)
        if keys or self._screen.is_blank or self._size != self._screen.size():
            self._draw()

    def _obey(self, key: str) -> None:
        if key == "q":
            self.quit()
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
        """Both, so that a paused table can still be switched from one to the other."""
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
        room = max(height - len(lines) - 2, 0)
        heading, *rows = function_lines(view, self._order, min(self._limit or room, room))
        lines += [(heading, terminal.BOLD), *((row, "") for row in rows), *[("", "")] * height]
        lines[height - 1 :] = [(self._legend().ljust(width), _REVERSE)]
        self._screen.draw(
            [
                terminal.styled(text[:width], style, 1) if style else text[:width]
                for text, style in lines
            ]
        )

    def _notices(self, width: int) -> list[str]:
        notices = [
            *["The table is paused. Sampling goes on."] * self._is_frozen,
            *["The guest is paused, so there are no new samples."] * self._guest_is_paused,
            *self._doubts,
        ]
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
