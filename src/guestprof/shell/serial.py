"""A shell on a serial console.

A console mixes a command's output with the echo, prompts and kernel messages. So each command is
wrapped in text that prints random marks, and its output is found between them.
"""

import base64
import binascii
import gzip
import hashlib
import logging
import os
import re
import shlex
import time
from contextlib import suppress

from guestprof.errors import GuestprofError
from guestprof.shell.serial_greeting import Dialect, greet, new_mark
from guestprof.shell.serial_line import SerialLine
from guestprof.shell.shell import (
    COMMAND_TIMEOUT_S,
    COPY_TIMEOUT_S,
    Finished,
    Job,
    NoAnswerError,
    Shell,
    no_answer,
    quote_path,
)

_logger = logging.getLogger(__name__)

_INTERRUPT = b"\x03"  # Ctrl-C
_END_OF_INPUT = b"\x04"  # Ctrl-D
_RECOVERY_TIMEOUT_S = 5
# Line editors cut off a line that is longer than about 1,000 characters.
_LONGEST_TYPED = 600
# A file is sent in pieces of this size, because a terminal drops input when its reader lags.
_PIECE = 24 * 1024


class SerialShell(Shell):
    """Types commands at a shell's prompt on a serial console.

    Kernel messages can fall into a command's output, and its carriage returns are lost. Files are
    copied with a checksum, so they are exact. Standard error arrives when the command has ended.
    A shell with no descriptors above 2 cannot keep it apart, and it is then part of the output.
    """

    def __init__(self, line: SerialLine, dialect: Dialect) -> None:
        self.name = line.name
        self._line = line
        self._dialect = dialect
        self.has_null_device = dialect.has_null_device

    def start(self, command: str, *, keep_stdin: bool = False) -> Job:
        text = shlex.quote(command)
        if not (command.isascii() and command.isprintable() and len(text) <= _LONGEST_TYPED):
            self._store_in_variable(command)
            text = '"$(printf "$gp_text")"'
        typed = f"eval {text}"
        if not keep_stdin:
            typed = f"{typed} </dev/null" if self.has_null_device else f": | ({typed})"
        return _SerialJob(self._line, self._dialect, typed)

    def _store_in_variable(self, command: str) -> None:
        """Type a command into the guest's variable `gp_text`, in pieces, as a format for printf.

        This serves a command that is too long for one line, or that has control characters, which
        the terminal would act on as they were typed.
        """
        escaped = "".join(
            chr(byte) if bytes([byte]).isalnum() or byte in b" /._=" else f"\\{byte:03o}"
            for byte in os.fsencode(command)
        )
        for start in range(0, len(escaped), _LONGEST_TYPED):
            so_far = "$gp_text" if start else ""
            assignment = f"gp_text={so_far}'{escaped[start : start + _LONGEST_TYPED]}'; "
            with _SerialJob(self._line, self._dialect, ":", before=assignment) as job:
                job.finish(COMMAND_TIMEOUT_S)

    def put(self, content: bytes, path: str, timeout: float = COPY_TIMEOUT_S) -> None:
        deadline = time.monotonic() + timeout
        file, purpose = quote_path(path), f"write {path}"
        self.check(f"set -C; : > {file}", purpose)
        has_gunzip = self.run("command -v gunzip").status == 0
        decode = f"base64 -d | gunzip >> {file}" if has_gunzip else f"base64 -d >> {file}"
        _logger.debug(
            "%s is typed as base64, %s.",
            path,
            "compressed with gzip" if has_gunzip else "uncompressed, as the guest has no gunzip",
        )
        for start in range(0, len(content), _PIECE):
            piece = content[start : start + _PIECE]
            text = base64.encodebytes(gzip.compress(piece) if has_gunzip else piece)
            finished = self._run_with_input(decode, text, deadline - time.monotonic())
            self._require_success(finished, purpose)
        if self._md5_of(path) != hashlib.md5(content, usedforsecurity=False).hexdigest():
            raise self._damaged_error(path)

    def _run_with_input(self, command: str, text: bytes, timeout: float) -> Finished:
        """Run a command to its end, and type `text` as its standard input."""
        # `cat` takes all of the text first. Otherwise, if the command failed, the rest of the text
        # would reach the shell as commands. The first `echo` tells us that the guest is ready.
        off, on = "text=$(stty -echo 2>&1)", "ignored=$(stty echo 2>&1)"
        script = f'{off}; echo; text=$(cat); {on}; echo "$text" | {command}'
        with self.start(script, keep_stdin=True) as job:
            if not job.read(COMMAND_TIMEOUT_S):
                raise no_answer(self.name, COMMAND_TIMEOUT_S)
            self._line.send(text + _END_OF_INPUT, timeout)
            return job.finish(timeout)

    def fetch(self, path: str, timeout: float = COPY_TIMEOUT_S) -> bytes:
        # The file is read only once, because one in /proc changes. So the digest is of the base64.
        script = f'text=$(base64 < {quote_path(path)}) && echo "$text" && echo "$text" | md5sum'
        lines = self.check(script, f"read {path}", timeout).output.splitlines()
        text = b"".join(line + b"\n" for line in lines if re.fullmatch(rb"[\w+/=]*", line))
        digest = hashlib.md5(text, usedforsecurity=False).hexdigest().encode()
        if any(line.startswith(digest) for line in lines):
            with suppress(binascii.Error):
                return base64.b64decode(text)
        raise self._damaged_error(path)

    def _md5_of(self, path: str) -> str | None:
        """Return the MD5 digest of a file in the guest, or None if the answer was garbled."""
        output = self.check(f"md5sum < {quote_path(path)}", f"check {path}").text
        found = re.search(r"\b[0-9a-f]{32}\b", output)
        return found[0] if found else None

    def _damaged_error(self, path: str) -> GuestprofError:
        return GuestprofError(
            f"{path} was damaged on its way through {self.name}.",
            "Quieten the console (on Linux, `dmesg -n 1`) and try again.",
        )

    def close(self) -> None:
        self._line.close()


