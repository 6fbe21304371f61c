"""The host command that a recording lasts as long as."""

import subprocess
import threading
from collections.abc import Callable

from guestprof.errors import GuestprofError
from guestprof.host.children import end_processes, family_of


class Workload:
    """Runs the shell command of `--while`, and calls `on_exit` on another thread when it ends.

    `has_keyboard` is false where our standard input belongs to a guest's console.
    """

    def __init__(self, command: str, has_keyboard: bool, on_exit: Callable[[], None]) -> None:
        stdin = None if has_keyboard else subprocess.DEVNULL
        self._process = subprocess.Popen(command, shell=True, stdin=stdin)
        threading.Thread(target=self._await_exit, args=[on_exit], daemon=True).start()

    def _await_exit(self, on_exit: Callable[[], None]) -> None:
        self._process.wait()
        on_exit()

    def failure(self) -> GuestprofError | None:
        """Return the error to report if the command has ended with a status other than 0."""
        if not self._process.returncode:
            return None
        return GuestprofError(
            f"The --while command ended with status {self._process.returncode}.",
            "What was recorded may not be the work that you meant.",
        )

    def end(self) -> None:
        """End the command and all that it started, if it still runs."""
        end_processes(family_of(self._process))
