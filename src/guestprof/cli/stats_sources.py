"""Opening what the flags of a `stats` verb name, a QEMU that it has to start included."""

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from guestprof.cli import terminal
from guestprof.counters.opening import Sources
from guestprof.counters.spec import Spec
from guestprof.ops.counter_sources import SourceOptions
from guestprof.ops.shells import guest_shell
from guestprof.ops.targets import reached

if TYPE_CHECKING:
    pass


@contextmanager
def open_sources(
    given: SourceOptions,
    specs: Sequence[Spec],
    start_on: str | None = None,
    after: float = 0,
) -> Iterator[Sources]:
    """`command` starts QEMU. Its console is to show `start_on`, and then `after` seconds pass."""
    _check_flags(given, specs)
    with ExitStack() as resources:
        target = resources.enter_context(reached(given.target, start_on))
        time.sleep(after)
        shell = resources.enter_context(guest_shell(given.shell))
        yield resources.enter_context(Sources(target, given.elves, shell))


def _check_flags(given: SourceOptions, specs: Sequence[Spec]) -> None:
    providers = {spec.provider for spec in specs}
    if "guest" in providers and not given.shell.where:
        raise click.UsageError("The provider guest needs --guest ssh://HOST or serial:SOCKET.")
    if providers & {"vm", "symbol"} and not given.target:
        from guestprof.ops.targets import list_running_guests

        context = click.get_current_context()
        texts = (*context.params.get("texts", ()), *context.params.get("counters", ()))
        list_running_guests(shlex.join(["stats", str(context.info_name), *texts]), terminal.tell)
        raise click.UsageError("For vm and symbol, say which guest: --qmp, --gdb or --pid.")


def usual_specs(sources: Sources) -> list[Spec]:
    """For a verb that was given none."""
    providers = ["guest"] * bool(sources.shell) + ["vm"] * sources.has_target
    return [Spec(provider, is_brief=True) for provider in providers or ["host"]]
