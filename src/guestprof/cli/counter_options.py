"""The flags of every verb that reads counters."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from guestprof.cli import options
from guestprof.cli.options import Verb
from guestprof.counters.spec import Spec, parse_spec

if TYPE_CHECKING:
    from guestprof.counters.opening import Sources
    from guestprof.guest.target import Target
    from guestprof.shell.shell import Shell

_KEY = "guestprof.counters"


def counter_option(purpose: str) -> Callable[[Verb], Verb]:
    """The verb gets `counters`, texts for `specs_of`."""
    return click.option(
        "--counter",
        "counters",
        multiple=True,
        metavar="SPEC",
        help=f"{purpose} SPEC is PROVIDER[:METRIC[:SCOPE]]; may be repeated.",
    )


def specs_of(texts: Sequence[str], scope: str | None = None) -> list[Spec]:
    return [parse_spec(text, scope) for text in texts]


def _keep(context: click.Context, parameter: click.Parameter, value: Any) -> None:
    context.meta.setdefault(_KEY, {})[parameter.name] = value


def _kept(name: str) -> Any:
    return click.get_current_context().meta.get(_KEY, {}).get(name)


def source_options(verb: Verb) -> Verb:
    """--qmp, --gdb, --pid and --elf. They are not passed to the verb: it calls `given_sources`."""
    kept: dict[str, Any] = {"expose_value": False, "callback": _keep}
    for decorate in (
        click.option(
            "-e",
            "--elf",
            multiple=True,
            metavar="FILE[@BIAS]",
            help="For symbol: the guest's ELF file; may be repeated. [default: QEMU's -kernel]",
            **kept,
        ),
        click.option(
            "--pid",
            type=click.IntRange(1, 2**31 - 1),
            metavar="PID",
            help="For vm and symbol: a running QEMU, whose command line names its sockets.",
            **kept,
        ),
        click.option("--gdb", metavar="ADDR", help="Or QEMU's gdb stub.", **kept),
        click.option(
            "--qmp",
            metavar="ADDR",
            help="For vm and symbol: QEMU's QMP socket, as PATH or HOST:PORT.",
            **kept,
        ),
    ):
        verb = decorate(verb)
    return verb


def given_target(command: tuple[str, ...] = ()) -> "Target | None":
    """`command` is one that would start QEMU, which those flags rule out."""
    flags = _kept("qmp"), _kept("gdb"), _kept("pid")
    return options.target_of(*flags, command) if any(flags) else None


def given_elves() -> tuple[str, ...]:
    return _kept("elf") or ()


def given_sources(shell: "Shell | None", target: "Target | None" = None) -> "Sources":
    """Use it in a `with` block. `shell` is the guest's, for the provider of that name."""
    from guestprof.counters.opening import Sources

    return Sources(target or given_target(), list(map(options.split_bias, given_elves())), shell)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
scope_option = click.option("--scope", metavar="SCOPE", help="The scope of every SPEC.")


class SplitAtDashes(click.Command):
    """Words before `--` are the verb's own arguments. It gets those after it as `command`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["command"] = tuple(args[cut + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]
