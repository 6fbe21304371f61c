"""From a place to a shell there."""

from guestprof.errors import GuestprofError
from guestprof.shell.local import LocalShell
from guestprof.shell.serial import SerialShell
from guestprof.shell.shell import Shell
from guestprof.shell.ssh import SshSettings, SshShell
from guestprof.shell.where import SshPlace, Where, parse_ssh

_PLAIN_SSH = SshSettings()


def open_shell(where: Where | None, ssh: SshSettings = _PLAIN_SSH) -> Shell:
    """None is this machine. Use the result in a `with` block."""
    if where is None:
        return LocalShell()
    return SshShell(where, ssh) if isinstance(where, SshPlace) else SerialShell(where)


def fetch_url(url: str, ssh: SshSettings = _PLAIN_SSH) -> bytes:
    """The content of ssh://[USER@]HOST[:PORT]/PATH."""
    place = parse_ssh(url)
    if not place.path:
        raise GuestprofError(f"{url} names no file.", f"Write it as in {place}/tmp/trace.folded.")
    with SshShell(place, ssh) as shell:
        return shell.fetch(place.path)
