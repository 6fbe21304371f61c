"""The `bench` verbs that mostly work on files: agent, read and compare."""

from pathlib import Path
from typing import Any

import click

from guestprof.cli import options, shell_options, terminal
from guestprof.cli.bench.flags import report_flags, run_flags
from guestprof.cli.bench.printing import Printer


@click.command()
@click.option(
    "--target", metavar="TRIPLE", help="As in aarch64-linux-musl. [default: this machine]"
)
@click.option("--cc", metavar="COMPILER", help="Your own compiler, with any flags that it needs.")
@click.option("-o", "--output", "destination", type=options.FILE, metavar="FILE")
@click.option(
    "--source",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write its source there, for a port.",
)
def agent(
    target: str | None, cc: str | None, destination: Path | None, source: Path | None
) -> None:
    """Build the small C program that does the measuring.

    \b
    guestprof bench agent --target riscv64-linux-musl -o agent
    guestprof bench agent --cc 'x86_64-myos-gcc -static' -o agent
    guestprof bench agent --source ports/guestprof-agent
    """
    from guestprof.ops.bench import agent as ops

    wanted = ops.AgentOptions(
        destination=destination, source_folder=source, target=target, compiler=cc
    )
    ops.agent(wanted, terminal.tell)


@click.command()
@click.argument("log", default="-", metavar="LOG")
@shell_options.ssh_options
@report_flags
def read(log: str, printer: Printer, **given: Any) -> None:
    """Show results from a console log, noise and all, or from a saved file.

    The log is the agent's, or that of Motor OS's rnetbench, crossbench, fs-bench or wake-bench.

    \b
    guestprof bench read console.log -o guest.json
    """
    from guestprof.ops.bench import read as ops

    wanted = ops.ReadOptions(source=log, **given)
    printer.show(ops.read(wanted, terminal.tell))


@click.command()
@click.argument("before", metavar="A")
@click.argument("after", metavar="B")
@click.option(
    "--run",
    "family",
    type=click.Choice(["suite", "wake", "fs", "cross", "net"]),
    help="What two live systems are to run. [default: suite]",
)
@shell_options.ssh_options
@run_flags
@report_flags
def compare(printer: Printer, **given: Any) -> None:
    """Say what is slower or faster in B than in A, and how sure that is.

    They are saved files or logs; or two live systems (host, ssh://HOST or serial:SOCKET), which
    then take turns.

    \b
    guestprof bench compare before.json after.json --fail-above 10
    guestprof bench compare ssh://root@localhost:2222 ssh://root@localhost:2223 --run fs
    """
    from guestprof.ops.bench import compare as ops

    wanted = ops.CompareOptions(**given)
    printer.show(ops.compare(wanted, terminal.tell, printer))
