"""A QEMU that a test starts and ends, with a QMP client that owes nothing to the product."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

from guestprof.vmm.qemu.inside import LIBRARY_LINK, SOCKET
from guestprof.vmm.qemu.inside.build import compiled_library

QEMU = "qemu-system-x86_64"
HEADLESS = ("-nic", "none", "-display", "none")


def major_version(program):
    """Return the first number of the version of the QEMU that PATH now leads to."""
    return _major_version_at(shutil.which(program))


@cache
def _major_version_at(program):
    told = subprocess.check_output([program, "--version"], text=True, timeout=60)
    return int(re.search(r"version (\d+)", told)[1])


def wait_until(condition, what, timeout=60):
    """Return the first true result of `condition`. The time limit is only there to end a hang."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


class BootMenu:
    """With `flags`, a PC's firmware waits a minute for a key each time before it boots."""

    def __init__(self):
        self._log, self._boots = Path("firmware.log").absolute(), 0
        self._log.touch()
        self.flags = (
            *("-boot", "menu=on,splash-time=65000"),
            *("-chardev", f"file,id=firmware,path={self._log}"),
            *("-device", "isa-debugcon,iobase=0x402,chardev=firmware"),
        )

    def go_on(self, monitor):
        """Wait for the menu and press a key. An earlier key could spoil the keyboard's set-up."""
        self._boots += 1

        def has_logged(text):
            return self._log.read_bytes().count(text) == self._boots

        def press():
            # QEMU drops a key that comes while the guest is stopped, as for a sample.
            monitor.execute("send-key", keys=[{"type": "qcode", "data": "spc"}], **{"hold-time": 1})
            return has_logged(b"Booting from ROM")

        wait_until(lambda: has_logged(b"Press ESC"), "the boot menu")
        wait_until(press, "the firmware to boot")


class Monitor:
    """A QMP connection of the test's own."""

    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(30)
        wait_until(lambda: self._socket.connect_ex(str(path)) == 0, "QMP")
        # Writing to a text file would discard what it has read ahead, such as half an event.
        self._file = self._socket.makefile("r")
        self._file.readline()
        self.execute("qmp_capabilities")

    def execute(self, command, **arguments):
        request = json.dumps({"execute": command, "arguments": arguments})
        self._socket.sendall(request.encode() + b"\n")
        while "event" in (reply := json.loads(self._file.readline())):
            pass
        return reply["return"]

    def human(self, line):
        return self.execute("human-monitor-command", **{"command-line": line})

    def close(self):
        self._file.close()
        self._socket.close()


def with_library(folder):
    """Return the variables with which a QEMU whose QMP socket is in `folder` loads the library."""
    (folder / LIBRARY_LINK).symlink_to(compiled_library())
    return {"LD_PRELOAD": str(folder / LIBRARY_LINK), "GUESTPROF_INSIDE": str(folder / SOCKET)}


class Guest:
    """`qmp` and `gdb` are sockets for the product. `monitor` is the test's own.

    With `inside`, QEMU has the library of that engine, as one that `--keep-running` has left does.
    """

    # conftest.py sets this for a test whose parameter `engine` is "inside".
    always_has_library = False

    def __init__(
        self, *arguments, ready="running", qmp=True, gdb=False, program=QEMU, inside=False
    ):
        inside = inside or self.always_has_library
        self.folder = Path(tempfile.mkdtemp(prefix="guest-"))
        self.qmp, self.gdb = self.folder / "qmp", self.folder / "gdb"
        self._console = self.folder / "console"
        self._console.touch()
        self.monitor = None
        # Relative paths, which the product has to resolve from QEMU's folder.
        sockets = [("-qmp", "qmp")] * qmp + [("-gdb", "gdb")] * gdb + [("-qmp", "control")]
        command = [program, *HEADLESS, "-serial", "file:console", *map(str, arguments)]
        for flag, name in sockets:
            command += [flag, f"unix:{name},server=on,wait=off"]
        environment = os.environ | (with_library(self.folder) if inside else {})
        self.process = subprocess.Popen(
            command, cwd=self.folder, stdin=subprocess.DEVNULL, env=environment
        )
        self.pid = self.process.pid
        try:
            self.monitor = Monitor(self.folder / "control")
            if ready:
                self.wait_for(ready)
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def console(self):
        return self._console.read_text(errors="replace")

    def wait_for(self, text):
        wait_until(lambda: text in self.console, f"{text!r} on the console", timeout=90)

    @property
    def status(self):
        return self.monitor.execute("query-status")["status"]

    def close(self):
        self.process.kill()
        self.process.wait(timeout=30)
        if self.monitor:
            self.monitor.close()
        shutil.rmtree(self.folder)
