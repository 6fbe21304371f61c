"""The verb `qprofiler`."""

import click

from guestprof.cli import options, terminal


@click.command()
@click.option("--path", required=True, metavar="ADDR", help="QEMU's QMP socket.")
@click.option(
    "--duration",
    type=options.SECONDS,
    default=5,
    metavar="S",
    help="Sample for S seconds. [default: 5]",
)
@click.option(
    "--frequency",
    "interval",
    type=options.Positive(0.00001, 100),
    default=0.05,
    metavar="S",
    help="The seconds between samples, not a rate. [default: 0.05]",
)
@click.option("--filename", metavar="FILE", help="The guest's ELF file. [default: QEMU's -kernel]")
def qprofiler(path: str, duration: float, interval: float, filename: str | None) -> None:
    """Count samples by source line, with qprofiler's flags and rows.

    \b
    guestprof qprofiler --path=./qmp-sock --duration=10 --frequency=0.05 --filename=kernel.elf
    """
    from guestprof.cli.narration import Narrator, summarise
    from guestprof.ops import qprofiler as operation
    from guestprof.ops.sessions import SessionOptions
    from guestprof.output.qprofiler import qprofiler_rows

    wanted = operation.QprofilerOptions(
        qmp=path,
        duration=duration,
        interval=interval,
        elf=options.split_bias(filename) if filename else None,
    )
    result = operation.qprofiler(wanted, Narrator(SessionOptions(duration=duration)))
    summarise(result.recorded)
    terminal.result(qprofiler_rows(result.lines))
    if result.recorded.failure:
        raise result.recorded.failure
