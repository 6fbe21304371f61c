"""The flags that reach a shell in a guest: --guest, and those for ssh."""

from typing import TYPE_CHECKING, Any

import click

from guestprof.cli.options import bundle
from guestprof.errors import GuestprofError

if TYPE_CHECKING:
    from guestprof.ops.shells import ShellOptions, SshSettings

_EXISTING_FILE = click.Path(exists=True, dir_okay=False)


class _WhereType(click.ParamType[Any]):
    """The value of --guest, parsed at once so that a mistake is reported with the flag's name."""

    name = "where"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from guestprof.ops.shells import parse_where

        try:
            return parse_where(value) if isinstance(value, str) else value
        except GuestprofError as error:
            self.fail(str(error), param, ctx)


def _ssh_settings(
    ssh_identities: tuple[str, ...], ssh_options: tuple[str, ...], ssh_config: str | None
) -> "SshSettings":
    from guestprof.ops.shells import SshSettings

    return SshSettings(identities=ssh_identities, options=ssh_options, config=ssh_config)


def _shell_options(guest: Any, ssh: "SshSettings") -> "ShellOptions":
    from guestprof.ops.shells import ShellOptions

    return ShellOptions(where=guest, ssh=ssh)


# The verb gets `ssh: SshSettings`.
ssh_options = bundle(
    "ssh",
    _ssh_settings,
    click.option(
        "--ssh-identity",
        "ssh_identities",
        type=_EXISTING_FILE,
        multiple=True,
        metavar="FILE",
        help="ssh's -i: a private key.",
    ),
    click.option(
        "--ssh-option",
        "ssh_options",
        multiple=True,
        metavar="KEY=VALUE",
        help="ssh's -o; may be repeated.",
    ),
    click.option(
        "--ssh-config", type=_EXISTING_FILE, metavar="FILE", help="ssh's -F: a file of settings."
    ),
)

# The verb gets `shell: ShellOptions`.
guest_options = bundle(
    "shell",
    _shell_options,
    click.option(
        "--guest",
        type=_WhereType(),
        metavar="WHERE",
        help="A shell in the guest: ssh://[USER@]HOST[:PORT] or serial:SOCKET.",
    ),
    ssh_options,
)
