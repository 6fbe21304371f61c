"""One interval of `stats watch`, as plain text or fitted to a screen."""

from typing import Literal, NamedTuple

from guestprof.counters.intervals import Interval
from guestprof.guest_os.linux.processes import Process
from guestprof.output.stats.system_text import process_lines
from guestprof.output.stats.text import joined, live_lines
from guestprof.output.text import printable

_PROCESSES_WITHOUT_SCREEN = 10


class ProcessChoice(NamedTuple):
    """Which processes are shown."""

    order: Literal["cpu", "memory"]
    # How many to show. 0 is all, and None is as many as suit the output.
    limit: int | None

    def apply(self, interval: Interval, usual_limit: int | None = None) -> list[Process]:
        """Return the chosen processes of an interval, heaviest first."""

        def weight(each: Process) -> tuple[float, ...]:
            cpu = interval.cpu_shares.get(each.pid, 0), each.cpu_ns
            memory = each.resident_bytes
            return (*cpu, memory) if self.order == "cpu" else (memory, *cpu)

        limit = usual_limit if self.limit is None else self.limit or None
        return sorted(interval.processes, key=weight, reverse=True)[:limit]


class ScreenLine(NamedTuple):
    text: str
    is_heading: bool = False


def interval_text(interval: Interval, choice: ProcessChoice) -> str:
    """Return a headline, a table of counters, and one of processes if there are any."""
    lines = [_headline(interval), *live_lines(interval.changes)]
    if processes := choice.apply(interval, _PROCESSES_WITHOUT_SCREEN):
        lines += ["", *process_lines(processes, interval.cpu_shares)]
    return joined(lines)


def screen_lines(interval: Interval, choice: ProcessChoice, height: int) -> list[ScreenLine]:
    """Return the same for a screen of `height` lines, of which processes get half or more.

    If not all counters fit, those that changed are preferred.
    """
    changes = interval.changes
    room = max((height // 2 if interval.processes else height) - 2, 2)
    lines = [ScreenLine(_headline(interval))]
    if len(changes) <= room:
        lines += _table(live_lines(changes))
    else:
        changed_first = sorted(changes, key=lambda each: not each.amount)
        kept = {each.name for each in changed_first[: room - 1]}
        lines += _table(live_lines(each for each in changes if each.name in kept))
        lines.append(ScreenLine(f"{len(changes) - len(kept)} more do not fit; name some as SPECs."))
    if processes := choice.apply(interval, max(height - len(lines) - 2, 0)):
        lines += [ScreenLine(""), *_table(process_lines(processes, interval.cpu_shares))]
    return lines


def _headline(interval: Interval) -> str:
    headline = f"After {interval.elapsed_s:,.1f} s"
    if interval.place:
        headline += f"; {len(interval.processes):,} processes on {printable(interval.place)}"
    return headline


def _table(lines: list[str]) -> list[ScreenLine]:
    heading, *rows = lines
    return [ScreenLine(heading, is_heading=True), *map(ScreenLine, rows)]
