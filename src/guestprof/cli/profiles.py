"""Choosing the profile that a reading verb reads, and delivering what the verb makes of it."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from guestprof.cli import terminal
from guestprof.errors import GuestprofError
from guestprof.ops.common import DEFAULT_RECORDING
from guestprof.ops.profiles import NamedInput, ProfileSource
from guestprof.ops.saving import save


def profile_source(argument: str | None) -> ProfileSource:
    """Return what a PROFILE argument stands for.

    `-` is standard input. So is a missing argument, if something is piped in. Otherwise that is
    the default recording.
    """
    if argument == "-" or (argument is None and _has_piped_input()):
        if sys.stdin is None:
            raise GuestprofError("Standard input is closed.", "Name a file.")
        return NamedInput(sys.stdin.buffer, name="Standard input", label="-")
    return argument or DEFAULT_RECORDING


def _has_piped_input() -> bool:
    """Return whether standard input is a pipe or file with content. This waits for a pipe."""
    with suppress(OSError):
        mode = os.fstat(0).st_mode
        if sys.stdin and (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
            os.set_blocking(0, True)
            return bool(sys.stdin.buffer.peek(1))  # type: ignore[union-attr]
    return False


def deliver(content: str | bytes, destination: Path | None, next_step: str) -> None:
    """Save `content` and say what to do with the file, or print it if there is no file or `-`."""
    if destination is None or str(destination) == "-":
        terminal.result(content)
        return
    save(content, destination)
    terminal.say(f"Wrote {destination}. Next: {next_step}")
