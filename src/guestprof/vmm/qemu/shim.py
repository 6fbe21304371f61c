"""A program that is run in QEMU's place, adds our flags, and then executes the real QEMU.

It runs on a bare interpreter and imports nothing of ours. Its arguments are the folder that
`launch_folder.py` describes, the real executable, and then its whole command line.
"""

import fcntl
import json
import os
import signal
import sys
import time
from contextlib import suppress

_PR_SET_PTRACER = 0x59616D61
# How long to wait for an earlier call of QEMU either to end or to become the recorded one. It may
# be waiting for us in turn, to connect to a socket of its own.
_PATIENCE_S = 5.0
# QEMU takes a plugin only if that claims a version of the interface which it still offers: 1 up to
# 8.2, 2 from 9.0, and 7 from 11.1. The library can be any, so each is tried.
# Source (7.2, 10.0, 11.1): plugin_load in plugins/loader.c.
_PLUGIN_VERSIONS = ("2", "1", "7")
# The status with which `inside/library/plugin.c` ends a QEMU that has taken it.
_PLUGIN_ACCEPTED = 73


def is_only_asking(arguments: list[str]) -> bool:
    """Return whether this call only asks QEMU for its version or features, as wrappers first do."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        if before.lstrip("-") in ("append", "name"):
            continue
        if word in ("-h", "-version", "--version") or "dumpdtb=" in word:
            return True
        if word.startswith("-") and word.endswith("-help"):
            return True
        if word.rpartition(",")[2].rpartition("=")[2] in ("help", "?"):
            return True
        if before.lstrip("-") in ("M", "machine") and word.partition(",")[0] == "none":
            return True
    return False


def waits_already(arguments: list[str]) -> bool:
    """Return whether the user's flags leave it to someone else to start the guest."""
    return any(word.lstrip("-") in ("S", "incoming", "preconfig") for word in arguments)


def try_lock(descriptor: int, kind: int) -> bool:
    """Lock an open file without waiting, and return whether that worked."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_wanted(folder: str) -> bool:
    """Return whether the recorder is alive and still waits for a QEMU."""
    with open(os.path.join(folder, "wanted")) as file:
        return not try_lock(file.fileno(), fcntl.LOCK_SH)


def claim(folder: str) -> bool:
    """Try to become the one QEMU that is recorded, and return whether this process is that.

    The claim is a lock that QEMU inherits, so a call that ends early leaves it to the next.
    """
    give_up = time.monotonic() + _PATIENCE_S
    with suppress(OSError):
        lock = os.open(os.path.join(folder, "claim"), os.O_RDWR | os.O_CREAT)
        while is_wanted(folder) and time.monotonic() < give_up:
            if try_lock(lock, fcntl.LOCK_EX):
                os.set_inheritable(lock, True)
                for left_behind in ("qmp", "gate", "next-pid"):
                    with suppress(FileNotFoundError):
                        os.unlink(os.path.join(folder, left_behind))
                os.symlink(str(os.getpid()), os.path.join(folder, "next-pid"))
                os.replace(os.path.join(folder, "next-pid"), os.path.join(folder, "pid"))
                # If the recorder dies after this look, its watchdog finds the link and starts us.
                return is_wanted(folder)
            time.sleep(0.01)
    return False


def prepare(folder: str, program: str, arguments: list[str]) -> list[str]:
    """Set this process up to be recorded, and return the flags to add to QEMU's."""
    with open(os.path.join(folder, "settings")) as file:
        settings = json.load(file)
    if sys.platform == "linux":
        # Under Yama only an ancestor may trace, unless we name another. It lasts through exec.
        import ctypes

        ctypes.CDLL(None).prctl(
            _PR_SET_PTRACER, *map(ctypes.c_ulong, (settings["recorder"], 0, 0, 0))
        )
    has_console = any(
        "stdio" in word or word.lstrip("-") in ("nographic", "curses") for word in arguments
    )
    if settings["keep_running"] and not (has_console and os.isatty(0)):
        with suppress(OSError):
            os.setsid()  # Ctrl-C is for the recording alone.
    # Unlike -qmp, this leaves QEMU's default monitor where it is, on the console or in the window.
    # Source (7.2, 10.0, 11.1): default_monitor, which qemu_init in system/vl.c clears.
    added = ["-readconfig", os.path.join(folder, "qmp.conf")]
    if not waits_already(arguments):
        # A small kernel can be done before the sampler is ready. It is started through the gate.
        added += ["-S", "-readconfig", os.path.join(folder, "gate.conf")]
    if settings["repeatable"]:
        added += repeatable_flags(arguments)
    return added + load_library(folder, program, arguments, settings["plugin"])


