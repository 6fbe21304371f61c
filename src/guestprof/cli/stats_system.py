"""`stats ps`, `pstat`, `free`, `uptime` and `ss`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from guestprof.cli import shell_options
from guestprof.cli.options import json_option
from guestprof.errors import GuestprofError
from guestprof.ops.shells import ShellOptions, guest_shell

if TYPE_CHECKING:
    from guestprof.guest_os.linux.procfs import Proc

# What --json prints, and the text.
Shown = tuple[object, list[str]]


def _show(
    on_linux: Callable[["Proc"], Shown], on_motor: str, as_json: bool, shell: ShellOptions
) -> None:
    """Motor OS has these programs itself, and its text is passed on."""
    from guestprof.cli.stats_text import print_json, print_lines
    from guestprof.counters.motor import MotorProvider
    from guestprof.counters.opening import guest_provider
    from guestprof.guest_os.linux.procfs import LocalProc
    from guestprof.output.text import printable

    with guest_shell(shell) as opened:
        provider = guest_provider(opened) if opened else None
        if not isinstance(provider, MotorProvider):
            content, lines = on_linux(provider.proc if provider else LocalProc())
        elif as_json:
            raise GuestprofError(
                f"Motor OS's `{on_motor}` prints only text.", "For JSON, use `stats get guest`."
            )
        else:
            content, lines = None, provider.run(on_motor).expandtabs().splitlines()
    if as_json:
        print_json(content)
    else:
        print_lines(map(printable, lines))


@click.command()
@shell_options.guest_options
@click.option("--full", is_flag=True, help="Show command lines in place of names.")
@json_option
def ps(full: bool, as_json: bool, shell: ShellOptions) -> None:
    """List the processes of a guest, or without --guest of this machine.

    \b
    guestprof stats ps --guest ssh://root@localhost:2222
    """
    from guestprof.cli.stats_text import process_lines
    from guestprof.guest_os.linux.processes import census

    def on_linux(proc: "Proc") -> Shown:
        processes = census(proc, with_commands=full).processes
        return {"processes": [each._asdict() for each in processes]}, process_lines(processes)

    _show(on_linux, "ps", as_json, shell)


@click.command()
@click.argument("pid", type=click.IntRange(1, 2**63 - 1))
@shell_options.guest_options
@json_option
def pstat(pid: int, as_json: bool, shell: ShellOptions) -> None:
    """Show one process's counters and threads.

    \b
    guestprof stats pstat 812 --guest ssh://root@localhost:2222
    """
    from guestprof.cli.stats_text import process_lines, value_lines, values_json
    from guestprof.counters.linux import LinuxProvider
    from guestprof.counters.opening import timed_reading
    from guestprof.counters.spec import Spec
    from guestprof.guest_os.linux.processes import census, threads_of
    from guestprof.output.columns import columns

    def on_linux(proc: "Proc") -> Shown:
        (process,), threads = census(proc, pid).processes, threads_of(proc, pid)
        provider, name = LinuxProvider(proc), "guest" if shell.where else "host"
        reading = timed_reading(provider, provider.select(Spec(name, scope=str(pid))))
        keys = ("tid", "name", "state", "cpu_ns", "waits_in")
        content = {
            "process": process._asdict(),
            "counters": values_json(reading),
            "threads": [{key: getattr(each, key) for key in keys} for each in threads],
        }
        rows = (
            (each.tid, each.state, f"{each.cpu_ns / 1e9:,.2f} s", each.waits_in or "", each.name)
            for each in threads
        )
        by_thread = columns((">Thread", "State", ">CPU time", "Waits in", "Name"), rows)
        return content, [*process_lines([process]), "", *value_lines(reading), "", *by_thread]

    _show(on_linux, f"pstat {pid}", as_json, shell)


@click.command()
@shell_options.guest_options
@json_option
def free(as_json: bool, shell: ShellOptions) -> None:
    """Show how memory is used.

    \b
    guestprof stats free --guest serial:/tmp/serial.sock
    """
    from guestprof.cli.stats_text import size
    from guestprof.guest_os.linux.overview import memory
    from guestprof.output.columns import columns

    def on_linux(proc: "Proc") -> Shown:
        found = memory(proc)
        *ram, swap, swapped = found
        heading = ("", ">Total", ">Used", ">Free", ">Shared", ">Cache", ">Available")
        rows = (
            ("Memory", *map(size, ram)),
            ("Swap", *map(size, (swap, swapped, swap - swapped)), "", "", ""),
        )
        return found._asdict(), columns(heading, rows)

    _show(on_linux, "free", as_json, shell)


@click.command()
@shell_options.guest_options
@json_option
def uptime(as_json: bool, shell: ShellOptions) -> None:
    """Show the time since boot, and the load.

    \b
    guestprof stats uptime --guest serial:/tmp/serial.sock
    """
    from datetime import timedelta

    from guestprof.guest_os.linux import overview

    def on_linux(proc: "Proc") -> Shown:
        found = overview.uptime(proc)
        return found._asdict(), [
            f"Up {timedelta(seconds=int(found.seconds))}; "
            f"load {', '.join(f'{each:.2f}' for each in found.load)}; "
            f"{found.runnable:,} of {found.threads:,} threads runnable"
        ]

    _show(on_linux, "uptime", as_json, shell)


@click.command()
@shell_options.guest_options
@json_option
def ss(as_json: bool, shell: ShellOptions) -> None:
    """List TCP sockets, listeners first.

    \b
    guestprof stats ss --guest serial:/tmp/serial.sock
    """
    from guestprof.guest_os.linux.overview import sockets
    from guestprof.output.columns import columns

    def endpoint(address: str, port: int) -> str:
        return (f"[{address}]" if ":" in address else address) + f":{port or '*'}"

    def on_linux(proc: "Proc") -> Shown:
        found = sockets(proc)
        rows = (
            (
                *(each.state, each.receive_queue, each.send_queue),
                endpoint(each.local_address, each.local_port),
                endpoint(each.peer_address, each.peer_port),
                ",".join(map(str, each.pids)),
            )
            for each in found
        )
        heading = ("State", ">Recv-Q", ">Send-Q", "Local", "Peer", "PIDs")
        return {"sockets": [each._asdict() for each in found]}, columns(heading, rows)

    _show(on_linux, "ss", as_json, shell)
