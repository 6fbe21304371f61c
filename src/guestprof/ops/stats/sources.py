"""The options that choose counters, and opening the sources that they are read from."""

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from guestprof.counters.catalogue import usual_specs
from guestprof.counters.opening import Counters, Sources
from guestprof.counters.spec import Spec
from guestprof.errors import UsageError
from guestprof.notices import Notify, ignore
from guestprof.ops.counter_sources import SourceOptions, parse_specs
from guestprof.ops.shells import guest_shell
from guestprof.ops.targets import list_running_guests, reached


@dataclass(frozen=True, kw_only=True)
class CounterOptions:
    """Which counters to read, and from where."""

    # Each is PROVIDER[:METRIC[:SCOPE]]. With none, the main counters of the sources are read.
    specs: tuple[str, ...] = ()
    # The scope of every spec.
    scope: str | None = None
    sources: SourceOptions = field(default_factory=SourceOptions)


def require_sources(
    given: SourceOptions, specs: Sequence[Spec], typed: Sequence[str], notify: Notify
) -> None:
    """Raise UsageError if a spec's provider lacks its shell or its guest.

    For a missing guest, the running ones are listed first. `typed` holds the words after `stats`
    in the command that is suggested for each.
    """
    providers = {spec.provider for spec in specs}
    if "guest" in providers and not given.shell.where:
        raise UsageError("The provider guest needs --guest ssh://HOST or serial:SOCKET.")
    if providers & {"vm", "symbol"} and not given.target:
        list_running_guests(shlex.join(["stats", *typed]), notify)
        raise UsageError("For vm and symbol, say which guest: --qmp, --gdb or --pid.")


@contextmanager
def open_sources(
    given: SourceOptions,
    start_on: str | None = None,
    after: float = 0,
    start_timeout: float | None = None,
    notify: Notify = ignore,
) -> Iterator[Sources]:
    """Give the sources for the length of the block, which is also the life of a launched guest.

    The block begins `after` seconds from when that guest's console has shown `start_on`.
    """
    with ExitStack() as resources:
        target = resources.enter_context(reached(given.target, start_on, start_timeout, notify))
        time.sleep(after)
        shell = resources.enter_context(guest_shell(given.shell))
        yield resources.enter_context(Sources(target, given.elves, shell))


@contextmanager
def open_counters(
    options: CounterOptions,
    verb: str,
    notify: Notify,
    *,
    start_on: str | None = None,
    after: float = 0,
    start_timeout: float | None = None,
) -> Iterator[Counters]:
    """Give the chosen counters for the length of the block. The rest is as for `open_sources`."""
    specs = parse_specs(options.specs, options.scope)
    require_sources(options.sources, specs, [verb, *options.specs], notify)
    with open_sources(options.sources, start_on, after, start_timeout, notify) as sources:
        yield Counters(sources, specs or usual_specs(sources))
