"""The library through which the dynamic loader hands us a QEMU, wherever a wrapper finds it.

`hook.c` describes how it works. It is shipped compiled, so that recording needs no compiler.
"""

import logging
import os
import platform
from contextlib import suppress
from pathlib import Path

_log = logging.getLogger(__name__)

# If the user sets this variable, wrappers get stand-ins on their PATH in place of the hook.
OPT_OUT = "GUESTPROF_NO_HOOK"

# An older loader complains of a library that declines to audit, and any ignores a longer name.
# Source: load_audit_module and SECURE_NAME_LIMIT in glibc's elf/rtld.c.
_OLDEST_GLIBC, _LONGEST_NAME = (2, 32), 254


def library_for(machine: str) -> Path:
    """Return where the compiled hook for a host's CPU is, if there is one."""
    return Path(__file__).absolute().with_name(f"hook-{machine}.bin")


def usable_hook() -> Path | None:
    """Return the library to name in LD_AUDIT, or None if this host cannot use it."""
    library = library_for(platform.machine())
    name = os.fsencode(library)
    if os.environ.get(OPT_OUT):
        reason = f"{OPT_OUT} is set"
    elif not library.exists():
        reason = "there is none for this host's CPU"
    elif _glibc_version() < _OLDEST_GLIBC:
        reason = "this host has no glibc, or an old one"
    elif len(name) > _LONGEST_NAME or b":" in name or b"$" in name:
        reason = "the loader would misread its path"
    else:
        return library
    _log.debug("The loader's hook is not used, since %s.", reason)
    return None


def is_reached_by_hook(program: str) -> bool:
    """Return whether glibc's loader starts a program. A script or a static program has none."""
    with suppress(OSError), open(program, "rb") as file:
        # Linkers put the loader's name straight after the headers.
        head = file.read(4096)
        return head.startswith(b"\x7fELF\x02") and b"/ld-linux-" in head
    return False


def _glibc_version() -> tuple[int, ...]:
    with suppress(ValueError, OSError):
        version = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
        return tuple(map(int, version.split(".")[:2]))
    return ()
