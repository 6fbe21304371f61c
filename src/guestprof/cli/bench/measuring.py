"""The `bench` verbs that measure: wake, fs, cross, suite, probe, net and time."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from guestprof.cli import options, terminal
from guestprof.cli.bench.flags import (
    count_and_timeout_flags,
    family_flags,
    place_flags,
    report_flags,
)
from guestprof.cli.bench.printing import Printer, sigterm_as_ctrl_c
from guestprof.cli.options import Verb

_PROBES = (
    *("close-race", "close-race-child", "listener-exhaustion", "tcp-shutdown"),
    *("accept-pump", "stdio-poll", "udp-rebind"),
)

_prefix = click.argument("prefix", required=False)
_folder = click.option(
    "--dir", "folder", metavar="DIR", help="Where files go, on each system. [default: its TMPDIR]"
)


@click.command()
@_prefix
@family_flags
def wake(printer: Printer, **given: Any) -> None:
    """Time two threads that pass a turn to and fro. PREFIX picks rows.

    \b
    guestprof bench wake one_cpu --guest ssh://root@localhost:2222 --vs-host
    """
    from guestprof.ops.bench import families

    printer.show(families.wake(families.RowOptions(**given), terminal.tell, printer))


@click.command()
@_prefix
@_folder
@family_flags
def fs(printer: Printer, **given: Any) -> None:
    """Time cached reads, writes, reads from the device, and look-ups. PREFIX picks rows.

    \b
    guestprof bench fs cold --dir /mnt/disk --guest serial:/tmp/serial.sock
    """
    from guestprof.ops.bench import families

    printer.show(families.fs(families.FsOptions(**given), terminal.tell, printer))


@click.command()
@click.option("-f", "--file", metavar="FILE", help="The file to make. It must not exist.")
@click.option(
    "-i",
    "--iters",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="Random reads. [default: 100]",
)
@_folder
@family_flags
def cross(iters: int | None, printer: Printer, **given: Any) -> None:
    """Write 20 MB, read it at random past the cache, and read it in order.

    \b
    guestprof bench cross -f /mnt/disk/scratch -i 1000
    """
    from guestprof.ops.bench import families

    wanted = families.CrossOptions(random_reads=iters, **given)
    printer.show(families.cross(wanted, terminal.tell, printer))


@click.command()
@_prefix
@family_flags
def suite(printer: Printer, **given: Any) -> None:
    """Time system calls, IPC, page faults and other basics. PREFIX picks rows.

    \b
    guestprof bench suite --guest ssh://root@localhost:2222 --vs-host --plot suite.svg
    guestprof bench suite ipc --guest ssh://root@localhost:2222 --profile --pid 4321 -e vmlinux
    """
    from guestprof.ops.bench import families

    printer.show(families.suite(families.RowOptions(**given), terminal.tell, printer))


@click.command()
@click.argument("name", type=click.Choice(["all", *_PROBES]), default="all", metavar="[NAME]")
@click.argument("count", type=click.IntRange(1, 1_000_000), required=False)
@family_flags
def probe(name: str, count: int | None, printer: Printer, **given: Any) -> None:
    """Look for races and leaks in sockets and pipes. A failure makes the exit status 1.

    NAME is close-race, close-race-child, listener-exhaustion, tcp-shutdown, accept-pump,
    stdio-poll, udp-rebind, or all. COUNT is how often it is tried.

    \b
    guestprof bench probe close-race 5000 --guest ssh://root@localhost:2222
    """
    from guestprof.ops.bench import families

    wanted = families.ProbeOptions(name=None if name == "all" else name, attempts=count, **given)
    printer.show(families.probe(wanted, terminal.tell, printer))


def _number(*names: str, least: int, most: int, help: str) -> Callable[[Verb], Verb]:
    """Return the declaration of a flag that takes a whole number within limits."""
    return click.option(*names, type=click.IntRange(least, most), metavar="N", help=help)


@click.command()
@_prefix
@click.option("-s", "--server", is_flag=True, help="Serve clients until Ctrl-C.")
@_number("-p", "--port", least=0, most=65535, help="The server's. 0 picks one. [default: 40000]")
@click.option("--bind", metavar="ADDRESS", help="The server's. [default: 127.0.0.1]")
@click.option("-c", "--client", metavar="HOST:PORT", help="Measure against this server.")
@click.option(
    "-t",
    "--time",
    "seconds",
    type=options.Positive(0.001, 86_400),
    metavar="S",
    help="Seconds for each phase. [default: 5]",
)
@_number("-P", "--parallel", least=1, most=64, help="Streams. [default: 1]")
@_number("-b", "--buf-size", least=64, most=1 << 20, help="Buffer, in bytes. [default: 1024]")
@_number("--flow-bytes", least=1024, most=1 << 24, help="Time whole flows of this size instead.")
@_number("--flow-count", least=1, most=1_000_000, help="Flows. [default: 200]")
@family_flags
def net(
    server: bool,
    port: int | None,
    bind: str | None,
    client: str | None,
    parallel: int | None,
    buf_size: int | None,
    printer: Printer,
    **given: Any,
) -> None:
    """Time TCP: round trips, throughput both ways, and whole flows. It speaks with rnetbench.

    With neither -s nor -c, it measures loopback. PREFIX picks rows.

    \b
    guestprof bench net -s
    guestprof bench net -c 10.0.2.2:40000 -P 4 --guest ssh://root@localhost:2222
    """
    from guestprof.ops.bench import net as ops

    if server:
        if client or given["prefix"]:
            raise click.UsageError("A server (-s) takes only -p and --bind.")
        serving = ops.ServeOptions(
            places=given["places"], agent=given["runs"].agent, address=bind, port=port
        )
        with suppress(KeyboardInterrupt), sigterm_as_ctrl_c():
            ops.serve(serving, terminal.tell)
        return
    if port is not None or bind:
        raise click.UsageError("-p and --bind are the server's (-s). A client takes -c HOST:PORT.")
    wanted = ops.NetOptions(server=client, streams=parallel, buffer_bytes=buf_size, **given)
    printer.show(ops.net(wanted, terminal.tell, printer))


@click.command("time", context_settings=options.TAKES_COMMAND)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND")
@place_flags
@count_and_timeout_flags
@report_flags
def time_(runs: int | None, printer: Printer, **given: Any) -> None:
    """Time any command: its first (cold) run apart from the later (hot) ones.

    \b
    guestprof bench time --guest ssh://root@localhost:2222 --vs-host -- cc -c big.c
    """
    from guestprof.ops.bench.timing import TimeOptions, time_command

    printer.show(time_command(TimeOptions(hot_runs=runs, **given), terminal.tell, printer))
