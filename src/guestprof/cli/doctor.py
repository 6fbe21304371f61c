"""The verb `doctor`."""

from typing import TYPE_CHECKING

import click

from guestprof.cli import options, session_options, terminal
from guestprof.cli.launching import LaunchingVerb
from guestprof.output.text import printable

if TYPE_CHECKING:
    from guestprof.ops.doctor import Finding
    from guestprof.ops.sessions import NamingFiles
    from guestprof.ops.targets import TargetOptions

_STYLES = {"ok": "32", "note": terminal.YELLOW, "fail": terminal.RED}


@click.command(cls=LaunchingVerb)
@options.target_options
@session_options.naming_flags
def doctor(target: "TargetOptions", files: "NamingFiles") -> None:
    """Say what works here, which engine would be chosen, and what to change.

    \b
    guestprof doctor
    guestprof doctor --qmp /tmp/qmp.sock -e kernel.elf
    """
    from guestprof.ops import doctor as operation

    wanted = operation.DoctorOptions(target=target, files=files)
    if operation.doctor(wanted, terminal.tell, _print_finding).has_failed:
        raise click.exceptions.Exit(1)


def _print_finding(finding: "Finding") -> None:
    verdict = terminal.styled(f"{finding.verdict:<4}", _STYLES[finding.verdict], 1)
    terminal.result(f"{verdict}  {printable(finding.text)}\n")
