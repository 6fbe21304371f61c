"""What every verb that records does in the terminal: print notices, and end early on a signal."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from guestprof.cli import terminal
from guestprof.ops.sessions import Controls, Observer

_STATUS_EVERY_S, _LOG_EVERY_S = 0.2, 5.0


class TerminalObserver(Observer):
    """Prints notices and the progress of indexing. A signal ends its session, and loses nothing."""

    def __init__(self) -> None:
        super().__init__(terminal.tell)
        self._began_indexing = self._next_count = 0.0

    @contextmanager
    def controlling(self, controls: Controls) -> Iterator[None]:
        ending = [signal.SIGINT, signal.SIGTERM]
        # A hang-up that we were told to ignore, as under nohup, stays ignored.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            ending.append(signal.SIGHUP)
        earlier = {each: signal.signal(each, lambda *_: controls.interrupt()) for each in ending}
        earlier[signal.SIGCONT] = signal.signal(signal.SIGCONT, lambda *_: controls.resume())
        try:
            yield
        finally:
            terminal.status("")
            for number, handler in earlier.items():
                signal.signal(number, handler)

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
