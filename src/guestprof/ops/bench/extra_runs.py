"""Checks and makes the runs that follow the timed ones, for `--counter` and `--profile`.

Counters and recording are slow to import, so each is imported only when it is asked for.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from guestprof.bench.model import Side
from guestprof.bench.running import Agent
from guestprof.counters.spec import parse_spec
from guestprof.errors import UsageError
from guestprof.notices import Notify, info
from guestprof.ops.bench.options import BenchObserver, ExtraRunOptions
from guestprof.shell.local import LocalShell
from guestprof.shell.where import SerialPlace, Where

if TYPE_CHECKING:
    from guestprof.counters.opening import Sources


def check_extra_runs(options: ExtraRunOptions, place: Where | None) -> None:
    """Raise if the options do not suit the measured system's place. This connects to nothing."""
    providers = {parse_spec(text).provider for text in options.counters}
    if options.profile and not (place and options.target):
        raise UsageError("--profile needs --guest, and --qmp, --gdb or --pid of its QEMU.")
    if "guest" in providers and isinstance(place, SerialPlace):
        raise UsageError("The agent has the console, so the provider guest needs ssh.")


class ExtraRuns:
    """The extra runs of one benchmark on the measured system, of which there may be none.

    Making one tries out the counters, the guest and the files. So a mistake in them is raised
    before the timed runs, and not after.
    """

    def __init__(
        self, options: ExtraRunOptions, agent: Agent, arguments: Sequence[str], timeout: float
    ) -> None:
        self._options = options
        self._agent = agent
        self._arguments = arguments
        self._timeout = timeout
        self._specs = [parse_spec(text) for text in options.counters]
        if self._specs:
            from guestprof.counters.opening import Counters

            with self._open_sources() as sources:
                Counters(sources, self._specs)
        if options.profile:
            from guestprof.ops.bench.profiling import check_profiling

            check_profiling(options)

    def run(self, side: Side, notify: Notify, observer: BenchObserver) -> None:
        """Make the runs. The counters' changes per operation are added to the rows of `side`."""
        if self._specs:
            from guestprof.bench.counted_run import count_per_op
            from guestprof.counters.opening import Counters

            notify(info("counting", "One more run, for the counters."))
            with self._open_sources() as sources:
                counters = Counters(sources, self._specs)
                count_per_op(self._agent, self._arguments, side, self._timeout, counters)
        if self._options.profile:
            from guestprof.ops.bench.profiling import profile_rows

            profile_rows(
                self._options, self._agent, self._arguments, self._timeout, notify, observer
            )

    def _open_sources(self) -> "Sources":
        from guestprof.counters.opening import Sources

        shell = self._agent.shell
        guest_shell = None if isinstance(shell, LocalShell) else shell
        return Sources(self._options.target, self._options.files, guest_shell)
