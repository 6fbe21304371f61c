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
    from guestprof.analysis.places import hottest_lines
    from guestprof.cli.narration import run_recording
    from guestprof.ops.targets import TargetOptions
    from guestprof.output.qprofiler import qprofiler_rows
    from guestprof.output.text import percent
    from guestprof.profile.memory_sink import UnsavedRecording
    from guestprof.record.settings import Settings

    if not path:
        raise click.UsageError("--path needs QEMU's QMP socket.")
    if interval >= duration:
        raise click.UsageError(
            f"--frequency is the seconds between samples, so it has to be below --duration. "
            f"For {interval:g} Hz, give --frequency={1 / interval:g}."
        )
    recording = UnsavedRecording()
    settings = Settings(
        target=TargetOptions(qmp=path).running(),
        files=[options.split_bias(filename)] if filename else [],
        rate=1 / interval,
        stacks=False,
        duration=duration,
        writer=recording,
    )
    outcome = run_recording(settings)
    profile = recording.profile()
    for warning in outcome.circumstances.warnings:
        terminal.warn(warning)
    if profile.idle:
        share = percent(profile.idle, profile.total)
        terminal.warn(f"{share} of the samples are of halted vCPUs, and are in the rows.", "note")
    terminal.result(qprofiler_rows(hottest_lines(profile, with_idle=True)))
    if outcome.failure:
        raise outcome.failure
