"""The operation of `bench read`, which loads results from a saved file or a console's log."""

import io
import sys
from dataclasses import dataclass, field

from guestprof.bench.model import Results
from guestprof.bench.reading import read_results
from guestprof.bench.report import BenchReport
from guestprof.errors import GuestprofError
from guestprof.notices import Notify
from guestprof.ops.bench.options import ResultOptions
from guestprof.ops.bench.results import check_result_options, conclude
from guestprof.shell.opening import fetch_url
from guestprof.shell.ssh import SshSettings


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The file to read, and what becomes of its results."""

    # A path, an ssh:// URL, or `-` for standard input.
    source: str
    ssh: SshSettings = field(default_factory=SshSettings)
    results: ResultOptions = field(default_factory=ResultOptions)


def read(options: ReadOptions, notify: Notify) -> BenchReport:
    """Return the report of a results file, or of the results in a log."""
    results = load_results(options.source, options.ssh)
    check_result_options(options.results, sides=len(results.sides))
    return conclude(results, options.results, notify)


def load_results(source: str, ssh: SshSettings) -> Results:
    """Return the results at a path, at an ssh:// URL, or for `-` on standard input."""
    if source == "-":
        return read_results(sys.stdin.buffer.read, "standard input")
    if source.startswith("ssh://"):
        return read_results(io.BytesIO(fetch_url(source, ssh)).read, source)
    try:
        with open(source, "rb") as file:
            return read_results(file.read, source)
    except OSError as error:
        raise GuestprofError(
            f"Cannot read {source}: {error.strerror}.", "Name a log, or a file of `bench -o`."
        ) from error
