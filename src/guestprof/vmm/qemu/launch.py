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
from guestprof.notices import Notify, ignore, info
from guestprof.vmm.additions import NO_ADDITIONS, Additions
from guestprof.vmm.command_end import CommandEnd
from guestprof.vmm.kvm.discovery import runs_kvm_guest
from guestprof.vmm.qemu.arguments import is_qemu
from guestprof.vmm.qemu.discovery import describe_process, is_qemu_process, owner_of
from guestprof.vmm.qemu.launch_folder import LaunchFolder
from guestprof.vmm.qemu.loader_hook import OPT_OUT
from guestprof.vmm.qemu.qmp import execute_once
from guestprof.vmm.qemu.shim import is_only_asking

_log = logging.getLogger(__name__)

# How long a wrapper gets to show a QEMU that it started in the background, or to clean up.
_GRACE_S = 2.0
# How often a wrapper's descendants are searched for a QEMU that went round our shim.
_SEARCH_EVERY_S = 0.5
# How long a wrapper may go on once we have ended its QEMU. It may be one that never ends.
_AFTER_QUIT_S = 60.0
# A QEMU that has no vCPU yet has only its main thread and one for RCU.
# Source (7.2, 10.0, 11.1): rcu_init_complete in util/rcu.c.
_THREADS_WITHOUT_VCPU = 2


