"""What every verb that reaches a guest says on the way."""

import time

from guestprof.cli import output
from guestprof.record.settings import Observer

_STATUS_EVERY_S, _LOG_EVERY_S = 0.2, 5.0


class Notes(Observer):
    _began_indexing = _next_count = 0.0

    def note(self, text: str) -> None:
        output.say(text)

    def indexed(self, done: int, total: int) -> None:
        now, is_terminal = time.monotonic(), output.is_terminal(2)
        self._began_indexing = self._began_indexing or now
        if done == total:
            seconds = now - self._began_indexing
            output.status("")
            output.say(f"Indexed {total:,} new file(s) of the sysroot in {seconds:.1f} s.")
        elif now >= self._next_count:
            self._next_count = now + (_STATUS_EVERY_S if is_terminal else _LOG_EVERY_S)
            show = output.status if is_terminal else output.say
            show(f"Indexing the sysroot: {done:,} of {total:,} files")
