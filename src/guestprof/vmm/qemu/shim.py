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


def prepare(folder: str, arguments: list[str]) -> list[str]:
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
    return added


def preload_library(folder: str, program: str, arguments: list[str]) -> None:
    """Have QEMU load the library of engine `inside`, if the recorder has put that in the folder.

    `inside/library/start.c` reads the variables, and takes them out again.
    """
    library = os.path.join(folder, "inside.so")
    if not os.path.exists(library):
        return
    own = os.environ.get("LD_PRELOAD")
    added = {"LD_PRELOAD": f"{own}:{library}" if own else library}
    if complaint := complaint_about(program, os.environ | added):
        with open(os.path.join(folder, "inside-obstacle"), "w") as file:
            json.dump([f"This QEMU does not start with its library: {complaint}", ""], file)
        return
    added["GUESTPROF_INSIDE"] = os.path.join(folder, "inside")
    if own is not None:
        added["GUESTPROF_INSIDE_PRELOAD"] = own
    if "-daemonize" in arguments or "--daemonize" in arguments:
        added["GUESTPROF_INSIDE_DAEMON"] = "1"
    os.environ.update(added)


def complaint_about(program: str, environment: dict[str, str]) -> str | None:
    """Return what goes wrong when QEMU is asked for its version in this environment, if anything.

    A build with the address sanitizer, for one, aborts beside any other preloaded library. A script
    is not tried, since it may do anything with its arguments.
    """
    import subprocess

    with suppress(OSError, subprocess.TimeoutExpired), open(program, "rb") as file:
        if file.read(4) == b"\x7fELF":
            result = subprocess.run(
                [program, "--version"],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_S,
            )
            if result.returncode or "inside.so" in result.stderr:
                return result.stderr.partition("\n")[0] or f"status {result.returncode}."
    return None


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
        preload_library(folder, program, arguments)
        arguments += prepare(folder, arguments)
    # Python ignores these signals, and QEMU would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, [name, *arguments])
    except OSError as error:
        sys.exit(f"Cannot run {program}: {error.strerror}.")


if __name__ == "__main__":
    main()
