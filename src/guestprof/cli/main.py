"""The `guestprof` command. A verb imports what it needs when it runs, to keep start-up short."""

import atexit
import gc
import os
import sys

import click

from guestprof.cli import output
from guestprof.cli.annotate import annotate
from guestprof.cli.bench import bench
from guestprof.cli.completion import completion, offer_files
from guestprof.cli.demo import demo
from guestprof.cli.diff import diff
from guestprof.cli.doctor import doctor
from guestprof.cli.dump import dump
from guestprof.cli.export import export
from guestprof.cli.flame import flame
from guestprof.cli.qprofiler import qprofiler
from guestprof.cli.record import record
from guestprof.cli.report import report
from guestprof.cli.stats import stats
from guestprof.cli.symbolize import symbolize
from guestprof.cli.top import top
from guestprof.cli.trace import trace
from guestprof.errors import GuestprofError

_INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 50_000


@click.group(
    commands=[
        *(demo, record, top, dump, report, annotate, flame, export, diff, symbolize),
        *(bench, stats, trace, doctor, qprofiler, completion),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="guestprof", message="guestprof %(version)s")
def guestprof() -> None:
    """Profile an operating system in QEMU from the host, with no change to the guest.

    \b
    guestprof record -- qemu-system-x86_64 -kernel my-kernel
    guestprof report
    guestprof flame -o profile.svg
    """


def main() -> None:
    # Tables and caches are many small objects that last, so looking for cycles is mostly wasted.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    offer_files(guestprof)
    try:
        sys.exit(guestprof(prog_name="guestprof", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "guestprof"
        output.error(GuestprofError(error.format_message(), f"See `{command} --help`."))
        sys.exit(error.exit_code)
    except GuestprofError as error:
        output.error(error)
        sys.exit(1)
    except click.Abort:
        os._exit(_INTERRUPTED)
