"""The operations of `bench net`: measuring TCP as a client, and serving such clients."""

import ipaddress
import logging
import socket
from contextlib import suppress
from dataclasses import dataclass, field

from guestprof.bench.lines import Message
from guestprof.bench.model import Side
from guestprof.bench.report import BenchReport
from guestprof.bench.running import agent_on
from guestprof.errors import GuestprofError, UsageError
from guestprof.notices import Notify, info
from guestprof.ops.bench.families import Family, RowOptions, run_family
from guestprof.ops.bench.options import BenchObserver, PlaceOptions
from guestprof.shell.opening import open_shell

_logger = logging.getLogger(__name__)

_USUAL_PORT, _USUAL_ADDRESS = 40000, "127.0.0.1"
# A server may have nothing to say for days.
_SERVER_TIMEOUT_S = 1e6


@dataclass(frozen=True, kw_only=True)
class NetOptions(RowOptions):
    """The options of `net`. None stands for the agent's usual value."""

    # HOST:PORT. Without one, the agent serves itself over loopback.
    server: str | None = None
    # The length of each phase.
    seconds: float | None = None
    streams: int | None = None
    buffer_bytes: int | None = None
    # With a size, whole flows of that size are timed in place of the usual rows.
    flow_bytes: int | None = None
    flow_count: int | None = None


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    """Where a server runs and listens."""

    # The server runs on the measured system. It has no use for a baseline.
    places: PlaceOptions = field(default_factory=PlaceOptions)
    # The path of an agent that is on that system already.
    agent: str | None = None
    # None stands for loopback, and for the usual port. The port 0 lets the system pick one.
    address: str | None = None
    port: int | None = None


def net(options: NetOptions, notify: Notify, observer: BenchObserver) -> BenchReport:
    """Time TCP: round trips and throughput in both directions, or whole flows."""
    flags = {
        "-t": options.seconds,
        "-P": options.streams,
        "-b": options.buffer_bytes,
        "--flow-bytes": options.flow_bytes,
        "--flow-count": options.flow_count,
        "-c": options.server and _resolve(options.server),
    }
    family = Family("net", prefix=options.prefix, flags=flags, silent_s=options.seconds or 0)
    return run_family(family, options, notify, observer)


def serve(options: ServeOptions, notify: Notify) -> None:
    """Serve our clients and rnetbench's, until KeyboardInterrupt is raised."""

    def on_message(message: Message) -> None:
        fields = message.fields
        if message.kind == "listening":
            text = f"Listening on {fields['address']} port {fields['port']}."
            notify(info("server-listening", text, "Ctrl-C ends it."))
        elif message.kind == "note":
            notify(info("server-refused-client", f"{fields.get('text')}."))

    port = _USUAL_PORT if options.port is None else options.port
    arguments = ["net", "-s", "-p", str(port), "--bind", options.address or _USUAL_ADDRESS]
    with (
        open_shell(options.places.guest, options.places.ssh) as shell,
        agent_on(shell, options.agent, notify) as agent,
    ):
        agent.run(arguments, Side(shell.name), _SERVER_TIMEOUT_S, on_message)


def _resolve(server: str) -> str:
    """Return HOST:PORT with an address for its host, because the agent has no resolver."""
    host, _, port = server.rpartition(":")
    # Six digits are enough to be out of range, and `int` refuses several thousand.
    if not (host and port.isdecimal() and 0 < int(port[:6]) < 65536):
        raise UsageError(f"{server!r} is not HOST:PORT.")
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host.strip("[]")):
            return server
    try:
        *_, socket_address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise GuestprofError(f"Cannot find {host}: {error}.", "Give its address.") from error
    address = str(socket_address[0])
    _logger.debug("This machine resolves the server %s to %s.", host, address)
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
