"""Finds out which operating system is behind a shell."""

import logging

from guestprof.errors import GuestprofError
from guestprof.guest_os.linux.procfs import Proc, ShellProc
from guestprof.guest_os.motor.programs import MotorOs
from guestprof.shell.shell import Shell

_logger = logging.getLogger(__name__)


def detect_system(shell: Shell) -> Proc | MotorOs:
    """Return Linux's /proc or Motor OS, whichever the shell leads to. Raises if it is neither."""
    if shell.run("test -r /proc/stat").status == 0:
        _logger.debug("%s can read /proc/stat, so it is taken for Linux.", shell.name)
        return ShellProc(shell)
    _logger.debug("%s cannot read /proc/stat, so it is not taken for Linux.", shell.name)
    if motor := MotorOs.find(shell):
        _logger.debug("%s has Motor OS's `stats`, so it is taken for Motor OS.", shell.name)
        return motor
    raise GuestprofError(
        f"{shell.name} has neither Linux's /proc nor Motor OS's `stats`.",
        "On Linux, mount /proc. The providers vm and symbol work with any guest.",
    )
