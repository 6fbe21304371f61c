"""The private folder through which a QEMU is given our sockets, however it is started.

We never run QEMU itself, but `shim.py`, which adds our flags and then becomes QEMU. `diversion.py`
has a wrapper, such as `make run`, do likewise. The shim imports nothing of ours, so it spells out
these names for itself:

    settings        What the shim needs to know, as JSON.
    bin/            The script through which a wrapper's QEMU reaches the shim.
    wanted          Locked by the recorder for as long as it waits for a QEMU.
    claim, pid      Locked by the one QEMU that has been given our flags; a link to its id.
    qmp, qmp.conf   The sampler's QMP socket, and the file that makes QEMU open it.
    gate, gate.conf A second QMP socket, to start the guest through while the sampler has the first.
    inside*         The files of engine `inside`, which `inside/__init__.py` describes.
"""

import fcntl
import json
import logging
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from guestprof.errors import GuestprofError
from guestprof.files import make_private_directory
from guestprof.host.permission import invitation_to_trace
from guestprof.host.watchdog import Delivery, bare_python
from guestprof.vmm.additions import NO_ADDITIONS, Additions
from guestprof.vmm.qemu.arguments import is_qemu
from guestprof.vmm.qemu.diversion import diverting_environment
from guestprof.vmm.qemu.inside import LIBRARY_LINK, OBSTACLE
from guestprof.vmm.qemu.inside.build import compiled_library

_log = logging.getLogger(__name__)

# A file for -readconfig, with what -chardev and -mon would say.
# Source (7.2, 10.0, 11.1): qemu_config_foreach in util/qemu-config.c, and monitor_init_opts
# (11.1: monitor_new_opts) in monitor/monitor.c. In 11.1 the flag -mon is deprecated, but this
# section gives no warning. Its successor, -object monitor-qmp, would remove the default monitor.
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
        self._additions = NO_ADDITIONS
        self._wanted = (self.path / "wanted").open("w")
        fcntl.flock(self._wanted, fcntl.LOCK_EX)

    def add(self, additions: Additions) -> None:
        """Have QEMU started with additions. If it cannot have the library, leave word of why."""
        self._additions = additions
        if not additions.library:
            return
        try:
            (self.path / LIBRARY_LINK).symlink_to(compiled_library().absolute())
        except GuestprofError as error:
            (self.path / OBSTACLE).write_text(json.dumps([error.cause, error.remedy]))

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
        settings |= self._additions._asdict()
        (self.path / "settings").write_text(json.dumps(settings))
        shim = [*bare_python(), str(Path(__file__).with_name("shim.py")), str(self.path)]
        if is_qemu(program):
            _log.debug("%s is QEMU by its name, so our QMP socket is added to its flags.", program)
            words = [*shim, program, program, *command[1:]]
            return subprocess.Popen(words, stdin=stdin, stdout=stdout)
        _log.debug("%s is taken for a wrapper.", program)
        environment = diverting_environment(shim, self.path / "bin")
        # It may be another VMM. Between fork and exec it makes one system call, and takes no lock.
        return subprocess.Popen(
            command, stdin=stdin, stdout=stdout, env=environment, preexec_fn=invitation_to_trace()
        )

    def refuse_claims(self) -> None:
        """Have every later QEMU run as it would without us."""
        self._wanted.close()

    def claimant(self) -> int | None:
        """Return the id of the process that the shim has last given our flags, if any."""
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
