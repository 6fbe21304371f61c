"""The verb `doctor`."""

from typing import TYPE_CHECKING

import click

from guestprof.cli import options, terminal
from guestprof.output.text import printable

if TYPE_CHECKING:
    from guestprof.ops.doctor import Finding
    from guestprof.ops.targets import TargetOptions

_STYLES = {"ok": "32", "note": terminal.YELLOW, "fail": terminal.RED}


@click.command(context_settings=options.TAKES_COMMAND)
@options.target_options
@options.elf_option
def doctor(target: "TargetOptions", elves: tuple[str, ...]) -> None:
    """Say what works here, which engine would be chosen, and what to change.

    \b
    guestprof doctor
    guestprof doctor --qmp /tmp/qmp.sock -e kernel.elf
    """
    from guestprof.ops import doctor as operation

    wanted = operation.DoctorOptions(target=target, elves=tuple(map(options.split_bias, elves)))
    if operation.doctor(wanted, terminal.tell, _print_finding).has_failed:
        raise click.exceptions.Exit(1)


def _print_finding(finding: "Finding") -> None:
    verdict = terminal.styled(f"{finding.verdict:<4}", _STYLES[finding.verdict], 1)
    terminal.result(f"{verdict}  {printable(finding.text)}\n")
