"""The options that say which guest a verb is for, which every verb that takes one shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from guestprof.errors import GuestprofError, UsageError
from guestprof.guest.address import parse_address
from guestprof.guest.target import Target
from guestprof.notices import Notify, ignore, info
from guestprof.vmm.additions import NO_ADDITIONS, Additions


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """A running guest's sockets or process, or else a command that starts one.

    It is false if it names no guest. Making one raises UsageError if it names a guest in both
    ways, or if an address is malformed.
    """

    qmp: str | None = None
    gdb: str | None = None
    pid: int | None = None
    command: tuple[str, ...] = ()
    # For a dump alone: a file from QEMU's `dump-guest-memory`.
    core: Path | None = None

    def __post_init__(self) -> None:
        if self.command and (self.qmp or self.gdb or self.pid):
            raise UsageError("Give either a command that starts QEMU, or --qmp, --gdb or --pid.")
        if self.core and (self.command or self.qmp or self.gdb or self.pid):
            raise UsageError("Give either --core or a running guest.")
        self.running()

    def __bool__(self) -> bool:
        return bool(self.command or self.qmp or self.gdb or self.pid or self.core)

    def running(self) -> Target:
        """Return how to reach the running guest. The target is empty if there is a command."""
        try:
            qmp, gdb = (parse_address(text) if text else None for text in (self.qmp, self.gdb))
        except GuestprofError as error:
            raise UsageError(error.cause, error.remedy) from error
        return Target(qmp, gdb, self.pid, core=self.core)


@contextmanager
def reached(
    options: TargetOptions,
    start_on: str | None = None,
    start_timeout: float | None = None,
    notify: Notify = ignore,
    *,
    additions: Additions = NO_ADDITIONS,
) -> Iterator[Target]:
    """Give the target for `open_guest`. A command's guest runs for the length of the block.

    With `start_on`, the block begins once that guest's console has shown the text.
    """
    if not options.command:
        yield options.running()
        return
    from guestprof.vmm.launching import running_guest

    with running_guest(
        options.command, start_on, start_timeout, notify, additions=additions
    ) as target:
        yield target


def require_target(options: TargetOptions, verb: str, notify: Notify) -> None:
    """Raise UsageError if no guest is named, after listing those that `verb` could take."""
    if not options:
        list_running_guests(verb, notify)
        raise UsageError("Say which guest: --qmp, --gdb, --pid, or a command after `--`.")


def list_running_guests(verb: str, notify: Notify) -> None:
    """Give a notice for each of this user's running guests, with the command for `verb` on it."""
    from guestprof.vmm.opening import running_vmms

    vmms = running_vmms()
    notify(info("running-guests", "Running QEMUs:" if vmms else "No QEMU is running."))
    for pid, kernel, missing_flags in vmms:
        comment = f"  # {kernel.name}" if kernel else ""
        if missing_flags:
            text = f"  Process {pid} has no socket; start it with `{missing_flags}`{comment}"
            notify(info("guest-unreachable", text))
        else:
            notify(info("guest-reachable", f"  guestprof {verb} --pid {pid}{comment}"))
