"""The life of a QEMU that we start, by itself or through a wrapper: finding it, and ending it."""

import logging
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from guestprof.errors import GuestprofError
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.host.children import end_processes, family_of, is_alive, wait_for_exit
from guestprof.host.watchdog import Watchdog, cleanup_plan
from guestprof.vmm.qemu.arguments import is_qemu
from guestprof.vmm.qemu.discovery import describe_process, is_qemu_process, owner_of
from guestprof.vmm.qemu.launch_folder import LaunchFolder
from guestprof.vmm.qemu.qmp import execute_once

_log = logging.getLogger(__name__)

# How long a wrapper gets to show a QEMU that it started in the background, or to clean up.
_GRACE_S = 2.0
# How often a wrapper's descendants are searched for a QEMU that went round our stand-in.
_SEARCH_EVERY_S = 0.5


class Launch:
    """A command that is QEMU or starts it. This is QEMU's `vmm.opening.StartedVmm`.

    The guest waits at reset until `start_guest`. If we die, a watchdog ends the command and QEMU,
    or with `keep_running` sees that the guest runs.
    """

    def __init__(
        self, command: Sequence[str], keep_running: bool, stdin: int | None, stdout: int | None
    ) -> None:
        self._name = shlex.join(command[:1] if is_qemu(command[0]) else command)
        program = shutil.which(command[0])
        if program is None:
            raise GuestprofError(
                f"There is no program {command[0]} that can be run.",
                "Check its name, that it is installed, and that it is executable.",
            )
        self._keep_running = keep_running
        # QEMU's process, once that is known. `_process` is the command's, and may be the same.
        self.qemu: psutil.Process | None = None
        self._folder = LaunchFolder()
        self.socket = self._folder.socket
        self._may_be_waiting = True
        self._watchdog = Watchdog()
        self._update_plan([])
        try:
            self._process = self._folder.start(
                program, command, keep_running=keep_running, stdin=stdin, stdout=stdout
            )
        except OSError as error:
            self._watchdog.arm(cleanup_plan(remove=self._folder.path))
            self._watchdog.close()
            raise GuestprofError(
                f"Cannot run {command[0]}: {error.strerror}.", "A script needs a #! line."
            ) from error
        self._update_plan([self._process.pid])

    def _update_plan(self, pids: list[int]) -> None:
        """Tell the watchdog which processes there are. The first is QEMU, if that is known."""
        if self._keep_running:
            plan = cleanup_plan(
                deliver=self._folder.late_start() if self._may_be_waiting else None,
                outlive=pids[0] if pids else None,
                remove=self._folder.path,
            )
        else:
            plan = cleanup_plan(terminate=pids, remove=self._folder.path)
        self._watchdog.arm(plan)

    def wait_for_target(self, is_cancelled: Callable[[], bool]) -> Target | None:
        """Return how to reach the guest once QEMU answers, or None if the wait was cancelled.

        A build may come first, so this waits for as long as the command runs.
        """
        give_up, next_search = float("inf"), time.monotonic() + _SEARCH_EVERY_S
        stray: psutil.Process | None = None
        while not is_cancelled():
            now = time.monotonic()
            self._adopt_claimant()
            if self.socket.exists() and (target := self._try_our_socket(is_cancelled)):
                return target
            if self._process.poll() is not None:
                give_up = min(give_up, now + (0 if self._process.returncode else _GRACE_S))
                if now >= give_up:
                    raise self.early_exit()
            elif self.qemu is None and now > next_search:
                # It must be seen twice, since a wrapper may first ask QEMU for its version.
                seen = next(filter(is_qemu_process, family_of(self._process)), None)
                if seen and seen == stray:
                    return self._stray_target(seen)
                stray, next_search = seen, now + _SEARCH_EVERY_S
            time.sleep(0.002)
        # A QEMU that has started since the last look may be one to keep running.
        self._adopt_claimant()
        return None

    def _adopt_claimant(self) -> None:
        if self.qemu is None and (claimant := self._folder.claimant()):
            with suppress(psutil.Error):
                self._adopt(claimant, "it is the first that was started with our flags")

    def _try_our_socket(self, is_cancelled: Callable[[], bool]) -> Target | None:
        """Return the target if QEMU answers on the socket that we added."""
        address = Address(str(self.socket))
        # With -daemonize, QEMU has forked since the shim, and another process has the socket.
        if owner := owner_of(address):
            with suppress(psutil.Error):
                self._adopt(owner.pid, "it listens on our QMP socket")
        # With a socket of its own that has `wait=on`, QEMU is deaf until a client comes there.
        # Source (7.2, 10.0, 11.1): qmp_chardev_open_socket_server in chardev/char-socket.c.
        if execute_once(self.socket, [], is_cancelled):
            return Target(qmp=address)
        if self.qemu and not self.is_running() and not is_cancelled():
            raise self.early_exit()
        return None

    def _stray_target(self, qemu: psutil.Process) -> Target:
        """Return the target for a QEMU that went round our stand-in, if it has its own socket."""
        try:
            self._adopt(qemu.pid, "the wrapper started it, though not through our stand-in")
            arguments = describe_process(qemu).arguments
        except psutil.AccessDenied:
            raise GuestprofError(
                f"`{self._name}` starts QEMU as another user, so no socket could be added.",
                "Leave sudo out of that command, and run guestprof itself under sudo.",
            ) from None
        except psutil.Error:
            raise self.early_exit() from None
        if arguments.addresses("QMP socket") or arguments.addresses("gdb stub"):
            return Target(pid=qemu.pid)
        raise GuestprofError(
            f"`{self._name}` starts QEMU by its path, so no socket could be added.",
            "Have it call QEMU by name, or have it pass `-qmp unix:PATH,server=on,wait=off`.",
        )

    def early_exit(self) -> GuestprofError:
        """Return the error for a command that ended before its guest could be reached."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_S)
        ended = f"`{self._name}` ended"
        if self._process.returncode is not None:
            ended += f" with status {self._process.returncode}"
        if self._folder.claimant():
            return GuestprofError(
                f"{ended} before QEMU could be sampled.",
                "See its own message above, if it gave one.",
            )
        return GuestprofError(
            f"{ended} without starting QEMU.", "It has to call qemu-system-* by name, through PATH."
        )

    def _adopt(self, pid: int, reason: str) -> None:
        """Take a process for our QEMU, to be ended or left running. Raises psutil's errors."""
        is_new = pid != self.pid
        self.qemu = psutil.Process(pid)
        self._update_plan([pid, self._process.pid])
        if is_new:
            _log.debug("Process %d is taken for the launched QEMU, since %s.", pid, reason)

    def start_guest(self, is_cancelled: Callable[[], bool]) -> None:
        """Let the guest run. One that the user's own flags have paused is left alone."""
        gate = self._folder.gate
        if not self._may_be_waiting:
            return
        if not gate.exists() or execute_once(gate, ["cont"], is_cancelled):
            self._may_be_waiting = False
            self._update_plan([each.pid for each in (self.qemu, self._process) if each])

    @property
    def pid(self) -> int | None:
        """QEMU's process id, once that is known."""
        return self.qemu.pid if self.qemu else None

    def is_running(self) -> bool:
        """Return whether QEMU's process is alive."""
        return self.qemu is not None and is_alive(self.qemu)

    def wait(self, is_cancelled: Callable[[], bool]) -> None:
        """Start the guest if it still waits, and then wait until the user ends QEMU."""
        self.start_guest(is_cancelled)
        while self.is_running() and not is_cancelled():
            time.sleep(0.05)

    def leave_running(self) -> None:
        """Part with QEMU. Its socket stays for the next recording, until QEMU ends."""
        self._watchdog.close()

    def end(self) -> bool:
        """End QEMU and the command. Return whether a wrapper had more to do, and was cut short."""
        if self.qemu and self.is_running():
            # Unlike a signal, `quit` makes QEMU print nothing.
            # Source (7.2, 10.0, 11.1): qemu_kill_report in system/runstate.c.
            deadline = time.monotonic() + _GRACE_S
            if execute_once(self.socket, ["quit"], lambda: time.monotonic() > deadline):
                wait_for_exit([self.qemu], _GRACE_S)
            end_processes([self.qemu])
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_S if self.qemu else 0)
        family = family_of(self._process)
        end_processes(family)
        self._process.poll()
        shutil.rmtree(self._folder.path, ignore_errors=True)
        self._watchdog.disarm()
        self._watchdog.close()
        return bool(family and self.qemu)
