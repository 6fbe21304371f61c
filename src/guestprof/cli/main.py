"""The `guestprof` command. A verb imports what it needs when it runs, to keep start-up short."""

import atexit
import functools
import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from guestprof.cli import terminal
from guestprof.cli.completion import offer_files
from guestprof.cli.config import CONFIG_OPTIONS, apply_config
from guestprof.cli.debug import DEBUG_OPTION
from guestprof.errors import CommandFailedError, GuestprofError, UsageError

_INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 50_000

# Each is defined by the module of its name.
_VERBS = (
    *("ab", "annotate", "bench", "completion", "demo", "diff", "doctor", "dump", "export"),
    *("flame", "init", "qprofiler", "record", "report", "stats", "symbolize", "top", "trace"),
)
# These have nothing to do with the project that they are run in, or make its file.
_VERBS_WITHOUT_CONFIG = ("completion", "demo", "init")


def _add_common_behaviour(command: click.Command) -> None:
    """Give a verb, or each verb of a group, `--debug`, its defaults and the usual errors."""
    if isinstance(command, click.Group):
        for verb in command.commands.values():
            _add_common_behaviour(verb)
        return
    if DEBUG_OPTION in command.params or not (callback := command.callback):
        return

    takes_config = command.name not in _VERBS_WITHOUT_CONFIG

    @functools.wraps(callback)
    def run(**flags: Any) -> Any:
        try:
            if takes_config:
                apply_config(click.get_current_context(), flags)
            return callback(**flags)
        except UsageError as error:
            raise click.UsageError(str(error)) from error

    if takes_config:
        command.params += CONFIG_OPTIONS
    command.params.append(DEBUG_OPTION)
    command.callback = run


class _Verbs(click.Group):
    """The verbs, each of which is imported only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # A mistyped verb needs them all, for click to suggest one.
        for name in {cmd_name} & set(_VERBS) or _VERBS:
            verb = getattr(import_module(f"guestprof.cli.{name}"), name)
            offer_files(verb)
            _add_common_behaviour(verb)
            self.add_command(verb)
        return self.commands.get(cmd_name)


@click.group(
    cls=_Verbs,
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
    try:
        sys.exit(guestprof(prog_name="guestprof", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "guestprof"
        terminal.error(GuestprofError(error.format_message(), f"See `{command} --help`."))
        sys.exit(error.exit_code)
    except GuestprofError as error:
        terminal.error(error)
        sys.exit(error.status if isinstance(error, CommandFailedError) else 1)
    except click.Abort:
        os._exit(_INTERRUPTED)