def repeatable_flags(arguments: list[str]) -> list[str]:
    """Return the flags that make a guest's clocks and random numbers the same in every run.

    A user who has given one of them keeps their own. With this shift an instruction takes 4 ns of
    the guest's time. Source (7.2, 10.0, 11.1): -icount, -rtc and -seed in qemu-options.hx.
    """
    wanted = {"icount": "shift=2,sleep=off", "rtc": "base=2030-01-01,clock=vm", "seed": "1"}
    given = {word.lstrip("-") for word in arguments if word.startswith("-")}
    return [word for flag in wanted if flag not in given for word in (f"-{flag}", wanted[flag])]


def load_library(folder: str, program: str, arguments: list[str], task: str | None) -> list[str]:
    """Have QEMU load the library of engine `inside`, and return the flags that this takes.

    With a `task`, it is a plugin too. `inside/library/start.c` reads the variables, and takes them
    out again. If QEMU cannot have the library, the folder gets word of why.
    """
    library = os.path.join(folder, "inside.so")
    if not os.path.exists(library):
        return []
    own = os.environ.get("LD_PRELOAD")
    added = {"LD_PRELOAD": f"{own}:{library}" if own else library}
    if fault := complaint_about(program, os.environ | added):
        return give_up_library(folder, f"This QEMU does not start with its library: {fault}")
    added["GUESTPROF_INSIDE"] = os.path.join(folder, "inside")
    plugin = f"file={library.replace(',', ',,')},task="
    for version in _PLUGIN_VERSIONS if task else ():
        added["GUESTPROF_INSIDE_PLUGIN"] = version
        flags = ["-plugin", f"{plugin}probe", "-machine", "none", "-display", "none", "-nodefaults"]
        status, complaint = try_run([program, *flags], os.environ | added)
        if status == _PLUGIN_ACCEPTED:
            break
    else:
        if task:
            return give_up_library(
                folder,
                f"This QEMU does not load TCG plugins: {complaint.rstrip('.')}.",
                "Use one that was configured with --enable-plugins, as Debian's is.",
            )
    if own is not None:
        added["GUESTPROF_INSIDE_PRELOAD"] = own
    if "-daemonize" in arguments or "--daemonize" in arguments:
        added["GUESTPROF_INSIDE_DAEMON"] = "1"
    os.environ.update(added)
    return ["-plugin", plugin + task] if task else []


def give_up_library(folder: str, cause: str, remedy: str = "") -> list[str]:
    """Leave word for the recorder of why QEMU has no library, and return no flags."""
    with open(os.path.join(folder, "inside-obstacle"), "w") as file:
        json.dump([cause, remedy], file)
    return []


def complaint_about(program: str, environment: dict[str, str]) -> str | None:
    """Return what goes wrong when QEMU is asked for its version in this environment, if anything.

    A build with the address sanitizer, for one, aborts beside any other preloaded library. A script
    is not tried, since it may do anything with its arguments.
    """
    with suppress(OSError), open(program, "rb") as file:
        if file.read(4) == b"\x7fELF":
            status, complaint = try_run([program, "--version"], environment)
            if status or "inside.so" in complaint:
                return complaint
    return None


def try_run(command: list[str], environment: dict[str, str]) -> tuple[int | None, str]:
    """Run a brief command. Return its status, or None if it has none, and what it complained of."""
    import subprocess

    try:
        result = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, type(error).__name__
    return result.returncode, result.stderr.partition("\n")[0] or f"status {result.returncode}."


def clean_environment(folder: str) -> None:
    """Take out what led to us, so that it does not divert the real QEMU again."""
    hooks = os.path.join(os.path.dirname(__file__), "loader_hook", "")
    os.environ.pop("GUESTPROF_SHIM", None)
    for name, ours in (("PATH", os.path.join(folder, "bin")), ("LD_AUDIT", hooks)):
        if name in os.environ:
            entries = os.environ.pop(name).split(os.pathsep)
            if kept := [each for each in entries if not each.startswith(ours)]:
                os.environ[name] = os.pathsep.join(kept)


def main() -> None:
    folder, program, name, *arguments = sys.argv[1:]
    clean_environment(folder)
    if not is_only_asking(arguments) and claim(folder):
        arguments += prepare(folder, program, arguments)
    # Python ignores these signals, and QEMU would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, [name, *arguments])
    except OSError as error:
        sys.exit(f"Cannot run {program}: {error.strerror}.")


if __name__ == "__main__":
    main()
