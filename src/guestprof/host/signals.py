"""Keeping job control out of the moments in which a guest is stopped."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ctrl_z_deferred() -> Iterator[None]:
    """Put off Ctrl-Z until the end of the block.

    If we were suspended while holding a guest, it would stay paused for as long. Python lets only
    the main thread set a handler, so in any other this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    earlier = signal.signal(signal.SIGTSTP, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, earlier)
        if received:
            signal.raise_signal(signal.SIGTSTP)
