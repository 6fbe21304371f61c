"""The verb `record`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from guestprof.cli import counter_options, options, session_options, shell_options
from guestprof.cli.config import is_from_config
from guestprof.cli.launching import LaunchingVerb
from guestprof.ops.common import WAITING_RATE

if TYPE_CHECKING:
    from guestprof.ops.sessions import NamingFiles, SamplingOptions
    from guestprof.ops.shells import ShellOptions


@click.command(cls=LaunchingVerb)
@options.target_options
@session_options.naming_flags
@session_options.sampling_flags
@click.option("--waiting", is_flag=True, help="Sample the threads that are not running, too.")
@click.option(
    "--waiting-rate",
    type=options.Positive(0.1, 1000),
    default=WAITING_RATE,
    metavar="HZ",
    help=f"How often --waiting samples each. [default: {WAITING_RATE:g}]",
)
@session_options.event_flags
@session_options.repeatable_flag
@session_options.start_at_flag
@session_options.stop_at_flag
@session_options.session_flags
@counter_options.counter_option("Store this counter along the recording.")
@shell_options.guest_options
def record(
    files: "NamingFiles",
    sampling: "SamplingOptions",
    waiting: bool,
    waiting_rate: float,
    instruction_period: int,
    output: Path,
    counters: tuple[str, ...],
    shell: "ShellOptions",
    **session_flags: Any,
) -> None:
    """Sample a guest, until Ctrl-C or its exit.

    COMMAND is QEMU, or a wrapper that starts it. With no target, this lists the running QEMUs.

    \b
    guestprof record -- qemu-system-x86_64 -kernel my-kernel
    guestprof record -e build/kernel.elf -d 10 -- make run
    guestprof record --qmp /tmp/qmp.sock -e vmlinux --while 'ssh guest run-tests'
    guestprof record --event instructions --repeatable --stop-at start_init -- make run
    """
    from guestprof.cli.narration import Narrator, say_written, summarise
    from guestprof.ops import record as operation
    from guestprof.ops.sessions import SessionOptions

    if is_from_config("guest") and not any(each.partition(":")[0] == "guest" for each in counters):
        shell = replace(shell, where=None)  # The project's shell is there for other verbs.
    session = SessionOptions(**session_flags)
    session_options.refuse_standard_output(output)
    wanted = operation.RecordOptions(
        session=session,
        sampling=replace(
            sampling, waiting_rate=waiting_rate if waiting else 0, period=instruction_period
        ),
        files=files,
        output=output,
        counters=counters,
        shell=shell,
    )
    recorded = operation.record(wanted, Narrator(session))
    summarise(recorded)
    say_written(output, with_host=sampling.host)
    if recorded.failure:
        raise recorded.failure