class _SerialJob(Job):
    """A command that has been typed into a console.

    The guest prints `MARKA`, the standard output, and then `MARKB`, the exit status, the standard
    error and `MARKC`. The command runs in a subshell; `before` is typed ahead of it, outside that.
    """

    def __init__(
        self, line: SerialLine, dialect: Dialect, command: str, *, before: str = ""
    ) -> None:
        super().__init__(line.name)
        self._line = line
        self._keeps_errors_apart = dialect.has_descriptors
        mark = new_mark()
        self._opening, self._closing = f"{mark}A\n".encode(), f"{mark}B".encode()
        self._ending = re.compile(rf"{mark}B(\d+) (.*){mark}C".encode(), re.DOTALL)
        self._has_begun = False
        if self._keeps_errors_apart:
            running = f"{{ gp_errors=$( ({command}) 2>&1 >&3 3>&-); }} 3>&1"
        else:
            running = f"gp_errors=; ({command})"
        typed = (
            f"{before}(echo {mark}''A; {running}; "
            f"printf '%sB%s %s%sC\\n' {mark} $? \"$gp_errors\" {mark})\n"
        )
        line.received.clear()
        line.send(typed.encode(), COMMAND_TIMEOUT_S)

    def read(self, timeout: float) -> bytes | None:
        deadline, is_late = time.monotonic() + timeout, False
        while self.status is None:
            if output := self._take_output():
                return output
            if ending := self._ending.match(self._line.received):
                self.status, self.errors = int(ending[1]), ending[2].decode(errors="replace")
            elif is_late or not self._line.receive(deadline):
                return None
            is_late = time.monotonic() > deadline
        return b""

    def finish(self, timeout: float) -> Finished:
        finished = super().finish(timeout)
        if finished.status and not self._keeps_errors_apart:
            return finished._replace(errors=finished.text)
        return finished

    def send_newline(self) -> None:
        self._line.send(b"\n", COMMAND_TIMEOUT_S)

    def _take_output(self) -> bytes:
        """Remove from the received bytes what is surely the command's output, and return it."""
        received = self._line.received
        if not self._has_begun:
            if (start := received.find(self._opening)) < 0:
                return b""
            del received[: start + len(self._opening)]
            self._has_begun = True
        if (end := received.find(self._closing)) < 0:
            end = received.rfind(b"\n") + 1  # The rest may be the start of the closing mark.
        output = bytes(received[:end])
        del received[:end]
        return output

    def close(self) -> None:
        """Interrupt the command if it is still running, and wait for the shell to come back."""
        if self.status is None:
            with suppress(NoAnswerError):
                greet(self._line, _INTERRUPT, _RECOVERY_TIMEOUT_S)
