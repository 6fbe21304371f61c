"""The verb `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import options, terminal
from guestprof.cli.config import is_from_user
from guestprof.cli.flame import DEFAULT_GRAPH, write_flame
from guestprof.cli.report import print_report
from guestprof.notices import ignore
from guestprof.ops.common import DEFAULT_RECORDING

if TYPE_CHECKING:
    from guestprof.ops.profiles import Profile

_ROWS, _ROWS_IN_LOOP = 12, 5
# These are not the default file, since two more recordings there would push the user's own out.
_SLOW, _FIXED, _PAGE = Path("demo-slow.data"), Path("demo-fixed.data"), Path("demo-diff.html")
_WAITING = Path("demo-waiting.data")


@click.command()
@click.option(
    "--fix", is_flag=True, help="Record the same work with and without the fault, and compare."
)
@click.option("--tree", is_flag=True, help="Boot with `regions=tree`, which mends the fault.")
@click.option(
    "--waiting", is_flag=True, help="Profile another kernel, whose fault is in how it waits."
)
@click.option(
    "-d",
    "--duration",
    type=options.SECONDS,
    default=4,
    metavar="S",
    help="With --fix, work for about S seconds. [default: 4]",
)
@click.option("--kernel", type=options.FILE, metavar="FILE", help="Only write the kernel there.")
def demo(fix: bool, tree: bool, waiting: bool, duration: float, kernel: Path | None) -> None:
    """Profile a small kernel that has a fault worth finding.

    It boots the kernel, records it, prints the table and draws a flame graph. --fix shows the whole
    loop: record, read, fix, compare.

    \b
    guestprof demo
    guestprof demo --fix
    guestprof demo --waiting
    """
    from guestprof.ops.demo import QEMU, SOURCE, kernel_for, rounds_for

    if waiting and is_from_user("waiting"):
        if fix or tree or kernel:
            raise click.UsageError("--waiting is a demo of its own, and takes only --duration.")
        _show_waiting(duration)
        return
    if kernel:
        from guestprof.cli.profiles import deliver

        next_step = f"guestprof record -- {QEMU} -kernel {terminal.quoted(kernel)}"
        deliver(kernel_for(kernel), kernel, next_step)
        return
    if fix and tree:
        raise click.UsageError("--fix records the kernel with and without --tree: give one.")
    terminal.say(f"Booting the demo kernel. Its source is in {SOURCE}")
    if fix:
        _show_loop(rounds_for(duration))
        return
    profile = _record(DEFAULT_RECORDING, tree=tree, duration=duration)
    print_report(profile, limit=_ROWS)
    terminal.say("")
    write_flame(profile, DEFAULT_GRAPH)
    if not tree:
        terminal.say(
            "Then `guestprof demo --fix` mends the fault, and measures how much that helps."
        )


def _show_loop(rounds: int) -> None:
    """Record and read the kernel with its fault, and then let `ab` judge the fix."""
    from guestprof.cli.comparisons import run_ab
    from guestprof.cli.diff import Shown
    from guestprof.cli.profiles import deliver
    from guestprof.ops.demo import fix_options

    terminal.say("")
    terminal.say(f"1. Record {rounds:,} rounds of page faults, system calls and timer ticks.")
    slow = _record(_SLOW, tree=False, rounds=rounds)
    terminal.say(f"2. Read: guestprof report {_SLOW}")
    print_report(slow, limit=_ROWS_IN_LOOP)
    terminal.say("")
    terminal.say("3. Fix: keep the memory regions in a tree, not a list.")
    terminal.say("4. Compare the same work: guestprof ab --before COMMAND --after COMMAND")
    first_fixed = run_ab(fix_options(rounds), Shown(destination=_PAGE)) / "after-1.data"
    deliver(first_fixed.read_bytes(), _FIXED, f"guestprof report {_FIXED}")


def _show_waiting(duration: float) -> None:
    """Record the kernel that waits too much, and show its CPU time and then its waiting."""
    from guestprof.cli.narration import Narrator, summarise
    from guestprof.ops import demo as operation
    from guestprof.ops.profiles import Filters, ProfileOptions
    from guestprof.ops.report import ReportOptions, ViewOptions, report
    from guestprof.output.report_text import report_text

    def show(filters: Filters, view: ViewOptions) -> None:
        reading = ProfileOptions(filters=filters)
        wanted = ReportOptions(source=_WAITING, reading=reading, view=view)
        terminal.result(report_text(report(wanted, ignore)) + "\n")

    terminal.say(f"Booting a kernel with four threads. Its source is in {operation.WAITING_SOURCE}")
    session = operation.demo_session(tree=False, duration=duration, source=operation.WAITING_SOURCE)
    summarise(operation.demo(session, _WAITING, Narrator(session), waiting=True).recorded)
    terminal.say("")
    terminal.say(
        f"1. The CPU does honest work: guestprof report {_WAITING} --idle-function idle_loop"
    )
    show(
        Filters(idle_functions=("idle_loop",)),
        ViewOptions(groups_inlined=True, limit=_ROWS_IN_LOOP),
    )
    terminal.say(f"2. Threads queue: guestprof report {_WAITING} --waiting --tree --no-inline")
    show(Filters(waiting=True, drop_inlined=True), ViewOptions(name="tree", smallest_branch=0.05))
    terminal.say(
        "write_log keeps the lock while it waits for the disk, so only one can wait at once."
    )
    terminal.say(f"Next: guestprof flame {_WAITING} --idle-function idle_loop -o waiting.html")


def _record(
    destination: Path, *, tree: bool, duration: float | None = None, rounds: int | None = None
) -> "Profile":
    from guestprof.cli.narration import Narrator, summarise
    from guestprof.ops import demo as operation

    session = operation.demo_session(tree=tree, duration=duration, rounds=rounds)
    run = operation.demo(session, destination, Narrator(session))
    summarise(run.recorded)
    terminal.say("")
    return run.profile
