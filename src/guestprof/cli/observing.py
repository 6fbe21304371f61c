"""What every verb that reaches a guest says on the way."""

import time

from guestprof.cli import terminal
from guestprof.record.settings import Observer

_STATUS_EVERY_S, _LOG_EVERY_S = 0.2, 5.0


class Notes(Observer):
    _began_indexing = _next_count = 0.0

    def note(self, text: str) -> None:
        terminal.say(text)

    def indexed(self, done: int, total: int) -> None:
        now, is_terminal = time.monotonic(), terminal.is_terminal(2)
        self._began_indexing = self._began_indexing or now
        if done == total:
            seconds = now - self._began_indexing
            terminal.status("")
            terminal.say(f"Indexed {total:,} new file(s) of the sysroot in {seconds:.1f} s.")
        elif now >= self._next_count:
            self._next_count = now + (_STATUS_EVERY_S if is_terminal else _LOG_EVERY_S)
            show = terminal.status if is_terminal else terminal.say
            show(f"Indexing the sysroot: {done:,} of {total:,} files")
