"""The operations of `stats ps`, `pstat`, `free`, `uptime` and `ss`.

On Linux they read /proc. Motor OS has programs of these names, whose output is returned as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from guestprof.counters.linux import LinuxProvider, ProcessDetails
from guestprof.counters.opening import timed_reading
from guestprof.counters.spec import Spec
from guestprof.errors import GuestprofError
from guestprof.guest_os.detect import detect_system
from guestprof.guest_os.linux import overview
from guestprof.guest_os.linux.processes import Process, census, threads_of
from guestprof.guest_os.linux.procfs import LocalProc, Proc
from guestprof.guest_os.motor.programs import MotorOs, ProgramOutput
from guestprof.notices import Notify
from guestprof.ops.shells import ShellOptions, guest_shell

__all__ = [
    "ProgramOutput",
    "PsOptions",
    "PstatOptions",
    "SystemOptions",
    "free",
    "ps",
    "pstat",
    "ss",
    "uptime",
]

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class SystemOptions:
    """Which system to ask. With no shell, it is this machine."""

    shell: ShellOptions = field(default_factory=ShellOptions)
    # Whether to raise, and not to return a ProgramOutput, for a system that gives only text.
    needs_fields: bool = False


@dataclass(frozen=True, kw_only=True)
class PsOptions(SystemOptions):
    """Which system to ask, and whether to read its processes' command lines too."""

    with_commands: bool = False


@dataclass(frozen=True, kw_only=True)
class PstatOptions(SystemOptions):
    """Which system to ask, and about which process."""

    pid: int


def ps(options: PsOptions, notify: Notify) -> list[Process] | ProgramOutput:
    """Return the system's processes."""

    def on_linux(proc: Proc) -> list[Process]:
        return census(proc, with_commands=options.with_commands).processes

    return _ask(options, on_linux, "ps")


def pstat(options: PstatOptions, notify: Notify) -> ProcessDetails | ProgramOutput:
    """Return one process with its counters and its threads."""

    def on_linux(proc: Proc) -> ProcessDetails:
        (process,) = census(proc, options.pid).processes
        threads = threads_of(proc, options.pid)
        provider = LinuxProvider(proc)
        spec = Spec("guest" if options.shell.where else "host", scope=str(options.pid))
        return ProcessDetails(process, timed_reading(provider, provider.select(spec)), threads)

    return _ask(options, on_linux, f"pstat {options.pid}")


def free(options: SystemOptions, notify: Notify) -> overview.Memory | ProgramOutput:
    """Return how the system's memory is used."""
    return _ask(options, overview.memory, "free")


def uptime(options: SystemOptions, notify: Notify) -> overview.Uptime | ProgramOutput:
    """Return the time since the system booted, and its load."""
    return _ask(options, overview.uptime, "uptime")


def ss(options: SystemOptions, notify: Notify) -> list[overview.Socket] | ProgramOutput:
    """Return the system's TCP sockets, listeners first."""
    return _ask(options, overview.sockets, "ss")


def _ask(
    options: SystemOptions, on_linux: Callable[[Proc], Result], motor_command: str
) -> Result | ProgramOutput:
    with guest_shell(options.shell) as shell:
        system = detect_system(shell) if shell else LocalProc()
        if not isinstance(system, MotorOs):
            return on_linux(system)
        if options.needs_fields:
            raise GuestprofError(
                f"Motor OS's `{motor_command}` prints only text.",
                "For JSON, use `stats get guest`.",
            )
        return system.run(motor_command)
