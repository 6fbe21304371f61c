"""The three ways in which `stats watch` is shown. Each view is a `WatchObserver`."""

import signal

from guestprof.cli import terminal
from guestprof.cli.screen import Screen
from guestprof.ops.stats.watch import Interval
from guestprof.output.stats.as_json import interval_json
from guestprof.output.stats.live import ProcessChoice, ScreenLine, interval_text, screen_lines

_REVERSE = "7"


class PlainView:
    """Prints one table after another."""

    def __init__(self, choice: ProcessChoice) -> None:
        self._choice = choice

    def begin(self) -> None:
        # From here on, SIGTERM ends the watch as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    def poll(self) -> None:
        pass

    def show(self, interval: Interval) -> None:
        terminal.result(interval_text(interval, self._choice) + "\n")

    def finish(self) -> None:
        """Print whatever should stay on the terminal once the watch has ended."""


class JsonView(PlainView):
    """Prints a line of JSON for each interval."""

    def show(self, interval: Interval) -> None:
        terminal.result(interval_json(interval, self._choice.apply(interval)))


class ScreenView(PlainView):
    """Keeps one table up to date on a screen, and obeys keys."""

    def __init__(self, screen: Screen, choice: ProcessChoice) -> None:
        super().__init__(choice)
        self._screen, self._size = screen, screen.size()
        self._interval: Interval | None = None
        self._is_paused = False

    def begin(self) -> None:
        super().begin()
        self._screen.open()

    def poll(self) -> None:
        keys = self._screen.keys().lower()
        for key in keys:
            if key == "s":
                is_by_cpu = self._choice.order == "cpu"
                self._choice = self._choice._replace(order="memory" if is_by_cpu else "cpu")
            elif key in "p ":
                self._is_paused = not self._is_paused
        if "q" in keys:
            raise KeyboardInterrupt
        if keys or self._screen.is_blank or self._size != self._screen.size():
            self._draw()

    def show(self, interval: Interval) -> None:
        if not self._is_paused:
            self._interval = interval
            self._draw()

    def finish(self) -> None:
        if self._interval:
            terminal.result(interval_text(self._interval, self._choice))

    def _draw(self) -> None:
        width, height = self._size = self._screen.size()
        room = height - 1
        lines = [ScreenLine("Reading...")]
        if self._interval:
            lines = screen_lines(self._interval, self._choice, room)
        rows = [
            terminal.styled(text[:width], terminal.BOLD, 1) if is_heading else text[:width]
            for text, is_heading in lines[:room]
        ]
        rows += [""] * (room - len(rows))
        legend = terminal.styled(self._legend().ljust(width)[:width], _REVERSE, 1)
        self._screen.draw([*rows, legend])

    def _legend(self) -> str:
        legend = f"q quit   p {'resume' if self._is_paused else 'pause'}"
        if self._interval and self._interval.processes:
            legend += f"   s sort by {'memory' if self._choice.order == 'cpu' else 'CPU'}"
        return legend
