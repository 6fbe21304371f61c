"""Making Ctrl-C end a recording in good order before it reaches a Python program."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from guestprof.ops.sessions import Controls, Observer


class InterruptibleObserver(Observer):
    """Holds KeyboardInterrupt back until the session has let go of its guest and ended its file.

    The program's own handler of SIGINT still runs at once. If it raises nothing, the session goes
    on. Only the main thread gets signals, so on any other this changes nothing.
    """

    @contextmanager
    def controlling(self, controls: Controls) -> Iterator[None]:
        handler = signal.getsignal(signal.SIGINT)
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            yield
            return
        raised: list[BaseException] = []

        def defer(number: int, frame: FrameType | None) -> None:
            try:
                handler(number, frame)
            except BaseException as exception:
                raised.append(exception)
                controls.interrupt()

        signal.signal(signal.SIGINT, defer)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            if raised:
                raise raised[0]
