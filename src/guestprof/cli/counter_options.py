"""The flags of every verb that reads counters."""

from typing import TYPE_CHECKING

import click

from guestprof.cli import options
from guestprof.cli.options import Decorator, bundle
from guestprof.cli.shell_options import guest_options

if TYPE_CHECKING:
    from guestprof.ops.common import GivenPath
    from guestprof.ops.counter_sources import SourceOptions
    from guestprof.ops.shells import ShellOptions
    from guestprof.ops.targets import TargetOptions


def counter_option(purpose: str) -> Decorator:
    """Declare --counter. The verb gets its texts as `counters`."""
    return click.option(
        "--counter",
        "counters",
        multiple=True,
        metavar="SPEC",
        help=f"{purpose} SPEC is PROVIDER[:METRIC[:SCOPE]]; may be repeated.",
    )


def _given_paths(elves: tuple[str, ...]) -> "tuple[GivenPath, ...]":
    return tuple(map(options.split_bias, elves))


def _source_options(
    target: "TargetOptions", elves: "tuple[GivenPath, ...]", shell: "ShellOptions"
) -> "SourceOptions":
    from guestprof.ops.counter_sources import SourceOptions

    return SourceOptions(target=target, elves=elves, shell=shell)


# The verb gets `target: TargetOptions`, which takes in the verb's `command` if it has one.
counter_target_options = options.target_flags(
    qmp_help="For vm and symbol: QEMU's QMP socket, as PATH or HOST:PORT.",
    gdb_help="Or QEMU's gdb stub.",
    pid_help="For vm and symbol: a running QEMU, whose command line names its sockets.",
)

# The verb gets `elves: tuple[GivenPath, ...]`.
counter_elf_option = bundle(
    "elves",
    _given_paths,
    options.elf_flag(
        "For symbol: the guest's ELF file; may be repeated. [default: QEMU's -kernel]"
    ),
)

# The verb gets `sources: SourceOptions`, in place of the two above and `shell`.
source_options = bundle(
    "sources", _source_options, counter_target_options, counter_elf_option, guest_options
)

scope_option = click.option("--scope", metavar="SCOPE", help="The scope of every SPEC.")


class SplitAtDashes(click.Command):
    """A verb with arguments of its own before `--`. It gets the words after that as `command`."""

    parameter = "command"
    # Whether guestprof.toml's `command` may stand in for the words.
    launches_guest = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params[self.parameter] = tuple(args[cut + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


class SplitAtWorkload(SplitAtDashes):
    """The same for a verb whose command does not start QEMU. It gets the words as `workload`."""

    parameter = "workload"
    launches_guest = False
