"""Takes over the terminal for a live view, and gives it back as it was."""

import os
import re
import select
import signal
import termios
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from guestprof.ops.common import write_all

# The second screen, with no cursor and no wrapping of lines.
_ENTER, _LEAVE = b"\x1b[?1049h\x1b[?25l\x1b[?7l", b"\x1b[?7h\x1b[?25h\x1b[?1049l"
# Indexes in the list that `termios.tcgetattr` returns.
_LOCAL_MODES, _CONTROL_KEYS = 3, 6
_SPECIAL_KEY = re.compile(rb"\x1b[\[O][0-?]*[@-~]")
_MOST_HELD_BACK = 16 * 1024


class Screen:
    """The terminal's alternate screen, from `open` to the end of the `with` block.

    What is written to standard error meanwhile is held back, and printed afterwards.
    The block has to begin before QEMU starts, since QEMU and its wrapper write there too.
    """

    def __init__(self) -> None:
        self._is_open = False
        self._modes: list[Any] | None = None
        self._held_back = b""
        self._lock = threading.Lock()
        self._relay: threading.Thread | None = None
        # Set when the terminal has lost what was drawn.
        self.is_blank = True

    def __enter__(self) -> Self:
        if os.isatty(2):
            self._errors = os.dup(2)
            source, sink = os.pipe()
            os.dup2(sink, 2)
            os.close(sink)
            self._relay = threading.Thread(target=self._relay_errors, args=[source], daemon=True)
            self._relay.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_open:
            signal.signal(signal.SIGTSTP, self._on_ctrl_z)
            self._leave()
        if self._relay:
            os.dup2(self._errors, 2)
            with self._lock, suppress(OSError):
                self._is_open = False
                write_all(2, self._held_back)
            self._relay.join(timeout=1)

    def _relay_errors(self, source: int) -> None:
        """Pass on what is written to standard error, or keep its end while the screen is open."""
        while data := os.read(source, 1 << 16):
            with self._lock, suppress(OSError):
                if self._is_open:
                    self._held_back = (self._held_back + data)[-_MOST_HELD_BACK:]
                else:
                    write_all(self._errors, data)
        os.close(source)

    def open(self) -> None:
        """Switch to the alternate screen, and take keys as they are pressed."""
        with self._lock:
            self._is_open = True
        self._modes = termios.tcgetattr(0) if os.isatty(0) else None
        self._on_ctrl_z = signal.signal(signal.SIGTSTP, self._suspend)
        self._enter()

    def _enter(self) -> None:
        with suppress(OSError, termios.error):
            if self._modes:
                modes = termios.tcgetattr(0)
                modes[_LOCAL_MODES] &= ~(termios.ICANON | termios.ECHO)
                keys = modes[_CONTROL_KEYS]
                keys[termios.VMIN], keys[termios.VTIME] = 1, 0
                # Ctrl-\ would end us with the terminal as it is now.
                keys[termios.VQUIT] = os.fpathconf(0, "PC_VDISABLE")
                termios.tcsetattr(0, termios.TCSANOW, modes)
            write_all(1, _ENTER)
        self.is_blank = True

    def _leave(self) -> None:
        with suppress(OSError, termios.error):  # The terminal may have gone.
            write_all(1, _LEAVE)
            if self._modes:
                termios.tcsetattr(0, termios.TCSAFLUSH, self._modes)

    def _suspend(self, *_: object) -> None:
        """Handle Ctrl-Z: give the terminal back, stop, and take it again when continued."""
        self._leave()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._suspend)
        self._enter()

    def size(self) -> tuple[int, int]:
        """Return the numbers of columns and of lines."""
        columns = lines = 0
        with suppress(OSError):
            columns, lines = os.get_terminal_size(1)
        return columns or 80, lines or 24

    def keys(self) -> str:
        """Return the keys pressed since the last call. Arrows and the like are left out."""
        with suppress(OSError):
            if self._modes and select.select([0], [], [], 0)[0]:
                return _SPECIAL_KEY.sub(b"", os.read(0, 1024)).decode(errors="replace")
        return ""

    def draw(self, lines: Sequence[str]) -> None:
        """Replace what is shown. Give one text for each line of the screen, and none wider."""
        self.is_blank = False
        text = "".join(f"\x1b[{row}H\x1b[K{line}" for row, line in enumerate(lines, 1))
        with suppress(OSError):
            write_all(1, text.encode(errors="replace"))
