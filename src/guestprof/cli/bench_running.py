"""Taking one or two systems through a benchmark's runs, with progress."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import click

from guestprof.bench.lines import Message, UsageError
from guestprof.bench.model import Results, Side
from guestprof.bench.running import Agent, agent_on
from guestprof.bench.timing import time_command
from guestprof.cli import terminal
from guestprof.cli.bench_options import Running, Showing
from guestprof.cli.bench_results import check_showing, show
from guestprof.errors import GuestprofError
from guestprof.ops.counter_sources import parse_specs
from guestprof.shell.opening import open_shell
from guestprof.shell.shell import Shell
from guestprof.shell.where import SerialPlace, Where, parse_where

_HOST = "host"
# On a noisy host, ten pairs miss one slowdown of 30% in five.
_USUAL_RUNS, _RUNS_IN_TURN, _FEWER_RUNS = 5, 16, {"net": 3, "probe": 1}
_SILENCE_S, _SILENCE_OF_A_COMMAND_S = 120, 3600


def is_place(text: str) -> bool:
    """As opposed to a file, here or there."""
    if text.startswith("ssh://"):
        return "/" not in text.removeprefix("ssh://").rstrip("/")
    return text.startswith("serial:") or (text == _HOST and not Path(text).exists())


def place_of(text: str) -> Where | None:
    try:
        return None if text == _HOST else parse_where(text)
    except GuestprofError as error:
        raise click.UsageError(str(error)) from error


def _places(running: Running, measured: Sequence[Where | None] = ()) -> list[Where | None]:
    if running.vs_host and running.vs:
        raise click.UsageError("Give --vs-host or --vs.")
    other = _HOST if running.vs_host or (running.vs_agent and not running.vs) else running.vs
    return [*([place_of(other)] if other else []), *(measured or [running.shell.where])]


@contextmanager
def _session(
    places: Sequence[Where | None], running: Running, showing: Showing
) -> Iterator[tuple[list[Side], list[Shell], ExitStack]]:
    """The sides are shown when the block ends, and after a failure with the rows that they have."""
    check_showing(showing, is_comparison=len(places) > 1)
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    started = datetime.now(UTC).isoformat(timespec="seconds")
    results = Results([Side(str(each or _HOST), started) for each in places], len(places) > 1)
    try:
        with ExitStack() as resources:
            resources.callback(signal.signal, signal.SIGTERM, earlier)
            resources.callback(terminal.status, "")
            # A serial console takes one client, so one place is one shell.
            shells = {
                each: resources.enter_context(open_shell(each, running.shell.ssh))
                for each in dict.fromkeys(places)
            }
            yield results.sides, [shells[each] for each in places], resources
    except UsageError as error:
        raise click.UsageError(error.cause) from error
    except (GuestprofError, KeyboardInterrupt) as error:
        if any(side.rows for side in results.sides):
            results.sides[-1].warnings.append("The benchmark was cut short.")
            show(results, showing, is_whole=False)
        raise error
    show(results, showing)


def _take_turns(runs: int, turns: Sequence[Callable[[str], None]], noun: str = "Run") -> None:
    """In the order A B, B A, so that a drift favours neither."""
    for number in range(runs):
        progress = f"{noun} {number + 1} of {runs}"
        if not terminal.is_terminal(2):
            terminal.say(progress)
        for turn in turns[:: -1 if number % 2 else 1]:
            turn(progress)


def _status(text: str) -> None:
    if terminal.is_terminal(2):
        terminal.status(text)


def run_family(
    arguments: Sequence[str],
    running: Running,
    showing: Showing,
    measured: Sequence[Where | None] = (),
) -> None:
    """Each run is a process of its own, so that its luck with addresses counts as noise."""
    family, places = arguments[0], _places(running, measured)
    arguments = [*arguments, *(("--scale", str(running.scale)) if running.scale else ())]
    runs = running.runs or _FEWER_RUNS.get(family, _RUNS_IN_TURN if places[1:] else _USUAL_RUNS)
    warmup = int(family != "probe") if running.warmup is None else running.warmup
    phase_s = float(arguments[arguments.index("-t") + 1]) if "-t" in arguments else 0
    silence = running.timeout or _SILENCE_S + phase_s
    _check_watching(running, places[-1])

    def run_once(agent: Agent, side: Side, flags: Sequence[str], progress: str) -> None:
        def hear(message: Message) -> None:
            if message.kind == "begin":
                _status(f"{progress} on {side.place}: {message.fields.get('name')}")

        agent.run([*arguments, *flags], side, silence, hear)

    with _session(places, running, showing) as (sides, shells, resources):
        given = [running.vs_agent, running.agent][-len(places) :]
        agents = [
            resources.enter_context(agent_on(shell, path, terminal.say))
            for shell, path in zip(shells, given, strict=True)
        ]
        watchers = _watchers(agents[-1], arguments, sides[-1], silence, running)
        for count, noun, flags in (
            (warmup, "Warm-up", ("--runs", "0", "--warmup", "1")),
            (runs, "Run", ("--runs", "1", "--warmup", "0")),
        ):
            turns = [partial(run_once, *each, flags) for each in zip(agents, sides, strict=True)]
            _take_turns(count, turns, noun)
        for watch in watchers:
            watch()


def _check_watching(running: Running, place: Where | None) -> None:
    providers = {spec.provider for spec in parse_specs(running.counters)}
    if running.profile and not (place and running.target):
        raise click.UsageError("--profile needs --guest, and --qmp, --gdb or --pid of its QEMU.")
    if "guest" in providers and isinstance(place, SerialPlace):
        raise click.UsageError("The agent has the console, so the provider guest needs ssh.")


def _watchers(
    agent: Agent, arguments: Sequence[str], side: Side, silence: float, running: Running
) -> list[Callable[[], None]]:
    if not (running.counters or running.profile):
        return []
    from guestprof.cli.bench_watching import watchers

    return watchers(agent, arguments, side, silence, running)


def run_timing(command: Sequence[str], running: Running, showing: Showing) -> None:
    places = _places(running)
    hot_runs = running.runs or (_RUNS_IN_TURN if places[1:] else _USUAL_RUNS)

    def run_once(shell: Shell, side: Side, progress: str) -> None:
        _status(f"{progress} on {side.place}")
        time_command(shell, command, side, running.timeout or _SILENCE_OF_A_COMMAND_S)

    with _session(places, running, showing) as (sides, shells, _):
        turns = [partial(run_once, *each) for each in zip(shells, sides, strict=True)]
        _take_turns(1, turns, "Cold run")
        _take_turns(hot_runs, turns)
