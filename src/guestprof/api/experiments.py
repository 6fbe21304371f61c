"""Recording two versions of a guest in turn from Python, and comparing them."""

from collections.abc import Sequence

from guestprof.analysis.filters import Filters
from guestprof.api import checks
from guestprof.api.checks import AnyFiles, AnyPath
from guestprof.api.guests import command_words, naming_files
from guestprof.api.notifying import python_warnings
from guestprof.api.sessions import MOST_SECONDS, sampling_options, session_options
from guestprof.ops.common import AB_FOLDER, AB_MOST_RUNS, AB_TIMEOUT_S, AUTO_ENGINE, PERIOD, TIME
from guestprof.ops.diff import Comparison
from guestprof.ops.profiles import ProfileOptions
from guestprof.ops.targets import TargetOptions


def ab(
    before: Sequence[AnyPath],
    after: Sequence[AnyPath],
    *,
    before_rev: str | None = None,
    build: str | None = None,
    runs: int | None = None,
    max_runs: int = AB_MOST_RUNS,
    timeout: float = AB_TIMEOUT_S,
    keep: AnyPath = AB_FOLDER,
    elf: AnyFiles = (),
    before_elf: AnyFiles = (),
    after_elf: AnyFiles = (),
    symbols: AnyFiles = (),
    sysroot: AnyPath | None = None,
    root_functions: str | Sequence[str] = (),
    description: AnyPath | None = None,
    engine: str = AUTO_ENGINE,
    rate: float | None = None,
    stacks: bool = True,
    host: bool = False,
    event: str = TIME,
    period: int = PERIOD,
    repeatable: bool = False,
    duration: float | None = None,
    while_command: str | None = None,
    start_on: str | None = None,
    stop_on: str | None = None,
    send: str | None = None,
    start_at: str | None = None,
    stop_at: str | None = None,
    start_timeout: float | None = None,
    check: bool = False,
    filters: Filters | None = None,
    shares: bool = False,
) -> Comparison:
    """Record both commands in turn, as `guestprof ab` does, and return their comparison.

    Without `runs`, it goes on until the answer is clear. The recordings stay in a new folder in
    `keep`. Consoles, errors and KeyboardInterrupt are treated as by `record`.
    """
    from guestprof.api.interrupts import InterruptibleObserver
    from guestprof.ops import ab as operation

    class Observer(InterruptibleObserver, operation.AbObserver):
        """Treats Ctrl-C as `record` does, and ignores the progress of the runs."""

    filters = Filters() if filters is None else checks.instance("filters", filters, Filters)
    options = operation.AbOptions(
        before=_side("before", before),
        session=session_options(
            TargetOptions(command=_side("after", after)),
            duration=duration,
            while_command=while_command,
            start_on=start_on,
            stop_on=stop_on,
            send=send,
            start_at=start_at,
            stop_at=stop_at,
            repeatable=repeatable,
            start_timeout=start_timeout,
            keep_running=False,
            check=check,
        ),
        before_revision=checks.optional_text("before_rev", before_rev),
        build=checks.optional_text("build", build),
        sampling=sampling_options(
            engine=engine, rate=rate, stacks=stacks, host=host, event=event, period=period
        ),
        files=naming_files(elf, symbols, sysroot, root_functions, description),
        before_elves=checks.files("before_elf", before_elf),
        after_elves=checks.files("after_elf", after_elf),
        runs=checks.optional_integer("runs", runs, 1),
        most_runs=checks.integer("max_runs", max_runs, 1),
        timeout=checks.optional_positive("timeout", timeout, MOST_SECONDS) or AB_TIMEOUT_S,
        folder=checks.path("keep", keep),
        reading=ProfileOptions(filters=filters),
        shares=checks.instance("shares", shares, bool),
    )
    with python_warnings() as notify:
        result = operation.ab(options, Observer(notify))
        for notice in result.notices:
            notify(notice)
        return result.diff.comparison


def _side(name: str, command: Sequence[AnyPath]) -> tuple[str, ...]:
    if not (words := command_words(name, command)):
        raise ValueError(f"{name} must be the words of a command, and has none")
    return words
