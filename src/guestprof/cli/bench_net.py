"""`bench net -s`, and finding a client's server."""

import ipaddress
import signal
import socket
from contextlib import suppress

import click

from guestprof.bench.lines import Message
from guestprof.bench.model import Side
from guestprof.bench.running import agent_on
from guestprof.cli import terminal
from guestprof.cli.bench_options import Running
from guestprof.errors import GuestprofError
from guestprof.shell.opening import open_shell

_FOR_EVER_S = 1e6


def numeric(server: str) -> str:
    """The agent has no resolver, so a name is looked up here."""
    host, _, port = server.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port[:6]) < 65536):
        raise click.UsageError(f"{server!r} is not HOST:PORT.")
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host.strip("[]")):
            return server
    try:
        address = str(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][4][0])
    except (OSError, UnicodeError) as error:
        raise GuestprofError(f"Cannot find {host}: {error}.", "Give its address.") from error
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def serve(port: int, bind: str, running: Running) -> None:
    def hear(message: Message) -> None:
        fields = message.fields
        if message.kind == "listening":
            terminal.say(f"Listening on {fields['address']} port {fields['port']}. Ctrl-C ends it.")
        elif message.kind == "note":
            terminal.say(f"{fields.get('text')}.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        open_shell(running.shell.where, running.shell.ssh) as shell,
        agent_on(shell, running.agent, terminal.say) as agent,
    ):
        agent.run(["net", "-s", "-p", str(port), "--bind", bind], Side(""), _FOR_EVER_S, hear)
