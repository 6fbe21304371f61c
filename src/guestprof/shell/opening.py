"""Opens the right kind of shell for a place, and fetches files that a URL names."""

import logging

from guestprof.errors import GuestprofError
from guestprof.shell.local import LocalShell
from guestprof.shell.prompt import PromptShell
from guestprof.shell.serial import SerialShell
from guestprof.shell.serial_greeting import find_dialect
from guestprof.shell.serial_line import SerialLine
from guestprof.shell.shell import Shell
from guestprof.shell.ssh import SshSettings, SshShell
from guestprof.shell.where import SerialPlace, SshPlace, Where, parse_ssh

_logger = logging.getLogger(__name__)

_PLAIN_SSH = SshSettings()


def open_shell(where: Where | None, ssh: SshSettings = _PLAIN_SSH) -> Shell:
    """Open a shell at `where`, or on this machine if that is None. Use it in a `with` block."""
    if where is None:
        _logger.debug("Commands for the host run in /bin/sh.")
        return LocalShell()
    if isinstance(where, SshPlace):
        _logger.debug("Commands for %s run through ssh.", where)
        return SshShell(where, ssh)
    _logger.debug("Commands for %s are typed into its serial console.", where)
    return _open_serial(where)


def _open_serial(place: SerialPlace) -> Shell:
    line = SerialLine(place)
    try:
        dialect = find_dialect(line)
    except BaseException:
        line.close()
        raise
    return SerialShell(line, dialect) if dialect.is_posix else PromptShell(line)


def fetch_url(url: str, ssh: SshSettings = _PLAIN_SSH) -> bytes:
    """Return the content of the file at ssh://[USER@]HOST[:PORT]/PATH."""
    place = parse_ssh(url)
    if not place.path:
        raise GuestprofError(f"{url} names no file.", f"Write it as in {place}/tmp/trace.folded.")
    with open_shell(place, ssh) as shell:
        return shell.fetch(place.path)
