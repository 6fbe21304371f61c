"""The options that say how to reach a shell in a guest, which every verb with --guest shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from guestprof.shell.opening import open_shell
from guestprof.shell.shell import Shell
from guestprof.shell.ssh import SshSettings
from guestprof.shell.where import Where, parse_where

__all__ = ["ShellOptions", "SshSettings", "guest_shell", "parse_where"]


@dataclass(frozen=True, kw_only=True)
class ShellOptions:
    """Where a guest's shell is, and the user's settings for ssh. `where` is None if not given."""

    where: Where | None = None
    ssh: SshSettings = field(default_factory=SshSettings)


@contextmanager
def guest_shell(options: ShellOptions) -> Iterator[Shell | None]:
    """Give the guest's shell for the length of the block, or None if the options name none."""
    if options.where is None:
        yield None
        return
    with open_shell(options.where, options.ssh) as shell:
        yield shell
