"""The flags that the `bench` verbs share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import click

from guestprof.cli import counter_options, options, shell_options
from guestprof.ops.common import GivenPath
from guestprof.ops.shells import ShellOptions
from guestprof.ops.targets import TargetOptions

Decorator = Callable[[Any], Any]


@dataclass(frozen=True, kw_only=True)
class Showing:
    as_json: bool = False
    markdown: bool = False
    destination: Path | None = None
    plot: Path | None = None
    fail_above: float | None = None


@dataclass(frozen=True, kw_only=True)
class Running:
    """A flag that a verb does not take keeps its value here."""

    vs_host: bool = False
    vs: str | None = None
    runs: int | None = None
    timeout: float | None = None
    warmup: int | None = None
    scale: float | None = None
    agent: str | None = None
    vs_agent: str | None = None
    counters: tuple[str, ...] = ()
    profile: bool = False
    profile_seconds: float = 1
    sysroot: Path | None = None
    shell: ShellOptions = field(default_factory=ShellOptions)
    target: TargetOptions = field(default_factory=TargetOptions)
    elves: tuple[GivenPath, ...] = ()


def _bundled(kind: type, name: str, *decorators: Decorator) -> Decorator:
    """The verb gets one object of `kind`, as `name`, in place of the flags."""

    def decorate(verb: Callable[..., Any]) -> Any:
        @functools.wraps(verb)
        def with_bundle(**flags: Any) -> Any:
            ours = {each.name: flags.pop(each.name) for each in fields(kind) if each.name in flags}
            return verb(**flags, **{name: kind(**ours)})

        return functools.reduce(lambda inner, each: each(inner), reversed(decorators), with_bundle)

    return decorate


showing_options = _bundled(
    Showing,
    "showing",
    options.json_option,
    click.option("--markdown", is_flag=True, help="Print Markdown in place of text."),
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
)

_PLACES = (
    shell_options.guest_options,
    click.option("--vs-host", is_flag=True, help="Run on this machine too, in turn, and compare."),
    click.option("--vs", metavar="WHERE", help="The same against another guest, or `host`."),
)
_RUNS = (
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
_AGENTS = (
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
)
_WATCHING = (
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
)

_SSH_ALONE = options.bundle("shell", lambda ssh: ShellOptions(ssh=ssh), shell_options.ssh_options)

running_options = _bundled(Running, "running", *_PLACES, *_RUNS, *_AGENTS, *_WATCHING)
timing_options = _bundled(Running, "running", *_PLACES, *_RUNS)
comparing_options = _bundled(Running, "running", _SSH_ALONE, *_RUNS, *_AGENTS)
