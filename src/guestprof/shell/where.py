"""How users name a guest: ssh://[USER@]HOST[:PORT][/PATH] or serial:SOCKET."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from guestprof.errors import GuestprofError

FORMS = "Write ssh://[USER@]HOST[:PORT] or serial:SOCKET."

_SSH = re.compile(
    r"ssh://(?:(?P<user>[^/]*)@)?(?P<host>\[[^]/]*\]|[^:/]*)(?::(?P<port>[^/]*))?(?P<path>/.*)?",
    re.DOTALL,
)
# ssh puts both into a ProxyCommand's shell, and would take a leading dash for an option.
_USER = re.compile(r"\w[\w.@+-]*")
_HOST = re.compile(r"[\w:][\w.:%-]*")


class SshPlace(NamedTuple):
    """`path` is empty, absolute, or relative to the home folder if it was written /~/PATH."""

    host: str
    user: str | None = None
    port: int | None = None
    path: str = ""

    def __str__(self) -> str:
        user = f"{self.user}@" if self.user else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"ssh://{user}{host}" + (f":{self.port}" if self.port else "")


class SerialPlace(NamedTuple):
    """The path of a Unix socket or a terminal, or a host with a port."""

    place: str
    port: int | None = None

    def __str__(self) -> str:
        return f"serial:tcp:{self.place}:{self.port}" if self.port else f"serial:{self.place}"


Where = SshPlace | SerialPlace


def parse_where(text: str) -> Where:
    if text.startswith("ssh://"):
        return parse_ssh(text)
    if text.startswith("serial:"):
        return _parse_serial(text)
    raise GuestprofError(f"{text!r} does not name a guest.", FORMS)


def parse_ssh(text: str) -> SshPlace:
    remedy = "Write it as in ssh://root@localhost:2222."
    found = _SSH.fullmatch(text)
    if not found or not _HOST.fullmatch(host := found["host"].strip("[]")):
        raise GuestprofError(f"{text!r} has no valid host.", remedy)
    user = found["user"] and unquote(found["user"])
    if user is not None and not _USER.fullmatch(user):
        raise GuestprofError(f"{text!r} has no valid user name.", remedy)
    port = None if found["port"] is None else _port(found["port"], text, remedy)
    path = found["path"] or ""
    return SshPlace(host, user, port, "" if path == "/" else path.removeprefix("/~/"))


def _parse_serial(text: str) -> SerialPlace:
    remedy = "Write serial:PATH or serial:tcp:HOST:PORT, as in QEMU's -serial."
    place = text.removeprefix("serial:")
    if os.path.exists(place):
        return SerialPlace(place)
    place = place.partition(",")[0]  # QEMU's own options may have been pasted too.
    if place.startswith("tcp:"):
        host, _, port = place.removeprefix("tcp:").rpartition(":")
        return SerialPlace(host.strip("[]") or "localhost", _port(port, text, remedy))
    if not (path := place.removeprefix("unix:")):
        raise GuestprofError(f"{text!r} names no socket.", remedy)
    return SerialPlace(path)


def _port(digits: str, text: str, remedy: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", digits) or not 0 < int(digits) < 65536:
        raise GuestprofError(f"{text!r} has no valid port.", remedy)
    return int(digits)
