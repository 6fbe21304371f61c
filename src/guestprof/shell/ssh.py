"""A shell through the user's own ssh, so that their keys and configuration keep working."""

import logging
import os
import shutil
import subprocess
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from guestprof.errors import GuestprofError
from guestprof.files import make_private_directory
from guestprof.shell.process_job import ProcessJob
from guestprof.shell.shell import (
    COMMAND_TIMEOUT_S,
    COPY_TIMEOUT_S,
    Job,
    NoAnswerError,
    Shell,
    last_line,
    no_answer,
    quote_path,
)
from guestprof.shell.where import SshPlace

_logger = logging.getLogger(__name__)

# The exit status with which ssh reports a failure of its own.
_SSH_FAILED = 255
_CONTROL_TIMEOUT_S = 5
_TIME_TO_TYPE_A_PASSWORD_S = 120
_DEFAULT_OPTIONS = (
    *("ConnectTimeout=20", "ServerAliveInterval=10", "ServerAliveCountMax=3"),
    # One login serves every command, and ends by itself if we are killed.
    *("ControlMaster=auto", "ControlPersist=120"),
    *("LogLevel=ERROR", "RemoteCommand=none", "ClearAllForwardings=yes"),
)


class SshSettings(NamedTuple):
    """The user's own flags for ssh."""

    # Private keys, for -i.
    identities: tuple[str, ...] = ()
    # Settings of the form KEY=VALUE, for -o.
    options: tuple[str, ...] = ()
    # A file of settings, for -F.
    config: str | None = None


class SshShell(Shell):
    """Runs each command with the ssh client, over one shared connection.

    Commands reach the guest's shell unchanged. One that is abandoned gets no signal: it only loses
    its output.

    Some servers keep one standard input for a connection, which each new command takes from the one
    before. There, a command that reads its input has a second connection to itself.
    """

    def __init__(self, place: SshPlace, settings: SshSettings) -> None:
        if not shutil.which("ssh"):
            raise GuestprofError(
                "ssh is not installed.", "On Debian and Ubuntu it is in the package openssh-client."
            )
        self.name = str(place)
        self.has_logged_in = False
        self._place, self._settings = place, settings
        self._second: SshShell | None = None
        self._folder = make_private_directory()
        self._control = str(self._folder / "ssh").replace("%", "%%")
        self._ssh = ["ssh", "-T"]
        for flag, values in (
            ("-F", [settings.config]),
            ("-l", [place.user]),
            ("-p", [place.port]),
            ("-i", settings.identities),
            # ssh keeps the first value that it meets, so the user's come before ours.
            ("-o", [*settings.options, *_DEFAULT_OPTIONS, f"ControlPath={self._control}"]),
        ):
            self._ssh += [word for value in values if value for word in (flag, str(value))]

    def start(self, command: str, *, keep_stdin: bool = False, stdin: bytes = b"") -> Job:
        shell = self
        if keep_stdin and not self._keeps_inputs_apart:
            shell = self._second = self._second or SshShell(self._place, self._settings)
        return shell._start_here(command, keep_stdin=keep_stdin, stdin=stdin)

    def _start_here(self, command: str, *, keep_stdin: bool, stdin: bytes = b"") -> Job:
        arguments = [*self._ssh, "--", self._place.host, command]
        return _SshJob(self, arguments, stdin=stdin, keep_stdin=keep_stdin)

    @cached_property
    def _keeps_inputs_apart(self) -> bool:
        """Whether a command still has its standard input after another has run beside it."""
        with self._start_here("echo; read -r line", keep_stdin=True) as reader:
            if reader.read(COMMAND_TIMEOUT_S) is None:
                raise no_answer(self.name, COMMAND_TIMEOUT_S)
            self.run("true")
            reader.send_newline()
            while reader.read(COMMAND_TIMEOUT_S):
                pass
        _logger.debug(
            "On %s, a `read` beside another command ended with %s.", self.name, reader.status
        )
        return reader.status == 0

    def put(self, content: bytes, path: str, timeout: float = COPY_TIMEOUT_S) -> None:
        with self.start(f"set -C; cat > {quote_path(path)}", stdin=content) as job:
            self._require_success(job.finish(timeout), f"write {path}")

    def is_connected(self) -> bool:
        """Return whether the shared connection is open."""
        return self._tell_master("check")

    def _tell_master(self, request: str) -> bool:
        """Send a request to the ssh that holds the connection, and return whether it succeeded."""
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
            if self._second:
                self._second.close()
            self._tell_master("exit")
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)


class _SshJob(ProcessJob):
    """An ssh client that runs one command. It tells a failure of ssh from one of the command."""

    def __init__(
        self, shell: SshShell, arguments: list[str], *, stdin: bytes, keep_stdin: bool
    ) -> None:
        super().__init__(shell.name, arguments, stdin=stdin, keep_stdin=keep_stdin)
        self._shell = shell

    def read(self, timeout: float) -> bytes | None:
        shell = self._shell
        data = super().read(timeout)
        if data is None and not shell.has_logged_in:
            shell.has_logged_in = shell.is_connected()
            # On a terminal, ssh may be silent because it is asking for a password.
            if not shell.has_logged_in and os.isatty(2):
                data = super().read(_TIME_TO_TYPE_A_PASSWORD_S)
        # The remote command may end with the same status, but then the connection is still open.
        if self.status == _SSH_FAILED and not shell.is_connected():
            raise _connection_error(shell, last_line(self.errors))
        shell.has_logged_in |= data is not None
        return data


def _connection_error(shell: SshShell, reason: str) -> NoAnswerError:
    """Return the error for a connection that was lost, or that could never be made."""
    if shell.has_logged_in:
        return NoAnswerError(
            f"The connection to {shell.name} was lost. {reason}".strip(),
            "If a guest hangs or is paused, `guestprof dump` shows where.",
        )
    return NoAnswerError(
        f"Cannot log in to {shell.name}: {reason or 'ssh gave no reason.'}",
        "Try ssh by hand. Give its -i as --ssh-identity, and its -o as --ssh-option.",
    )
