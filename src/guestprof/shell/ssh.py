"""A shell through the user's own ssh, so that their keys and configuration keep working."""

import os
import shutil
import subprocess
from contextlib import suppress
from typing import NamedTuple

from guestprof.errors import GuestprofError
from guestprof.files import make_private_directory
from guestprof.shell.process_job import ProcessJob
from guestprof.shell.shell import COPY_TIMEOUT_S, Job, NoAnswerError, Shell, last_line, quote_path
from guestprof.shell.where import SshPlace

_SSH_FAILED = 255
_CONTROL_TIMEOUT_S = 5
_TIME_TO_TYPE_A_PASSWORD_S = 120
_DEFAULTS = (
    *("ConnectTimeout=20", "ServerAliveInterval=10", "ServerAliveCountMax=3"),
    # One login serves every command, and ends by itself if we are killed.
    *("ControlMaster=auto", "ControlPersist=120"),
    *("LogLevel=ERROR", "RemoteCommand=none", "ClearAllForwardings=yes"),
)


class SshSettings(NamedTuple):
    """ssh's -i, -o and -F."""

    identities: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    config: str | None = None


class SshShell(Shell):
    """Commands reach the guest's shell as they are. One that is abandoned loses its output."""

    def __init__(self, place: SshPlace, settings: SshSettings) -> None:
        if not shutil.which("ssh"):
            raise GuestprofError(
                "ssh is not installed.", "On Debian and Ubuntu it is in the package openssh-client."
            )
        self.name = str(place)
        self.has_logged_in = False
        self._host = place.host
        self._folder = make_private_directory()
        self._control = str(self._folder / "ssh").replace("%", "%%")
        self._ssh = ["ssh", "-T"]
        for flag, values in (
            ("-F", [settings.config]),
            ("-l", [place.user]),
            ("-p", [place.port]),
            ("-i", settings.identities),
            # ssh keeps the first value that it meets, so the user's come before ours.
            ("-o", [*settings.options, *_DEFAULTS, f"ControlPath={self._control}"]),
        ):
            self._ssh += [word for value in values if value for word in (flag, str(value))]

    def start(self, command: str, is_answered: bool = False, given: bytes = b"") -> Job:
        return _SshJob(self, [*self._ssh, "--", self._host, command], given, is_answered)

    def put(self, content: bytes, path: str, timeout: float = COPY_TIMEOUT_S) -> None:
        with self.start(f"set -C; cat > {quote_path(path)}", given=content) as job:
            self._checked(job.finish(timeout), f"write {path}")

    def is_connected(self) -> bool:
        return self._tell_master("check")

    def _tell_master(self, request: str) -> bool:
        if (self._folder / "ssh").exists():
            command = ["ssh", "-F", os.devnull, "-S", self._control, "-O", request, "guest"]
            with suppress(subprocess.TimeoutExpired):
                return not subprocess.run(
                    command,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_CONTROL_TIMEOUT_S,
                ).returncode
        return False

    def close(self) -> None:
        try:
            self._tell_master("exit")
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)


class _SshJob(ProcessJob):
    def __init__(
        self, shell: SshShell, arguments: list[str], given: bytes, is_answered: bool
    ) -> None:
        super().__init__(shell.name, arguments, given, is_answered)
        self._shell = shell

    def read(self, timeout: float) -> bytes | None:
        shell = self._shell
        data = super().read(timeout)
        if data is None and not shell.has_logged_in:
            shell.has_logged_in = shell.is_connected()
            if not shell.has_logged_in and os.isatty(2):
                data = super().read(_TIME_TO_TYPE_A_PASSWORD_S)
        # A command may end with the same status, but then the connection stands.
        if self.status == _SSH_FAILED and not shell.is_connected():
            raise _failure(shell, last_line(self.errors))
        shell.has_logged_in |= data is not None
        return data


def _failure(shell: SshShell, said: str) -> NoAnswerError:
    if shell.has_logged_in:
        return NoAnswerError(
            f"The connection to {shell.name} was lost. {said}".strip(),
            "If a guest hangs or is paused, `guestprof dump` shows where.",
        )
    return NoAnswerError(
        f"Cannot log in to {shell.name}: {said or 'ssh gave no reason.'}",
        "Try ssh by hand. Give its -i as --ssh-identity, and its -o as --ssh-option.",
    )
