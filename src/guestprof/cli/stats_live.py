"""What the user sees and can do while `stats watch` runs."""

import json
import math
import signal
import time
from contextlib import suppress
from functools import partial

from guestprof.cli import terminal
from guestprof.cli.screen import Screen
from guestprof.cli.stats_text import change_json, live_lines, print_lines, process_lines
from guestprof.counters.intervals import Interval, Watch
from guestprof.guest_os.linux.processes import Process
from guestprof.output.text import printable

_ROWS_WITHOUT_SCREEN = 10
_KEYS_EVERY_S = 0.05
_REVERSE = "7"


class PlainView:
    """Prints one table after another."""

    def __init__(self, order: str, limit: int | None) -> None:
        self._order, self._limit = order, limit
        self.has_quit = False

    def begin(self) -> None:
        pass

    def tend(self) -> None:
        """Called many times a second."""

    def show(self, interval: Interval) -> None:
        print_lines([*self._lines(interval), ""])

    def finish(self) -> None:
        pass

    def _processes(self, interval: Interval, usual: int | None) -> list[Process]:
        def weight(each: Process) -> tuple[float, ...]:
            share = interval.cpu_shares.get(each.pid, 0), each.cpu_ns
            size = (each.resident_bytes,)
            return (*share, *size) if self._order == "cpu" else (*size, *share)

        limit = usual if self._limit is None else self._limit or None
        return sorted(interval.processes, key=weight, reverse=True)[:limit]

    def _lines(self, interval: Interval) -> list[str]:
        lines = [_headline(interval), *live_lines(interval.changes)]
        if processes := self._processes(interval, _ROWS_WITHOUT_SCREEN):
            lines += ["", *process_lines(processes, interval.cpu_shares)]
        return lines


def _headline(interval: Interval) -> str:
    processes = f"; {len(interval.processes):,} processes on {printable(interval.place)}"
    return f"After {interval.elapsed_s:,.1f} s" + processes * bool(interval.place)


class JsonView(PlainView):
    def show(self, interval: Interval) -> None:
        content = {
            "seconds": interval.elapsed_s,
            "counters": list(map(change_json, interval.changes)),
            "processes": [
                {**each._asdict(), "cpu": interval.cpu_shares.get(each.pid)}
                for each in self._processes(interval, None)
            ],
        }
        print_lines([json.dumps(content)])


class ScreenView(PlainView):
    """Keeps one table up to date on a screen, and obeys keys."""

    def __init__(self, screen: Screen, order: str, limit: int | None) -> None:
        super().__init__(order, limit)
        self._screen, self._size = screen, screen.size()
        self._interval: Interval | None = None
        self._is_frozen = False

    def begin(self) -> None:
        self._screen.open()

    def tend(self) -> None:
        keys = self._screen.keys().lower()
        self.has_quit |= "q" in keys
        for key in keys:
            if key == "s":
                self._order = "memory" if self._order == "cpu" else "cpu"
            self._is_frozen ^= key in "p "
        if keys or self._screen.is_blank or self._size != self._screen.size():
            self._draw()

    def show(self, interval: Interval) -> None:
        if not self._is_frozen:
            self._interval = interval
            self._draw()

    def finish(self) -> None:
        if self._interval:
            print_lines(self._lines(self._interval))

    def _draw(self) -> None:
        width, height = self._size = self._screen.size()
        lines = self._styled(self._interval, height - 1) if self._interval else [("Reading...", "")]
        legend = f"q quit   p {'resume' if self._is_frozen else 'pause'}"
        if self._interval and self._interval.processes:
            legend += f"   s sort by {'memory' if self._order == 'cpu' else 'CPU'}"
        lines = [*[*lines, *[("", "")] * height][: height - 1], (legend.ljust(width), _REVERSE)]
        self._screen.draw(
            [terminal.styled(text[:width], how, 1) if how else text[:width] for text, how in lines]
        )

    def _styled(self, interval: Interval, height: int) -> list[tuple[str, str]]:
        changes = interval.changes
        room = max((height // 2 if interval.processes else height) - 2, 2)
        lines = [(_headline(interval), "")]
        if len(changes) <= room:
            lines += _headed(live_lines(changes))
        else:
            kept = {each.name for each in sorted(changes, key=lambda c: not c.amount)[: room - 1]}
            lines += _headed(live_lines(each for each in changes if each.name in kept))
            lines.append((f"{len(changes) - len(kept)} more do not fit; name some as SPECs.", ""))
        if processes := self._processes(interval, max(height - len(lines) - 2, 0)):
            lines += [("", ""), *_headed(process_lines(processes, interval.cpu_shares))]
        return lines


def _headed(table: list[str]) -> list[tuple[str, str]]:
    return [(line, "" if number else terminal.BOLD) for number, line in enumerate(table)]


def keep_showing(
    watch: Watch, view: PlainView, gap: float, duration: float | None, count: int | None
) -> None:
    """Until a limit, a key, a signal, or the end of QEMU."""

    def has_ended(due: float, timeout: float) -> bool:
        until = min(due, time.monotonic() + timeout)
        while True:
            view.tend()
            if view.has_quit:
                raise KeyboardInterrupt
            if (left := until - time.monotonic()) <= 0:
                return time.monotonic() >= due
            time.sleep(min(left, _KEYS_EVERY_S))

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    view.begin()
    due, shown = time.monotonic(), 0
    end = due + (duration or math.inf)
    with suppress(KeyboardInterrupt):
        while due < end and shown != count:
            # A slow reading is not made up for, nor is a sliver of the duration a table of its own.
            due = max(due + gap, time.monotonic() + gap / 2)
            due = end if due > end - gap / 2 else due
            if not (interval := watch.next(partial(has_ended, due))):
                break
            view.show(interval)
            shown += 1
