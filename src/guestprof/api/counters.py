"""Reading counters from Python."""

from collections.abc import Sequence
from types import TracebackType
from typing import Self

from guestprof.api import checks
from guestprof.api.checks import AnyFiles, AnyPath
from guestprof.api.guests import target_options
from guestprof.api.notifying import python_warnings
from guestprof.counters.catalogue import ListedMetric
from guestprof.counters.changes import CounterDelta
from guestprof.counters.model import Value
from guestprof.notices import Notice
from guestprof.ops.counter_sources import SourceOptions
from guestprof.ops.shells import ShellOptions, SshSettings, parse_where
from guestprof.ops.stats import catalogue, get, run
from guestprof.ops.stats.sources import CounterOptions
from guestprof.ops.targets import TargetOptions

_MOST_SECONDS = 10_000_000

# One spec, or several. Each is PROVIDER[:METRIC[:SCOPE]].
Specs = str | Sequence[str]


def read_counters(
    specs: Specs,
    *,
    scope: str | None = None,
    command: Sequence[AnyPath] = (),
    qmp: AnyPath | None = None,
    gdb: AnyPath | None = None,
    pid: int | None = None,
    elf: AnyFiles = (),
    guest: str | None = None,
    ssh_config: AnyPath | None = None,
    start_on: str | None = None,
    start_timeout: float | None = None,
    after: float | None = None,
) -> dict[str, int | float]:
    """Return each counter's value by its name, as `guestprof stats get` prints them.

    Raises GuestprofError unless all of them can be read.
    """
    options = get.GetOptions(
        specs=checks.texts("specs", specs),
        scope=checks.optional_text("scope", scope),
        sources=_sources(target_options(command, qmp, gdb, pid), elf, guest, ssh_config),
        start_on=checks.optional_text("start_on", start_on),
        start_timeout=checks.optional_positive("start_timeout", start_timeout, _MOST_SECONDS),
        after=checks.optional_number("after", after, 0, _MOST_SECONDS),
    )
    if not options.specs:
        raise ValueError("specs must name at least one counter")
    with python_warnings() as notify:
        values = get.get(options, notify)
        for warning in values.warnings:
            notify(warning)
    if values.failure:
        raise values.failure
    return {
        counter.name: value.number
        for counter, value in values.reading.items()
        if isinstance(value, Value)
    }


def list_metrics(
    specs: Specs = (),
    *,
    command: Sequence[AnyPath] = (),
    qmp: AnyPath | None = None,
    gdb: AnyPath | None = None,
    pid: int | None = None,
    elf: AnyFiles = (),
    guest: str | None = None,
    ssh_config: AnyPath | None = None,
) -> list[ListedMetric]:
    """Return the metrics that there are to read, as `guestprof stats list` shows them."""
    options = catalogue.ListOptions(
        specs=checks.texts("specs", specs),
        sources=_sources(target_options(command, qmp, gdb, pid), elf, guest, ssh_config),
    )
    with python_warnings() as notify:
        return catalogue.list_metrics(options, notify)


class Counting:
    """Measures how counters change across a `with` block, as `stats run` does across a command.

    Once the block has ended, `changes` holds a CounterDelta for each counter, by its name. The
    guest's socket and shell are held for the length of the block.
    """

    def __init__(
        self,
        specs: Specs = (),
        *,
        scope: str | None = None,
        qmp: AnyPath | None = None,
        gdb: AnyPath | None = None,
        pid: int | None = None,
        elf: AnyFiles = (),
        guest: str | None = None,
        ssh_config: AnyPath | None = None,
    ) -> None:
        self._options = CounterOptions(
            specs=checks.texts("specs", specs),
            scope=checks.optional_text("scope", scope),
            sources=_sources(target_options((), qmp, gdb, pid), elf, guest, ssh_config),
        )
        self._heard: list[Notice] = []
        self._is_open = False
        self.changes: dict[str, CounterDelta] = {}

    def __enter__(self) -> Self:
        if self._is_open:
            raise RuntimeError("this Counting is in use already")
        self._heard, self.changes = [], {}
        self._block = run.counting(self._options, self._heard.append)
        self._counted = self._block.__enter__()
        self._is_open = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._is_open = False
        self._block.__exit__(kind, exception, traceback)
        self.changes = {each.name: each for each in self._counted.changes}
        with python_warnings() as notify:
            for notice in (*self._heard, *self._counted.warnings):
                notify(notice)


def _sources(
    target: TargetOptions, elf: AnyFiles, guest: str | None, ssh_config: AnyPath | None
) -> SourceOptions:
    place = checks.optional_text("guest", guest)
    config = checks.optional_path("ssh_config", ssh_config)
    shell = ShellOptions(
        where=None if place is None else parse_where(place),
        ssh=SshSettings(config=None if config is None else str(config)),
    )
    return SourceOptions(target=target, elves=checks.files("elf", elf), shell=shell)
