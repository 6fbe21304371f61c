"""A program that is run in QEMU's place, adds our flags, and then executes the real QEMU.

It runs on a bare interpreter and imports nothing of ours. Its arguments are the folder that
`launch_folder.py` describes, the real program, and then QEMU's own.
"""

import json
import os
import signal
import sys
from contextlib import suppress

_PR_SET_PTRACER = 0x59616D61


def is_only_asking(arguments: list[str]) -> bool:
    """Return whether this call only asks QEMU for its version or features, as wrappers first do."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        if before.lstrip("-") in ("append", "name"):
            continue
        if word in ("-h", "-help", "--help", "-version", "--version") or "dumpdtb=" in word:
            return True
        if word.rpartition(",")[2].rpartition("=")[2] in ("help", "?"):
            return True
        if before.lstrip("-") in ("M", "machine") and word.partition(",")[0] == "none":
            return True
    return False


def waits_already(arguments: list[str]) -> bool:
    """Return whether the user's flags leave it to someone else to start the guest."""
    return any(word.lstrip("-") in ("S", "incoming", "preconfig") for word in arguments)


def claim(folder: str) -> bool:
    """Try to become the one QEMU that is recorded, and return whether this process is the first.

    The claim is a symbolic link, since making one is atomic and fails if it exists.
    """
    try:
        os.symlink(str(os.getpid()), os.path.join(folder, "pid"))
    except OSError:
        return False
    return True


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


def main() -> None:
    folder, program, *arguments = sys.argv[1:]
    shims = os.path.join(folder, "bin")
    search = os.environ.get("PATH", "").split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join(each for each in search if each != shims)
    if not is_only_asking(arguments) and claim(folder):
        arguments += prepare(folder, arguments)
    # Python ignores these signals, and QEMU would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, [program, *arguments])
    except OSError as error:
        sys.exit(f"Cannot run {program}: {error.strerror}.")


if __name__ == "__main__":
    main()
