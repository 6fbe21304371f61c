"""`stats providers`, `list` and `get`."""

from typing import TYPE_CHECKING

import click

from guestprof.cli import options, terminal
from guestprof.cli.counter_options import SplitAtDashes, scope_option, source_options
from guestprof.cli.session_options import start_timeout_flag
from guestprof.ops.common import STATS_AFTER_LAUNCH_S

if TYPE_CHECKING:
    from guestprof.ops.counter_sources import SourceOptions


@click.command(cls=SplitAtDashes)
@source_options
@options.json_option
def providers(sources: "SourceOptions", as_json: bool) -> None:
    """Show where counters come from, and which of those can be read with these flags.

    \b
    guestprof stats providers --qmp /tmp/qmp.sock --guest ssh://root@localhost:2222
    """
    from guestprof.ops.stats import catalogue
    from guestprof.output.stats.as_json import providers_json
    from guestprof.output.stats.text import providers_text

    states = catalogue.providers(sources, terminal.tell)
    terminal.result(providers_json(states) if as_json else providers_text(states))


@click.command("list", cls=SplitAtDashes)
@click.argument("texts", nargs=-1, metavar="[PROVIDER[:METRIC]]...")
@source_options
@options.json_option
def list_metrics(texts: tuple[str, ...], sources: "SourceOptions", as_json: bool) -> None:
    """List a provider's metrics, or those of each that the flags lead to.

    \b
    guestprof stats list vm --qmp /tmp/qmp.sock
    guestprof stats list 'symbol:*fault*' -e kernel.elf
    """
    from guestprof.ops.stats import catalogue
    from guestprof.output.stats.as_json import metrics_json
    from guestprof.output.stats.text import metrics_text

    wanted = catalogue.ListOptions(specs=texts, sources=sources)
    metrics = catalogue.list_metrics(wanted, terminal.tell)
    terminal.result(metrics_json(metrics) if as_json else metrics_text(metrics))


@click.command(cls=SplitAtDashes)
@click.argument("texts", nargs=-1, required=True, metavar="SPEC...")
@scope_option
@source_options
@click.option("--start-on", metavar="TEXT", help="Wait until COMMAND's console shows TEXT.")
@start_timeout_flag
@click.option(
    "--after",
    type=options.Positive(0, 10_000_000),
    metavar="S",
    help="Wait S seconds first. "
    f"[default: {STATS_AFTER_LAUNCH_S:g} for a COMMAND without --start-on]",
)
@options.json_option
def get(
    texts: tuple[str, ...],
    scope: str | None,
    sources: "SourceOptions",
    start_on: str | None,
    start_timeout: float | None,
    after: float | None,
    as_json: bool,
) -> None:
    """Print counters' values now. One value is a bare number, followed by any name that it has.

    SPEC is PROVIDER[:METRIC[:SCOPE]]. COMMAND starts QEMU, which is ended afterwards.

    \b
    guestprof stats get symbol:hits --qmp /tmp/qmp.sock -e kernel.elf
    guestprof stats get symbol:mm::FAULTS --scope 1 --pid 4321
    guestprof stats get 'symbol:cpus[cpu].proc->state' --pid 4321
    guestprof stats get guest:memory.resident:812 --guest ssh://root@localhost:2222
    guestprof stats get symbol:hits -e kernel.elf --start-on DONE -- make run
    """
    from guestprof.ops.stats import get as ops
    from guestprof.output.stats.as_json import values_json
    from guestprof.output.stats.text import values_text

    wanted = ops.GetOptions(
        specs=texts,
        scope=scope,
        sources=sources,
        start_on=start_on,
        after=after,
        start_timeout=start_timeout,
    )
    values = ops.get(wanted, terminal.tell)
    if values.has_any:
        terminal.result(values_json(values.reading) if as_json else values_text(values.reading))
    for warning in values.warnings:
        terminal.tell(warning)
    if values.failure:
        raise values.failure
