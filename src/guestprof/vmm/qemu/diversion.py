"""The environment in which each QEMU that a wrapper starts goes through our shim.

The dynamic loader's hook does that wherever it can, and changes nothing that the wrapper could
find and remember. For a QEMU on PATH that the hook cannot reach, a stand-in of the same name comes
first on PATH. A build system may cache its path, so it is kept for good, and between recordings it
just runs the real QEMU.
"""

import hashlib
import logging
import os
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from guestprof.files import cache_directory
from guestprof.vmm.qemu.arguments import is_qemu
from guestprof.vmm.qemu.loader_hook import is_reached_by_hook, usable_hook

_log = logging.getLogger(__name__)

_SHIM_NAME = "guestprof-shim"
# It finds a launch through PATH, which a wrapper that clears its environment may still pass on.
_STAND_IN = """\
real={real}
shim=$(command -v {shim}) && exec "$shim" "$real" "$real" "$@"
exec "$real" "$@"\
"""


def diverting_environment(shim: Sequence[str], folder: Path) -> dict[str, str]:
    """Return the environment for a wrapper. `folder` is made here, and lasts for one launch."""
    folder.mkdir()
    _write_script(folder / _SHIM_NAME, f'exec {shlex.join(shim)} "$@"')
    environment, qemus = dict(os.environ), _qemus_on_path()
    if hook := usable_hook():
        _log.debug("The loader's hook adds our QMP socket to a QEMU, wherever that is found.")
        environment["GUESTPROF_SHIM"] = str(folder / _SHIM_NAME)
        environment["LD_AUDIT"] = ":".join(filter(None, [os.environ.get("LD_AUDIT"), str(hook)]))
        qemus = {name: real for name, real in qemus.items() if not is_reached_by_hook(real)}
    if qemus:
        _log.debug("Stand-ins that add our QMP socket come first on PATH, for %s.", sorted(qemus))
        search = [_stand_ins(qemus, folder), folder, *os.get_exec_path()]
        environment["PATH"] = os.pathsep.join(map(str, search))
    return environment


def _stand_ins(qemus: dict[str, str], last_resort: Path) -> Path:
    """Return a folder that has a stand-in for each name, and that lasts if it can be made so."""
    scripts = {
        name: _STAND_IN.format(real=shlex.quote(real), shim=_SHIM_NAME)
        for name, real in sorted(qemus.items())
    }

    def fill(folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        for name, script in scripts.items():
            if not (folder / name).exists():
                _write_script(folder / name, script)
        return folder

    digest = hashlib.sha256(repr(scripts).encode()).hexdigest()[:16]
    lasting = cache_directory("stand-ins").absolute() / digest
    with suppress(OSError):
        if os.pathsep not in str(lasting):
            return fill(lasting)
    _log.debug("The stand-ins cannot be kept in %s, so they end with this launch.", lasting)
    return fill(last_resort)


def _write_script(path: Path, text: str) -> None:
    """Write a shell script in one step, since another launch may be about to run it."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(os.fsencode(f"#!/bin/sh\n{text}\n"))
    os.chmod(file.name, 0o755)
    os.replace(file.name, path)


def _qemus_on_path() -> dict[str, str]:
    """Return the path that PATH gives for each name of a QEMU."""
    found: dict[str, str] = {}
    for folder in os.get_exec_path():
        with suppress(OSError):
            for name in filter(is_qemu, os.listdir(folder or ".")):
                if os.access(path := os.path.abspath(os.path.join(folder, name)), os.X_OK):
                    found.setdefault(name, path)
    return found
