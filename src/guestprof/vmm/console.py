"""A launched guest's console. Unless we have to watch it or type into it, we leave it alone."""

import os
import select
import subprocess
import termios
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from guestprof.files import write_all

# The place of `lflag` in what tcgetattr returns.
_LOCAL_MODES = 3


class Console:
    """The standard input and output of a virtual machine monitor (VMM) that we start.

    To `watch` the output, we pass it through a pipe. If we `will_type`, the input goes through a
    pipe, or a pseudo-terminal where ours is a terminal. With `is_quiet`, neither reaches ours.
    """

    def __init__(
        self, watch: Callable[[bytes], None] | None, *, will_type: bool, is_quiet: bool
    ) -> None:
        self._watch, self._is_quiet = watch, is_quiet
        self._modes = termios.tcgetattr(0) if os.isatty(0) else None
        self._guest_modes: list[Any] | None = None
        self._was_blocking = {}
        for descriptor in (0, 1, 2):
            with suppress(OSError):
                self._was_blocking[descriptor] = os.get_blocking(descriptor)
        # What the VMM gets in place of our own, if anything.
        self.stdin: int | None = None
        self.stdout: int | None = None
        # Our ends of those.
        self._output: int | None = None
        self._input: int | None = None
        # A byte in this pipe ends the threads.
        self._wake, self._waker = os.pipe()
        self._threads: list[threading.Thread] = []
        if watch or is_quiet:
            self._output, self.stdout = os.pipe()
            self._relay(self._output, self._show)
        if will_type and self._modes and not is_quiet:
            self._input, self.stdin = os.openpty()
            termios.tcsetattr(self.stdin, termios.TCSANOW, self._modes)
        elif will_type or is_quiet:
            self.stdin, self._input = os.pipe()

    def _relay(self, source: int, deliver: Callable[[bytes], None]) -> None:
        """Start a thread that hands what comes from `source` to `deliver`, until we close."""

        def run() -> None:
            with suppress(OSError):
                while source in select.select([source, self._wake], [], [])[0]:
                    with suppress(BlockingIOError):
                        if not (data := os.read(source, 1 << 16)):
                            return
                        deliver(data)
                    if select.select([self._wake], [], [], 0)[0]:
                        return

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def _show(self, output: bytes) -> None:
        if self._watch:
            self._watch(output)
        if not self._is_quiet:
            with suppress(OSError):  # The guest must not stall because our reader has left.
                write_all(1, output)

    def connect_keyboard(self) -> None:
        """Once the VMM has set up its terminal, give the real one those modes and pass keys on."""
        if self.stdin is None or self._is_quiet:
            return
        if self._modes:
            if not _is_raw(self.stdin):
                return
            self._guest_modes = termios.tcgetattr(self.stdin)
            self.copy_modes()
        self._relay(0, self.type)

    def copy_modes(self) -> None:
        """Give the real terminal the modes of the VMM's.

        This is needed again after Ctrl-Z, when the shell has put its own back.
        """
        if self._guest_modes:
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, self._guest_modes)

    def type(self, keys: bytes) -> None:
        """Send keys to the guest."""
        assert self._input is not None
        write_all(self._input, keys)

    def end_input(self) -> None:
        """Close the input of a hidden console, so that a wrapper never waits there for a key."""
        if self._is_quiet and self._input is not None:
            os.close(self._input)
            self._input = None

    @property
    def is_on_terminal(self) -> bool:
        """Whether the VMM has taken over the terminal."""
        return self._modes is not None and _is_raw(0)

    @property
    def ctrl_c_goes_to_guest(self) -> bool:
        """Whether Ctrl-C is a key for the guest, and so raises no signal for us."""
        return self.is_on_terminal and not termios.tcgetattr(0)[_LOCAL_MODES] & termios.ISIG

    def close(self, *, vmm_lives_on: bool) -> None:
        """Stop passing input and output on, and put the terminal back as it was."""
        self._guest_modes = None
        os.write(self._waker, b"x")
        for thread in self._threads:
            thread.join(timeout=2)
        if vmm_lives_on and self._output is not None:
            # Someone has to go on reading the pipe, or the guest's next output would fail.
            subprocess.Popen(["cat"], stdin=self._output, start_new_session=True)
        ends = (self.stdin, self.stdout, self._input, self._output, self._wake, self._waker)
        for descriptor in ends:
            if descriptor is not None:
                os.close(descriptor)
        # A VMM that was killed restores nothing, and one that exits may leave us non-blocking.
        with suppress(termios.error):
            if self._modes and termios.tcgetattr(0) != self._modes:
                termios.tcsetattr(0, termios.TCSANOW, self._modes)
        for descriptor, was_blocking in self._was_blocking.items():
            if not vmm_lives_on or os.isatty(descriptor):
                os.set_blocking(descriptor, was_blocking)


def _is_raw(terminal: int) -> bool:
    """Return whether a terminal passes keys on at once, and not by lines."""
    try:
        return not termios.tcgetattr(terminal)[_LOCAL_MODES] & termios.ICANON
    except termios.error:
        return False
