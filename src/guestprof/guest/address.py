"""Socket addresses, as users type them."""

import os
import socket
from typing import NamedTuple

from guestprof.errors import GuestprofError


class Address(NamedTuple):
    """A Unix socket's path, or a host with a port."""

    place: str
    port: int | None = None

    def __str__(self) -> str:
        if self.port is None:
            return self.place
        return f"[{self.place}]:{self.port}" if ":" in self.place else f"{self.place}:{self.port}"

    def endpoints(self) -> list[tuple[socket.AddressFamily, str | tuple[str, int]]]:
        """Return what to connect to, in the order to try. Raises socket.gaierror."""
        if self.port is None:
            return [(socket.AF_UNIX, self.place)]
        found = socket.getaddrinfo(self.place, self.port, type=socket.SOCK_STREAM)
        return [(family, (str(where[0]), self.port)) for family, _, _, _, where in found]


def parse_address(text: str) -> Address:
    """Parse PATH, unix:PATH, HOST:PORT or tcp:HOST:PORT. Options after a comma are ignored."""
    if os.path.exists(text):
        return Address(text)
    if text.startswith("unix:"):
        path = text.removeprefix("unix:")
        return Address(path if os.path.exists(path) else path.partition(",")[0])
    host, colon, port = text.removeprefix("tcp:").partition(",")[0].rpartition(":")
    if not text.startswith("tcp:") and ("/" in text or not (colon or port.isdecimal())):
        return Address(text)
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise GuestprofError(
            f"{text} has no valid port.",
            "Give a socket's path, unix:PATH, HOST:PORT or tcp:HOST:PORT.",
        )
    return tcp_address(host, int(port))


def tcp_address(host: str, port: int) -> Address:
    """Return the address of a listener. One on every interface is reached through loopback."""
    host = host.strip("[]")
    return Address("localhost" if host in ("", "0.0.0.0", "::") else host, port)
