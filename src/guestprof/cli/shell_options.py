"""The flags that reach a shell in a guest.

They are not passed to the verb. It calls `open_guest`, `given_guest` or `ssh_settings`.
"""

from typing import TYPE_CHECKING, Any

import click

from guestprof.cli.options import Verb
from guestprof.errors import GuestprofError

if TYPE_CHECKING:
    from guestprof.shell.shell import Shell
    from guestprof.shell.ssh import SshSettings
    from guestprof.shell.where import Where

_KEY = "guestprof.guest"


class WhereType(click.ParamType[Any]):
    name = "where"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from guestprof.shell.where import parse_where

        try:
            return parse_where(value) if isinstance(value, str) else value
        except GuestprofError as error:
            self.fail(str(error), param, ctx)


def _keep(context: click.Context, parameter: click.Parameter, value: Any) -> None:
    if value:
        context.meta.setdefault(_KEY, {})[parameter.name] = value


def _kept() -> dict[str, Any]:
    context = click.get_current_context(silent=True)
    return dict(context.meta.get(_KEY, {})) if context else {}


def ssh_options(verb: Verb) -> Verb:
    file = click.Path(exists=True, dir_okay=False)
    for flag, name, kind, metavar, purpose in (
        ("--ssh-config", "config", file, "FILE", "ssh's -F: a file of settings."),
        ("--ssh-option", "options", None, "KEY=VALUE", "ssh's -o; may be repeated."),
        ("--ssh-identity", "identities", file, "FILE", "ssh's -i: a private key."),
    ):
        verb = click.option(
            flag,
            f"ssh_{name}",
            type=kind,
            multiple=name != "config",
            metavar=metavar,
            help=purpose,
            expose_value=False,
            callback=_keep,
        )(verb)
    return verb


def guest_options(verb: Verb) -> Verb:
    """--guest, and the flags for ssh."""
    return click.option(
        "--guest",
        type=WhereType(),
        metavar="WHERE",
        help="A shell in the guest: ssh://[USER@]HOST[:PORT] or serial:SOCKET.",
        expose_value=False,
        callback=_keep,
    )(ssh_options(verb))


def ssh_settings() -> "SshSettings":
    from guestprof.shell.ssh import SshSettings

    kept = _kept()
    return SshSettings(
        kept.get("ssh_identities", ()), kept.get("ssh_options", ()), kept.get("ssh_config")
    )


def given_guest() -> "Where | None":
    return _kept().get("guest")


def open_guest() -> "Shell":
    """The shell that --guest names, or without it this machine's. Use it in a `with` block."""
    from guestprof.shell.opening import open_shell

    return open_shell(given_guest(), ssh_settings())
