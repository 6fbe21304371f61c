"""`bench agent`, `bench read` and `bench compare`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import options, shell_options, terminal
from guestprof.cli.bench_options import Running, Showing, comparing_options, showing_options
from guestprof.errors import GuestprofError
from guestprof.ops.shells import SshSettings

if TYPE_CHECKING:
    from guestprof.bench.model import Results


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
    import platform

    from guestprof.bench import building
    from guestprof.cli.bench_results import refuse_foreign
    from guestprof.files import replace_file

    if not (destination or source) or (target and cc):
        raise click.UsageError("Give -o FILE, with --target or --cc if need be, or --source DIR.")
    if source:
        building.write_source(source)
        terminal.say(f"Wrote {source}. Next: read agent.h there, and port portable.c.")
    if destination:
        refuse_foreign(destination, building.MARK)
        try:
            words = shlex.split(cc or "")
        except ValueError as error:
            raise click.UsageError(f"--cc is not a command: {error}.") from error
        triple = target or building.target_for(platform.system(), platform.machine())
        program, said = building.compile_agent(words or building.compiler_for(triple))
        for line in said.splitlines():
            terminal.say(line)
        replace_file(destination, program, is_program=True)
        terminal.say(f"Wrote {destination}. Next: put it in the guest, and give --agent PATH.")


def _load(name: str, ssh: SshSettings) -> "Results":
    import io

    from guestprof.bench.file import read_results
    from guestprof.shell.opening import fetch_url

    if name == "-":
        return read_results(sys.stdin.buffer.read, "standard input")
    if name.startswith("ssh://"):
        return read_results(io.BytesIO(fetch_url(name, ssh)).read, name)
    try:
        with open(name, "rb") as file:
            return read_results(file.read, name)
    except OSError as error:
        raise GuestprofError(
            f"Cannot read {name}: {error.strerror}.", "Name a log, or a file of `bench -o`."
        ) from error


@click.command()
@click.argument("log", default="-", metavar="LOG")
@shell_options.ssh_options
@showing_options
def read(log: str, ssh: SshSettings, showing: Showing) -> None:
    """Show results from a console log, noise and all, or from a saved file.

    The log is the agent's, or that of Motor OS's rnetbench, crossbench, fs-bench or wake-bench.

    \b
    guestprof bench read console.log -o guest.json
    """
    from guestprof.cli.bench_results import check_showing, show

    results = _load(log, ssh)
    check_showing(showing, is_comparison=len(results.sides) > 1)
    show(results, showing)


@click.command()
@click.argument("before", metavar="A")
@click.argument("after", metavar="B")
@click.option(
    "--run",
    "family",
    type=click.Choice(["suite", "wake", "fs", "cross", "net"]),
    help="What two live systems are to run. [default: suite]",
)
@comparing_options
@showing_options
def compare(
    before: str, after: str, family: str | None, running: Running, showing: Showing
) -> None:
    """Say what is slower or faster in B than in A, and how sure that is.

    They are saved files or logs; or two live systems (host, ssh://HOST or serial:SOCKET), which
    then take turns.

    \b
    guestprof bench compare before.json after.json --fail-above 10
    guestprof bench compare ssh://root@localhost:2222 ssh://root@localhost:2223 --run fs
    """
    from dataclasses import replace

    from guestprof.bench.model import Results
    from guestprof.cli.bench_results import check_showing, show
    from guestprof.cli.bench_running import is_place, place_of, run_family

    if is_place(before) and is_place(after):
        run_family([family or "suite"], replace(running, vs=before), showing, [place_of(after)])
        return
    if is_place(before) or is_place(after) or family or running != Running(shell=running.shell):
        raise click.UsageError(
            "Compare two files, or run two live systems; the flags for runs too."
        )
    check_showing(showing, is_comparison=True)
    sides = [
        replace(_load(name, running.shell.ssh).sides[-1], place=name) for name in (before, after)
    ]
    show(Results(sides), showing)
