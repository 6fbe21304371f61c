"""The operation of `dump --process`, which shows where a Linux process's threads wait."""

from dataclasses import dataclass, field

from guestprof.errors import GuestprofError
from guestprof.guest_os.detect import detect_system
from guestprof.guest_os.linux.processes import STATES_WITHOUT_STACK, ProcessDump, threads_of
from guestprof.guest_os.motor.programs import MotorOs
from guestprof.notices import Notice, Notify
from guestprof.ops.shells import ShellOptions
from guestprof.shell.opening import open_shell

_STACKS_HIDDEN = Notice(
    "kernel-stacks-hidden",
    "Linux shows kernel stacks only to root, and only if built with CONFIG_STACKTRACE.",
)


@dataclass(frozen=True, kw_only=True)
class DumpProcessOptions:
    """A process, and the shell of the system that it runs on."""

    pid: int
    shell: ShellOptions = field(default_factory=ShellOptions)


def dump_process(options: DumpProcessOptions, notify: Notify) -> ProcessDump:
    """Return each thread of a process, with its state, its system call and its kernel stack."""
    pid = options.pid
    with open_shell(options.shell.where, options.shell.ssh) as shell:
        system = detect_system(shell)
        if isinstance(system, MotorOs):
            raise GuestprofError(
                "--process reads Linux's /proc, and this guest is Motor OS.",
                f"Run `mdbg print-stacks {pid}` there, and give its text to `guestprof symbolize`.",
            )
        threads = threads_of(system, pid, with_stacks=True)
    is_hidden = any(not each.frames and each.state not in STATES_WITHOUT_STACK for each in threads)
    return ProcessDump(pid, threads, [_STACKS_HIDDEN] if is_hidden else [])
