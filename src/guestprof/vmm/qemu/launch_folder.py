"""The private folder through which a QEMU is given our sockets, however it is started.

We never run QEMU itself, but `shim.py`, which adds our flags and then becomes QEMU. A wrapper,
such as `make run`, finds a stand-in under QEMU's name first on its PATH, which runs the shim. The
shim imports nothing of ours, so it spells out these names for itself:

    settings        What the shim needs to know, as JSON.
    bin/            The stand-ins.
    pid             A link to the id of the first QEMU that started. Only that one is recorded.
    qmp, qmp.conf   The sampler's QMP socket, and the file that makes QEMU open it.
    gate, gate.conf A second QMP socket, to start the guest through while the sampler has the first.
"""

import json
import logging
import os
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from guestprof.files import make_private_directory
from guestprof.host.watchdog import Delivery, bare_python
from guestprof.vmm.qemu.arguments import is_qemu

_log = logging.getLogger(__name__)

# A file for -readconfig, with what -chardev and -mon would say.
# Source (7.2, 10.0, 11.1): qemu_config_foreach in util/qemu-config.c, and monitor_init_opts
# (11.1: monitor_new_opts) in monitor/monitor.c. In 11.1, -mon is deprecated.
_QMP_CONFIG = """\
[chardev "guestprof-{name}"]
backend = "socket"
path = "{path}"
server = "on"
wait = "off"
[mon "guestprof-{name}-monitor"]
chardev = "guestprof-{name}"
mode = "control"
"""


class LaunchFolder:
    """A new private folder for one launch. Its owner removes `path` afterwards."""

    def __init__(self) -> None:
        self.path = make_private_directory()
        self.socket = self.path / "qmp"
        # It never appears if the user's own flags keep the guest paused.
        self.gate = self.path / "gate"
        self._claim = self.path / "pid"

    def start(
        self,
        program: str,
        command: Sequence[str],
        *,
        keep_running: bool,
        stdin: int | None,
        stdout: int | None,
    ) -> "subprocess.Popen[bytes]":
        """Fill the folder and run `command`, whose first word has been found at `program`."""
        for path in (self.socket, self.gate):
            path.with_suffix(".conf").write_text(_QMP_CONFIG.format(name=path.name, path=path))
        settings = {"recorder": os.getpid(), "keep_running": keep_running}
        (self.path / "settings").write_text(json.dumps(settings))
        shim = [*bare_python(), str(Path(__file__).with_name("shim.py")), str(self.path)]
        if is_qemu(program):
            _log.debug("%s is QEMU by its name, so our QMP socket is added to its flags.", program)
            return subprocess.Popen([*shim, program, *command[1:]], stdin=stdin, stdout=stdout)
        stand_ins, qemus = self.path / "bin", _qemus_on_path()
        stand_ins.mkdir()
        for name, real in qemus.items():
            script = stand_ins / name
            script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join([*shim, real])} "$@"\n'))
            script.chmod(0o700)
        _log.debug(
            "%s is taken for a wrapper. Stand-ins that add our QMP socket come first on its PATH, "
            "for: %s.",
            program,
            ", ".join(sorted(qemus)) or "nothing, since no QEMU is on PATH",
        )
        search = os.pathsep.join([str(stand_ins), *os.get_exec_path()])
        return subprocess.Popen(
            command, stdin=stdin, stdout=stdout, env={**os.environ, "PATH": search}
        )

    def claimant(self) -> int | None:
        """Return the id of the process that the shim has made into our QEMU, if there is one."""
        with suppress(OSError, ValueError):
            return int(os.readlink(self._claim))
        return None

    def late_start(self) -> Delivery:
        """Return how the watchdog starts a guest that waits for us, if we die before we have.

        It goes through the sampler's socket and not the gate, so as to queue behind the sampler.
        One that is still attaching would put the guest back as it found it, which is paused.
        """
        return Delivery(
            claim=self._claim,
            ready=self.gate,
            socket=self.socket,
            message=b'{"execute": "qmp_capabilities"}{"execute": "cont"}\n',
        )


def _qemus_on_path() -> dict[str, str]:
    """Return the path that PATH gives for each name of a QEMU."""
    found: dict[str, str] = {}
    for folder in os.get_exec_path():
        with suppress(OSError):
            for name in filter(is_qemu, os.listdir(folder or ".")):
                if os.access(path := os.path.abspath(os.path.join(folder, name)), os.X_OK):
                    found.setdefault(name, path)
    return found
