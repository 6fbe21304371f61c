"""Opening what the flags of a `stats` verb name, a QEMU that it has to start included."""

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from guestprof.cli import counter_options, shell_options
from guestprof.counters.opening import Sources
from guestprof.counters.spec import Spec

if TYPE_CHECKING:
    pass


@contextmanager
def open_sources(
    specs: Sequence[Spec],
    command: tuple[str, ...] = (),
    start_on: str | None = None,
    after: float = 0,
) -> Iterator[Sources]:
    """`command` starts QEMU. Its console is to show `start_on`, and then `after` seconds pass."""
    target = counter_options.given_target(command)
    _check_flags(specs, bool(target or command))
    with ExitStack() as resources:
        if command:
            from guestprof.vmm.launching import running_guest

            target = resources.enter_context(running_guest(command, start_on))
        time.sleep(after)
        shell = (
            resources.enter_context(shell_options.open_guest())
            if shell_options.given_guest()
            else None
        )
        yield resources.enter_context(counter_options.given_sources(shell, target))


def _check_flags(specs: Sequence[Spec], has_qemu: bool) -> None:
    providers = {spec.provider for spec in specs}
    if "guest" in providers and not shell_options.given_guest():
        raise click.UsageError("The provider guest needs --guest ssh://HOST or serial:SOCKET.")
    if providers & {"vm", "symbol"} and not has_qemu:
        from guestprof.cli.recording import list_qemus

        context = click.get_current_context()
        texts = (*context.params.get("texts", ()), *context.params.get("counters", ()))
        list_qemus(shlex.join(["stats", str(context.info_name), *texts]))
        raise click.UsageError("For vm and symbol, say which guest: --qmp, --gdb or --pid.")


def usual_specs(sources: Sources) -> list[Spec]:
    """For a verb that was given none."""
    providers = ["guest"] * bool(sources.shell) + ["vm"] * sources.has_qemu
    return [Spec(provider, is_brief=True) for provider in providers or ["host"]]
