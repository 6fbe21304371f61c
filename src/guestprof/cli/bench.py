"""The `bench` verbs that measure."""

from collections.abc import Callable
from typing import Any

import click

from guestprof.cli import options
from guestprof.cli.bench_files import agent, compare, read
from guestprof.cli.bench_options import Running, running_options, showing_options, timing_options
from guestprof.cli.options import Verb

_PROBES = (
    *("close-race", "close-race-child", "listener-exhaustion", "tcp-shutdown"),
    *("accept-pump", "stdio-poll", "udp-rebind"),
)

_prefix = click.argument("prefix", required=False)
_folder = click.option(
    "--dir", "folder", metavar="DIR", help="Where files go, on each system. [default: its TMPDIR]"
)


@click.group(commands=[agent, read, compare])
def bench() -> None:
    """Run the same microbenchmarks in a guest and on this machine.

    \b
    guestprof bench suite
    guestprof bench fs --guest ssh://root@localhost:2222 --vs-host
    guestprof bench compare before.json after.json
    """


def _measure(family: str, prefix: str | None, given: dict[str, object], **bundles: Any) -> None:
    """`given` has the agent's flags, and None for those that are to keep their usual values."""
    from guestprof.cli.bench_running import run_family

    if prefix and prefix.startswith("-"):
        raise click.UsageError(f"No row begins with {prefix!r}.")
    words = (w for flag, value in given.items() if value is not None for w in (flag, str(value)))
    run_family([family, *filter(None, [prefix]), *words], **bundles)


@bench.command()
@_prefix
@running_options
@showing_options
def wake(prefix: str | None, **bundles: Any) -> None:
    """Time two threads that pass a turn to and fro. PREFIX picks rows.

    \b
    guestprof bench wake one_cpu --guest ssh://root@localhost:2222 --vs-host
    """
    _measure("wake", prefix, {}, **bundles)


@bench.command()
@_prefix
@_folder
@running_options
@showing_options
def fs(prefix: str | None, folder: str | None, **bundles: Any) -> None:
    """Time cached reads, writes, reads from the device, and look-ups. PREFIX picks rows.

    \b
    guestprof bench fs cold --dir /mnt/disk --guest serial:/tmp/serial.sock
    """
    _measure("fs", prefix, {"--dir": folder}, **bundles)


@bench.command()
@click.option("-f", "--file", metavar="FILE", help="The file to make. It must not exist.")
@click.option(
    "-i",
    "--iters",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="Random reads. [default: 100]",
)
@_folder
@running_options
@showing_options
def cross(file: str | None, iters: int | None, folder: str | None, **bundles: Any) -> None:
    """Write 20 MB, read it at random past the cache, and read it in order.

    \b
    guestprof bench cross -f /mnt/disk/scratch -i 1000
    """
    _measure("cross", None, {"-f": file, "-i": iters, "--dir": folder}, **bundles)


@bench.command()
@_prefix
@running_options
@showing_options
def suite(prefix: str | None, **bundles: Any) -> None:
    """Time system calls, IPC, page faults and other basics. PREFIX picks rows.

    \b
    guestprof bench suite --guest ssh://root@localhost:2222 --vs-host --plot suite.svg
    guestprof bench suite ipc --guest ssh://root@localhost:2222 --profile --pid 4321 -e vmlinux
    """
    _measure("suite", prefix, {}, **bundles)


@bench.command()
@click.argument("name", type=click.Choice(["all", *_PROBES]), default="all", metavar="[NAME]")
@click.argument("count", type=click.IntRange(1, 1_000_000), required=False)
@running_options
@showing_options
def probe(name: str, count: int | None, **bundles: Any) -> None:
    """Look for races and leaks in sockets and pipes. A failure makes the exit status 1.

    NAME is close-race, close-race-child, listener-exhaustion, tcp-shutdown, accept-pump,
    stdio-poll, udp-rebind, or all. COUNT is how often it is tried.

    \b
    guestprof bench probe close-race 5000 --guest ssh://root@localhost:2222
    """
    _measure("probe", None if name == "all" else name, {"--count": count}, **bundles)


def _number(*names: str, least: int, most: int, help: str) -> Callable[[Verb], Verb]:
    return click.option(*names, type=click.IntRange(least, most), metavar="N", help=help)


@bench.command()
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
@running_options
@showing_options
def net(
    prefix: str | None,
    server: bool,
    port: int | None,
    bind: str | None,
    client: str | None,
    running: Running,
    **rest: Any,
) -> None:
    """Time TCP: round trips, throughput both ways, and whole flows. It speaks with rnetbench.

    With neither -s nor -c, it measures loopback. PREFIX picks rows.

    \b
    guestprof bench net -s
    guestprof bench net -c 10.0.2.2:40000 -P 4 --guest ssh://root@localhost:2222
    """
    from guestprof.cli.bench_net import numeric, serve

    if server and (client or prefix):
        raise click.UsageError("A server (-s) takes only -p and --bind.")
    if not server and (port is not None or bind):
        raise click.UsageError("-p and --bind are the server's (-s). A client takes -c HOST:PORT.")
    if server:
        serve(40000 if port is None else port, bind or "127.0.0.1", running)
        return
    flags = {"-t": "seconds", "-P": "parallel", "-b": "buf_size"}
    flags |= {"--flow-bytes": "flow_bytes", "--flow-count": "flow_count"}
    given = {flag: rest.pop(name) for flag, name in flags.items()}
    _measure("net", prefix, given | {"-c": client and numeric(client)}, running=running, **rest)


@bench.command("time", context_settings=options.TAKES_COMMAND)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND")
@timing_options
@showing_options
def time_(command: tuple[str, ...], **bundles: Any) -> None:
    """Time any command: its first (cold) run apart from the later (hot) ones.

    \b
    guestprof bench time --guest ssh://root@localhost:2222 --vs-host -- cc -c big.c
    """
    from guestprof.cli.bench_running import run_timing

    run_timing(command, **bundles)
