import click

from guestprof.cli import options, output
from guestprof.cli.flame import DEFAULT_GRAPH, write_flame
from guestprof.cli.report import print_report
from guestprof.files import DEFAULT_RECORDING

_ROWS = 12


@click.command()
@click.option("--tree", is_flag=True, help="Boot with `regions=tree`, which mends the fault.")
@click.option("-d", "--duration", type=options.SECONDS, default=4, metavar="S", help="[default: 4]")
def demo(tree: bool, duration: float) -> None:
    """Profile a small kernel that has a fault worth finding.

    It boots the kernel, records it, prints the table and draws a flame graph.

    \b
    guestprof demo
    guestprof demo --tree
    """
    from guestprof.cli.profiles import open_profile
    from guestprof.cli.recording import run_recording
    from guestprof.demo.build import READY, SOURCE, demo_kernel, qemu_command
    from guestprof.record.settings import Settings

    output.say(f"Booting the demo kernel. Its source is in {SOURCE}")
    command = qemu_command(demo_kernel(), tree)
    outcome = run_recording(
        Settings(command=command, start_on=READY, duration=duration, is_quiet=True)
    )
    if outcome.failure:
        raise outcome.failure
    output.say("")
    profile = open_profile(str(DEFAULT_RECORDING))
    print_report(profile, limit=_ROWS)
    output.say("")
    write_flame(profile, DEFAULT_GRAPH)
    if not tree:
        output.say(
            "Then `guestprof demo --tree` shows the same kernel with a tree in place of its list."
        )
