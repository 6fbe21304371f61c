from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import options, terminal
from guestprof.cli.flame import DEFAULT_GRAPH, write_flame
from guestprof.cli.report import print_report
from guestprof.errors import GuestprofError
from guestprof.ops.common import DEFAULT_RECORDING

if TYPE_CHECKING:
    from guestprof.profile.model import Profile

_ROWS, _ROWS_IN_LOOP = 12, 5
# Not the default file: two more recordings there would push the user's own out.
_SLOW, _FIXED, _PAGE = Path("demo-slow.data"), Path("demo-fixed.data"), Path("demo-diff.html")
# About what the slow kernel does under TCG. With fewer, the fixed one ends before it is sampled.
_ROUNDS_A_SECOND, _FEWEST_ROUNDS = 60_000, 50_000


@click.command()
@click.option(
    "--fix", is_flag=True, help="Record the same work with and without the fault, and compare."
)
@click.option("--tree", is_flag=True, help="Boot with `regions=tree`, which mends the fault.")
@click.option(
    "-d",
    "--duration",
    type=options.SECONDS,
    default=4,
    metavar="S",
    help="With --fix, work for about S seconds. [default: 4]",
)
@click.option("--kernel", type=options.FILE, metavar="FILE", help="Only write the kernel there.")
def demo(fix: bool, tree: bool, duration: float, kernel: Path | None) -> None:
    """Profile a small kernel that has a fault worth finding.

    It boots the kernel, records it, prints the table and draws a flame graph. --fix shows the whole
    loop: record, read, fix, compare.

    \b
    guestprof demo
    guestprof demo --fix
    """
    from guestprof.cli.profiles import deliver
    from guestprof.demo.build import QEMU, SOURCE, demo_kernel

    if kernel:
        content = demo_kernel().read_bytes()
        if kernel.is_file() and kernel.read_bytes() != content:
            raise GuestprofError(f"{kernel} exists, and is another file.", "Choose another name.")
        deliver(content, kernel, f"guestprof record -- {QEMU} -kernel {terminal.quoted(kernel)}")
        return
    if fix and tree:
        raise click.UsageError("--fix records the kernel with and without --tree: give one.")
    terminal.say(f"Booting the demo kernel. Its source is in {SOURCE}")
    if fix:
        _show_loop(max(round(duration * _ROUNDS_A_SECOND), _FEWEST_ROUNDS))
        return
    profile = _record(DEFAULT_RECORDING, tree, duration=duration)
    print_report(profile, limit=_ROWS)
    terminal.say("")
    write_flame(profile, DEFAULT_GRAPH)
    if not tree:
        terminal.say(
            "Then `guestprof demo --fix` mends the fault, and measures how much that helps."
        )


def _show_loop(rounds: int) -> None:
    from guestprof.analysis.diff.comparing import compare
    from guestprof.analysis.diff.runs import ComparedRun
    from guestprof.cli.comparisons import print_comparison, write_comparison

    terminal.say("")
    terminal.say(f"1. Record {rounds:,} rounds of page faults, system calls and timer ticks.")
    slow = _record(_SLOW, tree=False, rounds=rounds)
    terminal.say(f"2. Read: guestprof report {_SLOW}")
    print_report(slow, limit=_ROWS_IN_LOOP)
    terminal.say("")
    terminal.say(
        "3. Fix: keep the memory regions in a tree, not a list. Record the same work again."
    )
    fixed = _record(_FIXED, tree=True, rounds=rounds)
    terminal.say(f"4. Compare: guestprof diff {_SLOW} {_FIXED}")
    comparison = compare(
        [ComparedRun(str(_SLOW), slow)], [ComparedRun(str(_FIXED), fixed)], notify=terminal.tell
    )
    print_comparison(comparison)
    terminal.say("")
    write_comparison(comparison, _PAGE)


def _record(
    destination: Path, tree: bool, duration: float | None = None, rounds: int | None = None
) -> "Profile":
    from guestprof.analysis.quality import derived_notes, sampling_notes
    from guestprof.cli.narration import run_recording
    from guestprof.demo.build import DONE, READY, demo_kernel, qemu_command
    from guestprof.importers.load import load_profile
    from guestprof.record.settings import Settings

    settings = Settings(
        command=qemu_command(demo_kernel(), tree, rounds),
        output=destination,
        start_on=READY,
        stop_on=DONE if rounds else None,
        duration=duration,
        is_quiet=True,
    )
    if failure := run_recording(settings).failure:
        raise failure
    profile = load_profile(destination)
    for warning in profile.recording.warnings:
        terminal.warn(warning)
    for note in derived_notes(profile):
        if note not in sampling_notes(profile.recording):  # The recording has just said those.
            terminal.tell(note)
    terminal.say("")
    return profile
