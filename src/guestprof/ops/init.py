"""The operation `init`: writing a project's guestprof.toml."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from guestprof.config import FILE_NAME
from guestprof.errors import GuestprofError
from guestprof.files import replace_file
from guestprof.notices import Notify, info
from guestprof.ops.targets import TargetOptions

_HEADING = """\
# Defaults for guestprof, in this folder and those below it. A key is the long name of a flag, and
# serves every verb that has that flag. Flags win. Paths are relative to this file.
"""
_FOOTER = """\
# The keys of a table serve only the verb of that name.
# [record]
# duration = 10
"""
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
# The targets by which kernel projects boot QEMU, the likeliest to be the right one first.
_MAKE_TARGETS = ("qemu-nox", "qemu", "run")


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """What to put in the file. Files are as the user typed them, with any pattern or bias."""

    target: TargetOptions = field(default_factory=TargetOptions)
    elves: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()
    sysroot: Path | None = None
    idle_functions: tuple[str, ...] = ()


@dataclass(frozen=True)
class InitResult:
    """Where the file is, and whether it says how to reach a guest."""

    path: Path
    has_target: bool


def init(options: InitOptions, notify: Notify) -> InitResult:
    """Write guestprof.toml in the current folder. A key with no value is left as a comment."""
    path, target = Path(FILE_NAME), options.target
    if path.exists():
        raise GuestprofError(f"{path} exists already.", "Edit it, or remove it first.")
    if target.pid:
        raise GuestprofError("A process's id does not last.", "Give --qmp, --gdb or a command.")
    command = shlex.join(target.command) if target else _make_command(notify)
    sections = [
        _HEADING,
        _key("command", command, "make qemu", "What to launch when a verb is given no target."),
        _key("qmp", target.qmp, "/tmp/qmp.sock", "Or else the QMP socket of a running QEMU."),
        _key("gdb", target.gdb, None, "The gdb stub of a running QEMU."),
        _key("elf", options.elves, ("kernel.elf", "user/_*"), "The guest's unstripped files."),
        _key("symbols", options.symbols, None, "Lists of symbols, such as System.map."),
        _key("sysroot", str(options.sysroot or ""), None, "A copy of the guest's files."),
        _key("idle-function", options.idle_functions, ("scheduler",), "Loops that spin when idle."),
        _FOOTER,
    ]
    replace_file(path, "\n".join(filter(None, sections)).encode(errors="replace"))
    return InitResult(path, has_target=bool(command or target))


def _key(name: str, value: object, example: object, comment: str) -> str:
    """Return a key's lines. Without a value it is a comment, or nothing if it has no example."""
    if value:
        return f"# {comment}\n{tomli_w.dumps({name: value})}"
    if example:
        one_line = " ".join(tomli_w.dumps({name: example}).split())
        return f"# {comment}\n# {one_line.replace('[ ', '[').replace(', ]', ']')}\n"
    return ""


def _make_command(notify: Notify) -> str:
    """Return the command that a Makefile here seems to boot QEMU with, or else an empty text."""
    for name in _MAKEFILES:
        with suppress(OSError):
            text = Path(name).read_text(errors="replace")
            for target in _MAKE_TARGETS:
                if re.search(rf"^{target}\s*:(?!=)", text, re.MULTILINE):
                    found = f"{name} has the target {target}, so the command is `make {target}`."
                    notify(info("command-guessed", found))
                    return f"make {target}"
    return ""