class Launch:
    """A command that is QEMU or starts it. This is QEMU's `vmm.opening.StartedVmm`.

    The guest waits at reset until `start_guest`. If we die, a watchdog ends the command and QEMU,
    or with `keep_running` sees that the guest runs. Another VMM that runs a KVM guest is followed
    as a QEMU that went round our shim is, so its guest does not wait.
    """

    def __init__(
        self,
        command: Sequence[str],
        keep_running: bool,
        stdin: int | None,
        stdout: int | None,
        *,
        additions: Additions = NO_ADDITIONS,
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
        # The last process that was given our flags, and whether any has answered as a VM.
        self._claimant: int | None = None
        self._was_reached = False
        self._watchdog = Watchdog()
        self._update_plan([])
        try:
            self._folder.add(additions)
            self._process = self._folder.start(
                program, command, keep_running=keep_running, stdin=stdin, stdout=stdout
            )
        except OSError as error:
            self._folder.refuse_claims()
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

        A build may come first, so this waits for as long as the command runs. A call of QEMU that
        ends before it answers, such as a probe for a feature, is passed over.
        """
        try:
            target = self._wait_for_target(is_cancelled)
        finally:
            self._folder.refuse_claims()
        if target is None:
            # A QEMU that has started since the last look may be one to keep running.
            self._follow_claims()
        self._was_reached = target is not None
        return target

    def _wait_for_target(self, is_cancelled: Callable[[], bool]) -> Target | None:
        give_up, next_search = float("inf"), time.monotonic() + _SEARCH_EVERY_S
        stray: psutil.Process | None = None
        while not is_cancelled():
            now = time.monotonic()
            self._follow_claims()
            if self.socket.exists() and (target := self._try_our_socket(is_cancelled)):
                return target
            if self._process.poll() is not None:
                has_failed = self._process.returncode or self._process.pid == self._claimant
                give_up = min(give_up, now + (0 if has_failed else _GRACE_S))
                if now >= give_up and not (self.is_running() or is_cancelled()):
                    raise self.early_exit()
            elif self.qemu is None and (other := self._find_other_vmm(now > next_search)):
                return self._stray_target(other)
            elif self.qemu is None and now > next_search:
                # It must be seen twice, since it may be on its way to the shim.
                seen = self._find_vm()
                if seen and seen == stray:
                    return self._stray_target(seen)
                stray, next_search = seen, now + _SEARCH_EVERY_S
            time.sleep(0.002)
        return None

    def _follow_claims(self) -> None:
        """Adopt the latest process that has been given our flags, and drop it if it has ended."""
        if (claimant := self._folder.claimant()) and claimant != self._claimant:
            self._claimant = claimant
            with suppress(psutil.Error):
                self._adopt(claimant, "it was started with our flags")
        if self.qemu and not self.is_running():
            _log.debug("Process %d has ended without answering as a VM.", self.qemu.pid)
            self.qemu = None
            self._update_plan([self._process.pid])

    def _find_vm(self) -> psutil.Process | None:
        """Return a QEMU among the command's descendants that has made a machine, if any has."""
        for process in filter(is_qemu_process, family_of(self._process)):
            with suppress(psutil.Error):
                has_vcpu = process.num_threads() > _THREADS_WITHOUT_VCPU
                if has_vcpu and not is_only_asking(process.cmdline()[1:]):
                    return process
        return None

    def _find_other_vmm(self, among_descendants: bool) -> psutil.Process | None:
        """Return the command, or a descendant of it, that runs a KVM guest and is not QEMU."""
        if among_descendants or runs_kvm_guest(self._process.pid):
            for process in family_of(self._process):
                if runs_kvm_guest(process.pid) and not is_qemu_process(process):
                    return process
        return None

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
        return None

    def _stray_target(self, qemu: psutil.Process) -> Target:
        """Return the target for a QEMU that went round our shim, if it has its own socket."""
        try:
            self._adopt(qemu.pid, "the wrapper started it, though not through our shim")
            arguments = describe_process(qemu).arguments
        except psutil.AccessDenied:
            raise GuestprofError(
                f"`{self._name}` starts QEMU as another user, so no socket could be added.",
                "Leave sudo out of that command, and run guestprof itself under sudo.",
            ) from None
        except psutil.Error:
            raise self.early_exit() from None
        has_socket = arguments.addresses("QMP socket") or arguments.addresses("gdb stub")
        if has_socket or runs_kvm_guest(qemu.pid):
            return Target(pid=qemu.pid)
        raise GuestprofError(
            f"`{self._name}` starts QEMU with a cleared environment, or in some other way that "
            "guestprof cannot follow, so no socket could be added.",
            "Have it pass `-qmp unix:PATH,server=on,wait=off`. If it calls QEMU by name, setting "
            f"{OPT_OUT}=1 will also do.",
        )

    def early_exit(self) -> GuestprofError:
        """Return the error for a command that ended before its guest could be reached."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_S)
        ended = CommandEnd(self._name, self._process.returncode).describe()
        if self._claimant or self._folder.claimant() or self._was_reached:
            return GuestprofError(
                f"{ended} before QEMU could be sampled.",
                "See its own message above, if it gave one.",
            )
        if self._process.returncode:
            remedy = "See its own message above, if it gave one."
        else:
            remedy = "It has to run qemu-system-* on this machine, and not in a container."
        return GuestprofError(f"{ended} without starting QEMU or a KVM guest.", remedy)

    def _adopt(self, pid: int, reason: str) -> None:
        """Take a process for our QEMU, to be ended or left running. Raises psutil's errors."""
        is_new = pid != self.pid
        self.qemu = psutil.Process(pid)
        self._update_plan([pid, self._process.pid])
        if is_new:
            _log.debug("Process %d is taken for the launched QEMU, since %s.", pid, reason)

    @property
    def holds_guest(self) -> bool:
        """Whether the guest waits for `start_guest`."""
        return self._may_be_waiting and self._folder.gate.exists()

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

    def end(
        self, is_cancelled: Callable[[], bool] = lambda: False, notify: Notify = ignore
    ) -> CommandEnd:
        """End QEMU, and let a wrapper finish unless `is_cancelled` becomes true."""
        self._folder.refuse_claims()
        has_quit = was_killed = False
        cut_short_because = ""
        try:
            if self.qemu and self.is_running():
                has_quit = self._quit(self.qemu)
                was_killed = self.is_running()
                end_processes([self.qemu])
            if self._was_reached:
                cut_short_because = self._await_command(
                    has_quit or was_killed, is_cancelled, notify
                )
            elif self.qemu:
                wait_for_exit(family_of(self._process)[:1], _GRACE_S)
        finally:
            returncode = (
                None if was_killed and self.pid == self._process.pid else self._process.poll()
            )
            end_processes(family_of(self._process))
            self._process.poll()
            shutil.rmtree(self._folder.path, ignore_errors=True)
            self._watchdog.disarm()
            self._watchdog.close()
        is_wrapper = self.pid != self._process.pid
        vmm_was_ended = is_wrapper and (has_quit or was_killed)
        return CommandEnd(self._name, returncode, vmm_was_ended, cut_short_because)

    def _quit(self, qemu: psutil.Process) -> bool:
        """Ask QEMU to exit and wait for that. Return whether it was still there to be asked.

        Unlike a signal, `quit` makes QEMU print nothing.
        Source (7.2, 10.0, 11.1): qemu_kill_report in system/runstate.c.
        """
        deadline = time.monotonic() + _GRACE_S
        has_answered = execute_once(self.socket, ["quit"], lambda: time.monotonic() > deadline)
        # One that had our socket and does not answer is probably exiting by itself.
        if has_answered or (self._was_reached and self._claimant):
            wait_for_exit([qemu], _GRACE_S)
        return has_answered

    def _await_command(
        self, qemu_was_ended: bool, is_cancelled: Callable[[], bool], notify: Notify
    ) -> str:
        """Wait for the command to finish. If it is not to be waited for longer, return why.

        After a QEMU that exited by itself, the command may do whatever it would without us. After
        one that we ended, it may clean up but not run another guest, or `-d` would end nothing.
        """
        began, has_told = time.monotonic(), False
        while True:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.1)
                return ""
            waited = time.monotonic() - began
            if is_cancelled():
                return "guestprof was interrupted"
            if qemu_was_ended and (self._find_vm() or self._find_other_vmm(True)):
                return "it started another"
            if qemu_was_ended and waited > _AFTER_QUIT_S:
                return f"it had not finished {_AFTER_QUIT_S:g} s later"
            if waited > _GRACE_S and not has_told:
                has_told = True
                text = f"QEMU has ended. Waiting for `{self._name}` to finish; Ctrl-C ends it."
                notify(info("command-goes-on", text))
