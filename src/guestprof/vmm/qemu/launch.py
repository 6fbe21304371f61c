"""Starting QEMU, by itself or through a wrapper, with a private QMP socket added.

The guest waits at reset until `start_guest`. That goes through a second socket, the gate, since the
sampler has the first.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from guestprof.errors import GuestprofError
from guestprof.files import make_private_directory
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.host.children import end_processes, family_of, is_alive, wait_for_exit
from guestprof.host.watchdog import Guardian, bare_python, will
from guestprof.vmm.qemu.arguments import is_qemu
from guestprof.vmm.qemu.discovery import inspect, is_qemu_process, owner_of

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

# How long a wrapper gets to show a QEMU that it started in the background, or to clean up.
_GRACE_S = 2.0


class Launch:
    def __init__(
        self, command: Sequence[str], keep_running: bool, stdin: int | None, stdout: int | None
    ) -> None:
        self._name = shlex.join(command[:1] if is_qemu(command[0]) else command)
        program = shutil.which(command[0])
        if program is None:
            raise GuestprofError(
                f"There is no program {command[0]} that can be run.",
                "Check its name, that it is installed, and that it is executable.",
            )
        self._keep_running = keep_running
        self.qemu: psutil.Process | None = None
        self._folder = make_private_directory()
        self.socket = self._folder / "qmp"
        self._may_be_waiting = True
        self._guardian = Guardian()
        self._update_will([])
        try:
            self._process = self._start(program, command, stdin, stdout)
        except OSError as error:
            self._guardian.arm(will(remove=self._folder))
            self._guardian.close()
            raise GuestprofError(
                f"Cannot run {command[0]}: {error.strerror}.", "A script needs a #! line."
            ) from error
        self._update_will([self._process.pid])

    def _start(
        self, program: str, command: Sequence[str], stdin: int | None, stdout: int | None
    ) -> "subprocess.Popen[bytes]":
        folder = self._folder
        for name in ("qmp", "gate"):
            (folder / f"{name}.conf").write_text(_QMP_CONFIG.format(name=name, path=folder / name))
        settings = {"recorder": os.getpid(), "keep_running": self._keep_running}
        (folder / "settings").write_text(json.dumps(settings))
        shim = [*bare_python(), str(Path(__file__).with_name("shim.py")), str(folder)]
        if is_qemu(program):
            return subprocess.Popen([*shim, program, *command[1:]], stdin=stdin, stdout=stdout)
        (folder / "bin").mkdir()
        for name, real in _qemus_on_path().items():
            script = folder / "bin" / name
            script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join([*shim, real])} "$@"\n'))
            script.chmod(0o700)
        search = os.pathsep.join([str(folder / "bin"), *os.get_exec_path()])
        return subprocess.Popen(
            command, stdin=stdin, stdout=stdout, env={**os.environ, "PATH": search}
        )

    def _update_will(self, pids: list[int]) -> None:
        if self._keep_running:
            gate = self._folder if self._may_be_waiting else None
            outlive = pids[0] if pids else None
            self._guardian.arm(will(outlive=outlive, remove=self._folder, open_gate=gate))
        else:
            self._guardian.arm(will(terminate=pids, remove=self._folder))

    def wait_for_target(self, is_cancelled: Callable[[], bool]) -> Target | None:
        """A build may come first, so this waits for as long as the command runs."""
        give_up, next_look = float("inf"), time.monotonic() + 0.5
        stray: psutil.Process | None = None
        while not is_cancelled():
            now = time.monotonic()
            if self.qemu is None and (self._folder / "pid").is_symlink():
                with suppress(psutil.Error):
                    self.adopt(int(os.readlink(self._folder / "pid")))
            if self.socket.exists():
                address = Address(str(self.socket))
                if owner := owner_of(address):
                    with suppress(psutil.Error):
                        self.adopt(owner.pid)
                # With a socket of its own that has `wait=on`, QEMU is deaf until a client comes.
                if _ask(self.socket, [], is_cancelled):
                    return Target(qmp=address)
                if self.qemu and not self.is_running() and not is_cancelled():
                    raise self.early_exit()
            if self._process.poll() is not None:
                give_up = min(give_up, now + (0 if self._process.returncode else _GRACE_S))
                if now >= give_up:
                    raise self.early_exit()
            elif self.qemu is None and now > next_look:
                seen = next(filter(is_qemu_process, family_of(self._process)), None)
                if seen and seen == stray:
                    return self._stray_target(seen)
                stray, next_look = seen, now + 0.5
            time.sleep(0.002)
        return None

    def _stray_target(self, qemu: psutil.Process) -> Target:
        """The wrapper went round our stand-in. Its own socket will do, if it gave QEMU one."""
        try:
            self.adopt(qemu.pid)
            arguments = inspect(qemu).arguments
        except psutil.AccessDenied:
            raise GuestprofError(
                f"`{self._name}` starts QEMU as another user, so no socket could be added.",
                "Leave sudo out of that command, and run guestprof itself under sudo.",
            ) from None
        except psutil.Error:
            raise self.early_exit() from None
        if arguments.addresses("QMP socket") or arguments.addresses("gdb stub"):
            return Target(pid=qemu.pid)
        raise GuestprofError(
            f"`{self._name}` starts QEMU by its path, so no socket could be added.",
            "Have it call QEMU by name, or have it pass `-qmp unix:PATH,server=on,wait=off`.",
        )

    def early_exit(self) -> GuestprofError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_S)
        status = self._process.returncode
        ended = f"`{self._name}` ended" + ("" if status is None else f" with status {status}")
        if (self._folder / "pid").is_symlink():
            return GuestprofError(
                f"{ended} before QEMU could be sampled.",
                "See its own message above, if it gave one.",
            )
        return GuestprofError(
            f"{ended} without starting QEMU.", "It has to call qemu-system-* by name, through PATH."
        )

    def adopt(self, pid: int) -> None:
        """Also for a QEMU that has forked since the stand-in, as with -daemonize."""
        self.qemu = psutil.Process(pid)
        self._update_will([pid, self._process.pid])

    def start_guest(self, is_cancelled: Callable[[], bool]) -> None:
        """A guest that the user's own flags have paused has no gate, and is left alone."""
        gate = self._folder / "gate"
        if self._may_be_waiting and (not gate.exists() or _ask(gate, ["cont"], is_cancelled)):
            self._may_be_waiting = False
            self._update_will([each.pid for each in (self.qemu, self._process) if each])

    @property
    def pid(self) -> int | None:
        return self.qemu.pid if self.qemu else None

    def is_running(self) -> bool:
        return self.qemu is not None and is_alive(self.qemu)

    def wait(self, is_cancelled: Callable[[], bool]) -> None:
        """Until the user ends QEMU."""
        self.start_guest(is_cancelled)
        while self.is_running() and not is_cancelled():
            time.sleep(0.05)

    def leave_running(self) -> None:
        """The socket stays for the next recording, and the guardian removes it when QEMU ends."""
        self._guardian.close()

    def end(self) -> bool:
        """Returns whether a wrapper had more to do after QEMU, and was cut short."""
        if self.qemu and self.is_running():
            # Unlike a signal, `quit` makes QEMU print nothing.
            deadline = time.monotonic() + _GRACE_S
            if _ask(self.socket, ["quit"], lambda: time.monotonic() > deadline):
                wait_for_exit([self.qemu], _GRACE_S)
            end_processes([self.qemu])
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_S if self.qemu else 0)
        end_processes(family := family_of(self._process))
        self._process.poll()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._guardian.disarm()
        self._guardian.close()
        return bool(family and self.qemu)


def _ask(path: Path, commands: list[str], is_cancelled: Callable[[], bool]) -> bool:
    """Whether QEMU answered these QMP commands. It may take as long as it likes."""
    requests = [json.dumps({"execute": each}) for each in ("qmp_capabilities", *commands)]
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(0.05)
        connection.connect(str(path))
        connection.sendall("\n".join([*requests, ""]).encode())
        heard = b""
        while heard.count(b'{"return"') + heard.count(b'{"error"') < len(requests):
            try:
                if not (data := connection.recv(65536)):
                    return False
                heard += data
            except TimeoutError:
                if is_cancelled():
                    return False
        return True
    return False


def _qemus_on_path() -> dict[str, str]:
    found: dict[str, str] = {}
    for folder in os.get_exec_path():
        with suppress(OSError):
            for name in filter(is_qemu, os.listdir(folder or ".")):
                if os.access(path := os.path.abspath(os.path.join(folder, name)), os.X_OK):
                    found.setdefault(name, path)
    return found
