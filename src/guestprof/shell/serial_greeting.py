"""Finds out whether a shell is listening on a serial console, and what its language can do."""

import logging
import secrets
import time
from typing import NamedTuple

from guestprof.shell.serial_line import SerialLine
from guestprof.shell.shell import NULL_DEVICE_TEST, NoAnswerError

_logger = logging.getLogger(__name__)

GREETING_TIMEOUT_S = 15

_ERASE_LINE = b"\x15"  # Ctrl-U
# After this long without an answer to the probe, a greeting finds out whether one is still to come.
_PROBE_PATIENCE_S = 1


class Dialect(NamedTuple):
    """What a shell has been seen to do."""

    # It has quotes, subshells, `$?` and printf.
    is_posix: bool
    # It redirects descriptors above 2.
    has_descriptors: bool = False
    has_null_device: bool = False


def new_mark() -> str:
    """Return a word that nothing else on the console will hold."""
    return f"gp{secrets.token_hex(4)}"


def find_dialect(line: SerialLine) -> Dialect:
    """Return what the shell on a console can do. Raises NoAnswerError if there is no shell."""
    answer = greet(line, _ERASE_LINE, GREETING_TIMEOUT_S)
    if answer is None:
        raise NoAnswerError(
            f"No shell answered on {line.name} within {GREETING_TIMEOUT_S} s.",
            "Log in there, leave it at a prompt, and close any other program that uses it.",
        )
    # A shell that prints the quotes is sent nothing that it might take for a file's name.
    dialect = Dialect(is_posix=False) if b"'" in answer else _probe(line)
    _logger.debug("The shell on %s: %s", line.name, dialect)
    return dialect


def greet(line: SerialLine, control_key: bytes, timeout: float) -> bytes | None:
    """Type a control key and an `echo`. Return what that printed, or None if no shell ran it.

    The command has two spaces between its words, so that the console's echo of it cannot pass for
    its output. Its quotes show whether the shell has quoting.
    """
    mark, deadline = new_mark(), time.monotonic() + timeout
    answers = f"{mark} ok\n".encode(), f"{mark}'' ok\n".encode()
    line.send(control_key, timeout)
    while time.monotonic() < deadline:
        line.send(f"echo {mark}''  ok\n".encode(), timeout)
        if answer := line.wait_for(answers, min(deadline, time.monotonic() + timeout / 4)):
            return answer
    return None


def _probe(line: SerialLine) -> Dialect:
    """Try each feature in a subshell, where its failure cannot end the shell."""
    mark = new_mark()
    probe = (
        f"(true 3>&1) && echo {mark}''fd; {NULL_DEVICE_TEST} && echo {mark}''null; "
        f"(true; printf '%s%s\\n' {mark} $?)\n"
    )
    line.send(probe.encode(), GREETING_TIMEOUT_S)
    if not line.wait_for([f"{mark}0".encode()], time.monotonic() + _PROBE_PATIENCE_S):
        greet(line, b"", GREETING_TIMEOUT_S)
    return Dialect(*(f"{mark}{word}".encode() in line.received for word in ("0", "fd", "null")))
