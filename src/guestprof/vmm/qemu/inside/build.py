"""Compiling the library for this host, once, into the cache."""

import importlib.util
import logging
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from guestprof.errors import UnavailableError
from guestprof.files import built_file, replace_file

_log = logging.getLogger(__name__)

SOURCE = Path(__file__).with_name("library")
LIBRARY_NAME = "libguestprof-inside.so"

_FLAGS = (
    *("-O2", "-g", "-std=gnu11", "-D_GNU_SOURCE", "-Werror=implicit-function-declaration"),
    *("-shared", "-fPIC", "-fvisibility=hidden"),
    *("-fno-stack-protector", "-U_FORTIFY_SOURCE"),
)
# What each host's CPU needs besides. The helpers for atomics would come from libgcc.
_HOST_FLAGS = {"x86_64": (), "aarch64": ("-mno-outline-atomics",)}
_COMPILE_TIMEOUT_S = 120
_GET_COMPILER = "Install gcc, or run `pip install ziglang` in guestprof's environment."


def compiled_library() -> Path:
    """Return the library in the cache, compiling it first if it is not there.

    Raises UnavailableError if this host cannot have it.
    """
    machine = platform.machine()
    if sys.platform != "linux" or machine not in _HOST_FLAGS:
        raise UnavailableError("Its library is for Linux hosts with x86-64 or aarch64 CPUs.")
    flags = (*_FLAGS, *_HOST_FLAGS[machine])
    library = built_file("inside", LIBRARY_NAME, (machine, flags), sorted(SOURCE.iterdir()))
    if library.exists():
        return library
    complaints = []
    for compiler in _compilers(machine):
        _log.debug("Compiling the library of engine inside with `%s`.", shlex.join(compiler))
        if not (complaint := _compile([*compiler, *flags], library)):
            return library
        complaints.append(complaint)
    if complaints:
        raise UnavailableError(f"Its library did not compile: {complaints[0]}", _GET_COMPILER)
    raise UnavailableError("There is no C compiler to build its library with.", _GET_COMPILER)


def _compilers(machine: str) -> list[list[str]]:
    """Return the command of each C compiler for this host, the quickest to start first.

    QEMU may bring an older C library than the host's, so the result names no version of one. zig
    has its headers only when it also links with one, so it is told of a very old one.
    """
    found = [[name, "-nostdlib"] for name in ("cc", "gcc", "clang") if shutil.which(name)]
    if importlib.util.find_spec("ziglang"):
        target = f"{machine}-linux-gnu.2.17"
        found.append([sys.executable, "-m", "ziglang", "cc", "-target", target])
    return found


def _compile(command: list[str], library: Path) -> str | None:
    """Compile the library, and return what the compiler complained of if that failed."""
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, LIBRARY_NAME)
        try:
            result = subprocess.run(
                [*command, *sorted(SOURCE.glob("*.c")), "-o", built],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_COMPILE_TIMEOUT_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"`{command[0]}` gave {type(error).__name__}."
        if result.returncode:
            lines = result.stderr.splitlines() or [f"`{command[0]}` failed without a message."]
            return next((line for line in lines if "error" in line), lines[0])
        replace_file(library, built.read_bytes())
    return None
