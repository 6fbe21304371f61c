"""The operation of `bench compare`, which compares two files or two live systems."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from guestprof.bench.model import Results
from guestprof.bench.report import BenchReport
from guestprof.errors import UsageError
from guestprof.notices import Notify
from guestprof.ops.bench.families import Family, run_family
from guestprof.ops.bench.options import (
    BenchObserver,
    BenchOptions,
    PlaceOptions,
    ResultOptions,
    RunOptions,
)
from guestprof.ops.bench.read import load_results
from guestprof.ops.bench.results import check_result_options, conclude
from guestprof.ops.bench.sides import HOST, parse_place
from guestprof.shell.ssh import SshSettings

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    """Two files as `read` takes them, or two systems: each `host`, ssh://HOST or serial:SOCKET."""

    before: str
    after: str
    ssh: SshSettings = field(default_factory=SshSettings)
    # What two systems run, which for None is `suite`, and how. Two files take neither.
    family: str | None = None
    runs: RunOptions = field(default_factory=RunOptions)
    results: ResultOptions = field(default_factory=ResultOptions)


def compare(options: CompareOptions, notify: Notify, observer: BenchObserver) -> BenchReport:
    """Return the report that compares `after` with `before`. Live systems take turns."""
    names = (options.before, options.after)
    if all(map(_is_system, names)):
        _logger.debug("%s and %s both name live systems, so they are measured.", *names)
        places = PlaceOptions(guest=parse_place(options.after), vs=options.before, ssh=options.ssh)
        live = BenchOptions(places=places, runs=options.runs, results=options.results)
        return run_family(Family(options.family or "suite"), live, notify, observer)
    if any(map(_is_system, names)) or options.family or options.runs != RunOptions():
        raise UsageError("Compare two files, or run two live systems; the flags for runs too.")
    check_result_options(options.results, sides=2)
    # Of a file that is itself a comparison, the measured side is taken and its baseline is not.
    sides = [replace(load_results(name, options.ssh).sides[-1], place=name) for name in names]
    return conclude(Results(sides), options.results, notify)


def _is_system(text: str) -> bool:
    """Return whether the text names a live system, and not a file here or in a guest."""
    if text.startswith("ssh://"):
        return "/" not in text.removeprefix("ssh://").rstrip("/")
    return text.startswith("serial:") or (text == HOST and not Path(text).exists())
