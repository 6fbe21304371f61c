"""The one way to launch a guest: its command and its console, started and ended together."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from guestprof.errors import GuestprofError
from guestprof.guest.target import Target
from guestprof.notices import Notify, ignore
from guestprof.vmm.additions import NO_ADDITIONS, Additions
from guestprof.vmm.command_end import CommandEnd
from guestprof.vmm.console import Console
from guestprof.vmm.markers import Markers
from guestprof.vmm.opening import CONSOLE_ADVICE, VMM_NAME, lacks_console, start_vmm
from guestprof.vmm.start_wait import StartWait

_LOOK_EVERY_S = 0.05


class LaunchedGuest:
    """A command that we ran, with the console of its guest. The guest waits until it is started.

    `watch` is given the console's output as it comes, on another thread. `will_type` says that we
    will type into the console, and `is_quiet` keeps it off our own input and output.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        watch: Callable[[bytes], None] | None = None,
        will_type: bool = False,
        is_quiet: bool = True,
        keep_running: bool = False,
        additions: Additions = NO_ADDITIONS,
    ) -> None:
        if watch and lacks_console(command):
            raise GuestprofError(
                f"This {VMM_NAME} command has no console to watch.", CONSOLE_ADVICE
            )
        console = self.console = Console(watch, will_type=will_type, is_quiet=is_quiet)
        try:
            self.vmm = start_vmm(
                command,
                keep_running=keep_running,
                stdin=console.stdin,
                stdout=console.stdout,
                additions=additions,
            )
        except BaseException:
            console.close(vmm_lives_on=False)
            raise
        self._is_parted = False

    def leave_running(self) -> None:
        """Part with the guest and let it run on. `close` then gives back only the terminal."""
        self._is_parted = True
        self.vmm.leave_running()

    def end(
        self, is_cancelled: Callable[[], bool] = lambda: False, notify: Notify = ignore
    ) -> CommandEnd:
        """End the guest, and let a command that goes on after it finish."""
        self._is_parted = True
        self.console.end_input()
        ending = self.vmm.end(is_cancelled, notify)
        if notice := ending.cut_short_notice():
            notify(notice)
        return ending

    def close(self) -> None:
        """End the guest, unless it has been parted with, and put the terminal back as it was."""
        try:
            if not self._is_parted:
                self.end()
        finally:
            self.console.close(vmm_lives_on=self.vmm.is_running())


def marker_wait(markers: Markers, text: str, timeout: float | None, notify: Notify) -> StartWait:
    """Return the wait for `text` on the console of a guest that is about to start."""
    markers.forget_output()
    return StartWait("The console", f"shown {text!r}", markers.describe_output, timeout, notify)


@contextmanager
def running_guest(
    command: Sequence[str],
    start_on: str | None = None,
    start_timeout: float | None = None,
    notify: Notify = ignore,
    *,
    additions: Additions = NO_ADDITIONS,
) -> Iterator[Target]:
    """Run a guest, with its console hidden, for the length of the block.

    With `start_on`, the block begins once the console has shown that text.
    """
    shown = threading.Event()
    markers = Markers(start_on, None, None, shown.set, lambda: None)
    watch = markers.feed if start_on else None
    with closing(LaunchedGuest(command, watch=watch, additions=additions)) as launched:
        target = launched.vmm.wait_for_target(lambda: False)
        assert target
        wait = marker_wait(markers, start_on, start_timeout, notify) if start_on else None
        launched.vmm.start_guest(lambda: False)
        while wait and not shown.wait(_LOOK_EVERY_S):
            if not launched.vmm.is_running():
                raise GuestprofError(
                    f"{VMM_NAME} ended before its console showed {start_on!r}.",
                    markers.describe_output(),
                )
            wait.check()
        yield target
        if failure := launched.end(notify=notify).failure_notice():
            notify(failure)
