"""Watching a guest's console for the texts that start and stop a recording."""

import os
import re
from collections.abc import Callable

from guestprof.vmm.opening import CONSOLE_ADVICE

# Colours, cursor movement and carriage returns are no part of what the user sees as the text.
_CONTROL = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\r")
_UNFINISHED_CONTROL = re.compile(rb"\x1b(?:\[[0-?]{0,32}[ -/]{0,4})?\Z")
# How much of the console's end is kept, and how much of that a message shows.
_TAIL_BYTES, _TAIL_LINES, _LINE_WIDTH = 4096, 3, 80


def last_lines(output: bytes) -> str:
    """Return a sentence that quotes the end of some output, or nothing if there was none."""
    lines = [line for line in output.decode(errors="replace").split("\n") if line.strip()]
    shown = ", ".join(repr(line[-_LINE_WIDTH:]) for line in lines[-_TAIL_LINES:])
    return shown and f"Its last lines: {shown}."


class Markers:
    """Calls `on_start` when the output shows `start`, and `on_stop` when it then shows `stop`.

    With no `start`, the search for `stop` begins at once. `typed` is a line that we will send to
    the guest, whose echo does not count as showing `stop`.
    """

    def __init__(
        self,
        start: str | None,
        stop: str | None,
        typed: str | None,
        on_start: Callable[[], None],
        on_stop: Callable[[], None],
    ) -> None:
        self._start, self._stop = (os.fsencode(text) if text else None for text in (start, stop))
        self._on_start, self._on_stop = on_start, on_stop
        line = os.fsencode(typed or "")
        # How much of the text is kept between calls, since a marker may come in pieces.
        self._kept = 2 * max(len(line), len(self._start or b""), len(self._stop or b""))
        # `--send 'run; echo DONE' --stop-on DONE` must not stop at the guest's echo of that line.
        found = re.finditer(re.escape(self._stop), line) if self._stop else ()
        self._echoes = [line[: match.end()] for match in found]
        # The latest output without control sequences, and the start of one that may yet go on.
        self._text = self._unfinished = b""
        # How far `_text` has been searched for the stop marker.
        self._searched = 0
        self._tail = b""
        self.has_started = start is None
        self.has_stopped = False
        # The console's line that had `start`, up to the end of that.
        self.start_line = ""

    def feed(self, output: bytes) -> None:
        """Take in the next piece of output, and make the calls that it gives cause for."""
        output = self._unfinished + output
        tail = _UNFINISHED_CONTROL.search(output)
        cut = tail.start() if tail else len(output)
        plain = _CONTROL.sub(b"", output[:cut])
        self._text, self._tail = self._text + plain, (self._tail + plain)[-_TAIL_BYTES:]
        self._unfinished = output[cut:]
        if not self.has_started and self._start and self._start in self._text:
            self._text = self._text.partition(self._start)[2]
            so_far = self._tail[: max(len(self._tail) - len(self._text), 0)] or self._start
            line = so_far.rstrip(b"\n").rpartition(b"\n")[2]
            self.start_line = line.decode(errors="replace")[-_LINE_WIDTH:]
            self.has_started = True
            self._on_start()
        if self.has_started and not self.has_stopped and self._sees_stop():
            self.has_stopped = True
            self._on_stop()
        surplus = max(len(self._text) - self._kept, 0)
        self._text, self._searched = self._text[surplus:], max(self._searched - surplus, 0)

    def keep_tail(self, output: bytes) -> None:
        """Take in output in which no marker counts, only for `describe_output`."""
        self._tail = (self._tail + _CONTROL.sub(b"", output))[-_TAIL_BYTES:]

    def forget_output(self) -> None:
        """Keep what has come so far, such as a build's output, out of `describe_output`."""
        self._tail = b""

    def describe_output(self) -> str:
        """Return sentences that say what the console has shown in place of a marker."""
        return last_lines(self._tail) or f"It has shown nothing at all. {CONSOLE_ADVICE}"

    def _sees_stop(self) -> bool:
        """Return whether the text not yet searched has the stop marker, other than in an echo."""
        while self._stop and (at := self._text.find(self._stop, self._searched)) >= 0:
            self._searched = at + len(self._stop)
            # A shell breaks a long line where it echoes it.
            so_far = self._text[: self._searched].replace(b"\n", b"")
            echo = next((each for each in self._echoes if so_far.endswith(each)), None)
            if echo is None:
                return True
            self._echoes.remove(echo)
        return False
