"""`stats providers`, `list` and `get`."""

from typing import TYPE_CHECKING

import click

from guestprof.cli import options, terminal
from guestprof.cli.counter_options import SplitAtDashes, scope_option, source_options
from guestprof.counters.spec import Spec
from guestprof.errors import GuestprofError
from guestprof.ops.counter_sources import SourceOptions, parse_specs

if TYPE_CHECKING:
    from guestprof.counters.opening import Sources
    from guestprof.guest.metrics import Metric

_ABOUT = {
    "symbol": "Integer variables in the guest's memory",
    "vm": "What QEMU and the host know about the guest",
    "guest": "Linux's /proc or Motor OS's stats, through a shell",
    "host": "This machine's /proc",
}
# A QEMU that has only just been started is still in its firmware.
_AFTER_LAUNCH_S = 3.0


def _lacks(name: str, sources: "Sources") -> str | None:
    """The flags that a provider needs and was not given."""
    if name == "guest":
        return None if sources.shell else "--guest"
    return None if name == "host" or sources.has_target else "--qmp, --gdb or --pid"


@click.command(cls=SplitAtDashes)
@source_options
@options.json_option
def providers(sources: SourceOptions, as_json: bool) -> None:
    """Show where counters come from, and which of those can be read with these flags.

    \b
    guestprof stats providers --qmp /tmp/qmp.sock --guest ssh://root@localhost:2222
    """
    from guestprof.cli.stats_sources import open_sources
    from guestprof.cli.stats_text import print_json, print_lines
    from guestprof.counters.motor import MotorProvider
    from guestprof.output.columns import columns

    rows: list[tuple[str, str, str | None]] = []
    with open_sources(sources, ()) as opened:
        for name, about in _ABOUT.items():
            if flags := _lacks(name, opened):
                rows.append((name, about, f"Needs {flags}."))
                continue
            try:
                provider = opened.provider(name)
            except GuestprofError as error:
                rows.append((name, about, str(error)))
                continue
            rows.append((name, about, None))
            if isinstance(provider, MotorProvider):
                rows += [
                    (f"guest:{each.id}", f"Motor OS's {each.name}, by {each.transport}", None)
                    for each in provider.providers
                ]
    if as_json:
        found = [
            {"name": name, "about": about, "available": not why, "obstacle": why}
            for name, about, why in rows
        ]
        print_json({"providers": found})
    else:
        table = ((name, about, why or "Ready") for name, about, why in rows)
        print_lines(columns(("Provider", "Reads", "State"), table))


def _metrics(spec: Spec, sources: "Sources", given: SourceOptions) -> list["Metric"]:
    if spec.provider != "symbol" or sources.has_target:
        return sources.provider(spec.provider).metrics(spec)

    from guestprof.binary.variables import Variables
    from guestprof.counters.symbol import variable_metrics
    from guestprof.ops.given_files import given_files

    elves = given.elves
    with given_files(elves, (), terminal.tell) as files:
        return variable_metrics(spec, (each for image, _ in files for each in Variables(image)))


@click.command("list", cls=SplitAtDashes)
@click.argument("texts", nargs=-1, metavar="[PROVIDER[:METRIC]]...")
@source_options
@options.json_option
def list_metrics(texts: tuple[str, ...], sources: SourceOptions, as_json: bool) -> None:
    """List a provider's metrics, or those of each that the flags lead to.

    \b
    guestprof stats list vm --qmp /tmp/qmp.sock
    guestprof stats list 'symbol:*fault*' -e kernel.elf
    """
    from guestprof.binary.image import is_elf
    from guestprof.cli.stats_sources import open_sources, usual_specs
    from guestprof.cli.stats_text import print_json, print_lines
    from guestprof.output.columns import columns

    specs, has_files = parse_specs(texts), bool(sources.elves)
    needing_more = [each for each in specs if not (each.provider == "symbol" and has_files)]
    with open_sources(sources, needing_more) as opened:
        if not specs:
            kernel = opened.guest.info.kernel if opened.has_target else None
            specs = [Spec("symbol")] * bool(has_files or (kernel and is_elf(kernel)))
            specs += [Spec(each.provider) for each in usual_specs(opened)]
        found = [
            (spec.provider, each) for spec in specs for each in _metrics(spec, opened, sources)
        ]
    if as_json:
        metrics = [
            {
                "name": f"{provider}:{each.name}",
                "provider": provider,
                "metric": each.name,
                "kind": each.kind,
                "unit": each.unit,
                "scopes": each.scopes,
                "about": each.about,
            }
            for provider, each in found
        ]
        print_json({"metrics": metrics})
    else:
        rows = (
            (f"{provider}:{each.name}", each.kind or "", each.unit, each.scopes, each.about)
            for provider, each in found
        )
        print_lines(columns(("Metric", "Kind", "Unit", "Scope", "About"), rows))


@click.command(cls=SplitAtDashes)
@click.argument("texts", nargs=-1, required=True, metavar="SPEC...")
@scope_option
@source_options
@click.option("--start-on", metavar="TEXT", help="Wait until COMMAND's console shows TEXT.")
@click.option(
    "--after",
    type=options.Positive(0, 10_000_000),
    metavar="S",
    help=f"Wait S seconds first. [default: {_AFTER_LAUNCH_S:g} for a COMMAND without --start-on]",
)
@options.json_option
def get(
    texts: tuple[str, ...],
    scope: str | None,
    sources: SourceOptions,
    start_on: str | None,
    after: float | None,
    as_json: bool,
) -> None:
    """Print counters' values now. One value is a bare number.

    SPEC is PROVIDER[:METRIC[:SCOPE]]. COMMAND starts QEMU, which is ended afterwards.

    \b
    guestprof stats get symbol:hits --qmp /tmp/qmp.sock -e kernel.elf
    guestprof stats get symbol:mm::FAULTS --scope 1 --pid 4321
    guestprof stats get guest:memory.resident:812 --guest ssh://root@localhost:2222
    guestprof stats get symbol:hits -e kernel.elf --start-on DONE -- make run
    """
    from guestprof.cli.stats_sources import open_sources
    from guestprof.cli.stats_text import print_json, print_lines, value_lines, values_json
    from guestprof.counters.model import Value
    from guestprof.counters.opening import Counters

    specs = parse_specs(texts, scope)
    command = sources.target.command
    if start_on is not None and not (start_on and command):
        raise click.UsageError("--start-on needs some text, and a command after `--`.")
    if after is None:
        after = _AFTER_LAUNCH_S if command and not start_on else 0
    with open_sources(sources, specs, start_on, after) as opened:
        reading = Counters(opened, specs).read()
    values = [each for each in reading.values() if isinstance(each, Value)]
    failures = [each for each in reading.values() if isinstance(each, GuestprofError)]
    if values and as_json:
        print_json({"counters": values_json(reading)})
    elif values:
        print_lines(value_lines(reading) if len(reading) > 1 else [str(values[0].number)])
    for cause in dict.fromkeys(each.cause for each in failures if each.cause != failures[0].cause):
        terminal.warn(cause)
    if failures:
        raise failures[0]
