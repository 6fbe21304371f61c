"""What every `bench` operation does with its results: save them, assess them and draw them."""

from pathlib import Path

from guestprof.bench import file
from guestprof.bench.model import Results
from guestprof.bench.report import BenchReport, assess, assess_unfinished
from guestprof.errors import GuestprofError, UsageError
from guestprof.files import cannot_write, check_writable, replace_file
from guestprof.notices import Notify, info
from guestprof.ops.bench.options import ResultOptions
from guestprof.output.bench import plot
from guestprof.shell.shell import quote_path

# A file's mark is looked for in this many bytes from its start.
_MOST_SEARCHED = 8 << 20


def check_replaceable(path: Path, mark: bytes) -> None:
    """Raise unless `path` can be written, and is new, empty, or a file of ours that has `mark`."""
    try:
        if path.is_file():
            with path.open("rb") as existing:
                content = existing.read(_MOST_SEARCHED)
            if content and mark not in content:
                raise GuestprofError(
                    f"{path} exists, and `bench` did not make it.", "Choose another name."
                )
    except OSError as error:
        raise cannot_write(path, error) from error
    check_writable(path)


def check_result_options(options: ResultOptions, *, sides: int) -> None:
    """Raise if the options cannot be met. Operations call this first, so that no work is lost."""
    if options.fail_above is not None and sides < 2:
        raise UsageError("--fail-above needs two sides: give --vs, or use `bench compare`.")
    if options.plot and options.plot.suffix.lower() != ".svg":
        raise UsageError(f"A plot is an SVG file: try {options.plot.with_suffix('.svg')}.")
    if options.destination:
        check_replaceable(options.destination, file.MARK)
    if options.plot:
        check_replaceable(options.plot, plot.MARK.encode())


def conclude(
    results: Results, options: ResultOptions, notify: Notify, *, is_finished: bool = True
) -> BenchReport:
    """Write the files that the options ask for, and return the report.

    The raw values are saved first, so that they are kept even if the sides cannot be compared.
    """
    if path := options.destination:
        replace_file(path, file.results_text(results).encode())
        next_step = f"Next: guestprof bench compare {quote_path(str(path))} OTHER"
        notify(info("results-saved", f"Wrote {path}.", next_step))
    report = assess(results, options.fail_above) if is_finished else assess_unfinished(results)
    if path := options.plot:
        replace_file(path, plot.report_svg(report).encode())
        next_step = f"Next: open {quote_path(str(path))} in a browser."
        notify(info("plot-saved", f"Wrote {path}.", next_step))
    return report
