"""The flags that several `bench` verbs share.

Each decorator declares a group of flags, and gives the verb one value in their place.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from guestprof.cli import counter_options, options, shell_options
from guestprof.cli.bench.printing import Printer

if TYPE_CHECKING:
    from guestprof.ops.bench.options import ExtraRunOptions, PlaceOptions, ResultOptions, RunOptions

Decorator = Callable[[Any], Any]
Flags = dict[str, Any]


def _together(*decorators: Decorator) -> Decorator:
    """Return one decorator for several. Their flags are listed in the help in this order."""

    def decorate(verb: Any) -> Any:
        for decorator in reversed(decorators):
            verb = decorator(verb)
        return verb

    return decorate


def _passed_as(name: str, take: Callable[[Flags], object]) -> Decorator:
    """Return a decorator that gives a verb, as `name`, what `take` makes of the flags it pops."""

    def decorate(verb: Callable[..., Any]) -> Any:
        @functools.wraps(verb)
        def with_value(**flags: Any) -> Any:
            flags[name] = take(flags)
            return verb(**flags)

        return with_value

    return decorate


def _take_places(flags: Flags) -> "PlaceOptions":
    from guestprof.ops.bench.options import PlaceOptions

    shell = flags.pop("shell")
    return PlaceOptions(
        guest=shell.where,
        ssh=shell.ssh,
        vs_host=flags.pop("vs_host"),
        vs=flags.pop("vs"),
    )


place_flags = _together(
    shell_options.guest_options,
    click.option("--vs-host", is_flag=True, help="Run on this machine too, in turn, and compare."),
    click.option("--vs", metavar="WHERE", help="The same against another guest, or `host`."),
    _passed_as("places", _take_places),
)

# `bench time` has only these two of the flags for runs, and gets them as they are.
count_and_timeout_flags = _together(
    click.option(
        "--runs",
        type=click.IntRange(1, 100_000),
        metavar="N",
        help="[default: 5; 16 with two sides; 3 for net, 1 for probes]",
    ),
    click.option(
        "--timeout",
        type=options.SECONDS,
        metavar="S",
        help="Give up on a system that is silent for S seconds. [default: 120; 3600 for time]",
    ),
)


def _take_runs(flags: Flags) -> "RunOptions":
    from guestprof.ops.bench.options import RunOptions

    return RunOptions(
        count=flags.pop("runs"),
        timeout=flags.pop("timeout"),
        warmup=flags.pop("warmup"),
        scale=flags.pop("scale"),
        agent=flags.pop("agent"),
        vs_agent=flags.pop("vs_agent"),
    )


run_flags = _together(
    count_and_timeout_flags,
    click.option(
        "--warmup",
        type=click.IntRange(0, 1000),
        metavar="N",
        help="Runs that come first and do not count. [default: 1; 0 for probes]",
    ),
    click.option(
        "--scale",
        type=options.Positive(0.001, 100),
        metavar="FACTOR",
        help="Do this many times the usual work, as in 0.1 for a slow guest.",
    ),
    click.option("--agent", metavar="PATH", help="An agent that is on that system already."),
    click.option("--vs-agent", metavar="PATH", help="The same, for the side compared against."),
    _passed_as("runs", _take_runs),
)


def _take_extra_runs(flags: Flags) -> "ExtraRunOptions":
    from guestprof.ops.bench.options import ExtraRunOptions

    counters, profile = flags.pop("counters"), flags.pop("profile")
    profile_seconds, sysroot = flags.pop("profile_seconds"), flags.pop("sysroot")
    target, elves = flags.pop("target"), flags.pop("elves")
    if not (counters or profile):
        return ExtraRunOptions()
    return ExtraRunOptions(
        counters=counters,
        profile=profile,
        profile_seconds=profile_seconds,
        target=target.running() if target else None,
        files=elves,
        sysroot=sysroot,
    )


_extra_run_flags = _together(
    counter_options.counter_option("Add this counter's change per operation to each row."),
    click.option(
        "--profile", is_flag=True, help="Then record the guest, with a phase for each row."
    ),
    click.option(
        "--profile-seconds",
        type=options.Positive(0.01, 3600),
        default=1,
        metavar="S",
        help="Repeat each row for S seconds while it is recorded. [default: 1]",
    ),
    counter_options.counter_target_options,
    counter_options.counter_elf_option,
    options.sysroot_option,
    _passed_as("extra_runs", _take_extra_runs),
)


def _take_printer(flags: Flags) -> Printer:
    return Printer(as_json=flags.pop("as_json"), markdown=flags.pop("markdown"))


def _take_results(flags: Flags) -> "ResultOptions":
    from guestprof.ops.bench.options import ResultOptions

    return ResultOptions(
        destination=flags.pop("destination"),
        plot=flags.pop("plot"),
        fail_above=flags.pop("fail_above"),
    )


# The verb gets `printer` and `results`.
report_flags = _together(
    options.json_option,
    click.option("--markdown", is_flag=True, help="Print Markdown in place of text."),
    _passed_as("printer", _take_printer),
    click.option(
        "-o",
        "--output",
        "destination",
        type=options.FILE,
        metavar="FILE",
        help="Save the raw values, for `bench compare` and `bench read`.",
    ),
    click.option(
        "--plot", type=options.FILE, metavar="FILE.svg", help="Draw ratios and latencies."
    ),
    options.fail_above_option,
    _passed_as("results", _take_results),
)

# The verb gets `printer`, and each field of BenchOptions by its name.
family_flags = _together(place_flags, run_flags, _extra_run_flags, report_flags)
