"""Parses the place of a guest's shell: ssh://[USER@]HOST[:PORT][/PATH] or serial:SOCKET."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from guestprof.errors import GuestprofError

_FORMS = "Write ssh://[USER@]HOST[:PORT] or serial:SOCKET."

_SSH = re.compile(
    r"ssh://(?:(?P<user>[^/]*)@)?(?P<host>\[[^]/]*\]|[^:/]*)(?::(?P<port>[^/]*))?(?P<path>/.*)?",
    re.DOTALL,
)
# Users and hosts are restricted, because ssh hands both to the shell of a ProxyCommand, and would
# take a leading dash for an option.
_USER = re.compile(r"\w[\w.@+-]*")
_HOST = re.compile(r"[\w:][\w.:%-]*")


class SshPlace(NamedTuple):
    """An ssh server, and perhaps a file on it. Its text leaves the file out."""

    host: str
    user: str | None = None
    port: int | None = None
    # Empty, absolute, or relative to the home folder if it was written /~/PATH.
    path: str = ""

    def __str__(self) -> str:
        user = f"{self.user}@" if self.user else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"ssh://{user}{host}" + (f":{self.port}" if self.port else "")


class SerialPlace(NamedTuple):
    """The host's end of a guest's serial console."""

    # The path of a Unix socket or a terminal; or, with a port, a host.
    address: str
    port: int | None = None

    def __str__(self) -> str:
        if self.port:
            return f"serial:tcp:{self.address}:{self.port}"
        return f"serial:{self.address}"


# A place where a guest has a shell.
Where = SshPlace | SerialPlace


def parse_where(text: str) -> Where:
    """Parse an ssh:// URL or a serial: place. Raises GuestprofError if it is neither."""
    if text.startswith("ssh://"):
        return parse_ssh(text)
    if text.startswith("serial:"):
        return _parse_serial(text)
    raise GuestprofError(f"{text!r} does not name a guest.", _FORMS)


def parse_ssh(text: str) -> SshPlace:
    """Parse ssh://[USER@]HOST[:PORT][/PATH]."""
    remedy = "Write it as in ssh://root@localhost:2222."
    found = _SSH.fullmatch(text)
    if not found or not _HOST.fullmatch(host := found["host"].strip("[]")):
        raise GuestprofError(f"{text!r} has no valid host.", remedy)
    user = found["user"] and unquote(found["user"])
    if user is not None and not _USER.fullmatch(user):
        raise GuestprofError(f"{text!r} has no valid user name.", remedy)
    port = None if found["port"] is None else _parse_port(found["port"], text, remedy)
    path = found["path"] or ""
    return SshPlace(host, user, port, "" if path == "/" else path.removeprefix("/~/"))


def _parse_serial(text: str) -> SerialPlace:
    """Parse serial:PATH, serial:unix:PATH or serial:tcp:HOST:PORT."""
    remedy = "Write serial:PATH or serial:tcp:HOST:PORT, as in QEMU's -serial."
    place = text.removeprefix("serial:")
    if os.path.exists(place):
        return SerialPlace(place)
    place = place.partition(",")[0]  # QEMU's own options may have been pasted too.
    if place.startswith("tcp:"):
        host, _, port = place.removeprefix("tcp:").rpartition(":")
        return SerialPlace(host.strip("[]") or "localhost", _parse_port(port, text, remedy))
    if not (path := place.removeprefix("unix:")):
        raise GuestprofError(f"{text!r} names no socket.", remedy)
    return SerialPlace(path)


def _parse_port(digits: str, text: str, remedy: str) -> int:
    """Return the port that `digits` spell. `text` and `remedy` are for the error."""
    if not re.fullmatch(r"[0-9]{1,5}", digits) or not 0 < int(digits) < 65536:
        raise GuestprofError(f"{text!r} has no valid port.", remedy)
    return int(digits)
