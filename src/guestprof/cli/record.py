from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from guestprof.cli import counter_options, options, shell_options
from guestprof.cli.session_options import conclude, session_options, settings_of

if TYPE_CHECKING:
    from guestprof.ops.shells import ShellOptions


@click.command(context_settings=options.TAKES_COMMAND)
@options.target_options
@options.elf_option
@options.symbols_option
@options.sysroot_option
@options.rate_option
@options.engine_option
@options.no_stacks_option
@session_options
@counter_options.counter_option("Store this counter along the recording.")
@shell_options.guest_options
def record(
    symbols: tuple[str, ...],
    sysroot: Path | None,
    rate: float | None,
    engine: str,
    no_stacks: bool,
    counters: tuple[str, ...],
    shell: "ShellOptions",
    **session: Any,
) -> None:
    """Sample a guest, until Ctrl-C or its exit.

    COMMAND is QEMU, or a wrapper that calls it by name. With no target, this lists the running
    QEMUs.

    \b
    guestprof record -- qemu-system-x86_64 -kernel my-kernel
    guestprof record -e build/kernel.elf -d 10 -- make run
    guestprof record --qmp /tmp/qmp.sock -e vmlinux --while 'ssh guest run-tests'
    """
    from guestprof.cli.narration import run_recording
    from guestprof.ops.counter_sources import parse_specs
    from guestprof.ops.shells import guest_shell

    specs = parse_specs(counters)
    if any(spec.provider == "guest" for spec in specs) != bool(shell.where):
        raise click.UsageError("--guest and a --counter of the provider guest go together.")
    settings = replace(
        settings_of("record", **session),
        symbol_lists=[options.split_bias(text) for text in symbols],
        sysroot=sysroot,
        engine=engine,
        rate=rate,
        stacks=not no_stacks,
        counters=specs,
    )
    with guest_shell(shell) as opened:
        outcome = run_recording(replace(settings, shell=opened))
    conclude(outcome, settings.output)
