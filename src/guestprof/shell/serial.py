"""A shell on a serial console. Output is found between marks, among echo, prompts and noise."""

import base64
import binascii
import gzip
import hashlib
import os
import re
import secrets
import shlex
import time
from contextlib import suppress

from guestprof.errors import GuestprofError
from guestprof.shell.serial_line import Console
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
from guestprof.shell.where import SerialPlace

GREETING_TIMEOUT_S = 15

_ERASE_LINE, _INTERRUPT, _END_OF_INPUT = b"\x15", b"\x03", b"\x04"
_RECOVERY_TIMEOUT_S = 5
# Line editors cut what is longer than about 1,000 characters.
_LONGEST_TYPED = 600
# A terminal drops input that its reader is too far behind with.
_PIECE = 24 * 1024


def _new_mark() -> str:
    return f"gp{secrets.token_hex(4)}"


class SerialShell(Shell):
    """Kernel messages can fall into a command's output, and its carriage returns are lost.

    Files are checked, so they are exact. Standard error arrives when the command has ended.
    """

    def __init__(self, place: SerialPlace) -> None:
        self.name = str(place)
        self._console = Console(place)
        try:
            if not _greet(self._console, _ERASE_LINE, GREETING_TIMEOUT_S):
                raise NoAnswerError(
                    f"No shell answered on {place} within {GREETING_TIMEOUT_S} s.",
                    "Log in there, leave it at a prompt, and close any other program that uses it.",
                )
        except BaseException:
            self.close()
            raise

    def start(self, command: str, is_answered: bool = False) -> Job:
        return self._start(command, "" if is_answered else "</dev/null")

    def _start(self, command: str, redirection: str) -> "_SerialJob":
        if command.isascii() and command.isprintable():
            text = shlex.quote(command)
            if len(text) <= _LONGEST_TYPED:
                return _SerialJob(self._console, f"eval {text} {redirection}")
        # Control characters would be acted on as they are typed, so printf makes them.
        spelled = "".join(
            chr(byte) if bytes([byte]).isalnum() or byte in b" /._=" else f"\\{byte:03o}"
            for byte in os.fsencode(command)
        )
        for start in range(0, len(spelled), _LONGEST_TYPED):
            piece = f"gp_text={'$gp_text' * bool(start)}'{spelled[start:][:_LONGEST_TYPED]}'; "
            with _SerialJob(self._console, ":", before=piece) as job:
                job.finish(COMMAND_TIMEOUT_S)
        return _SerialJob(self._console, f'eval "$(printf "$gp_text")" {redirection}')

    def put(self, content: bytes, path: str, timeout: float = COPY_TIMEOUT_S) -> None:
        deadline, file, purpose = time.monotonic() + timeout, quote_path(path), f"write {path}"
        self.check(f"set -C; : > {file}", purpose)
        can_unpack = not self.run("command -v gunzip").status
        for start in range(0, len(content), _PIECE):
            piece = content[start : start + _PIECE]
            decode = f"base64 -d {'| gunzip' * can_unpack} >> {file}"
            text = base64.encodebytes(gzip.compress(piece) if can_unpack else piece)
            self._checked(self._feed(decode, text, deadline - time.monotonic()), purpose)
        if self._digest(path) != hashlib.md5(content, usedforsecurity=False).hexdigest():
            raise self._damaged(path)

    def _feed(self, command: str, text: bytes, timeout: float) -> Finished:
        # If the command fails, the rest of the text must not reach the shell as commands.
        quietly = "stty -echo 2>/dev/null; echo"
        script = f'{quietly}; text=$(cat); stty echo 2>/dev/null; echo "$text" | {command}'
        with self._start(script, "") as job:
            if not job.read(COMMAND_TIMEOUT_S):
                raise no_answer(self.name, COMMAND_TIMEOUT_S)
            self._console.send(text + _END_OF_INPUT, timeout)
            return job.finish(timeout)

    def fetch(self, path: str, timeout: float = COPY_TIMEOUT_S) -> bytes:
        # Read once, as a file in /proc changes. The digest is of the text that is sent.
        script = f'text=$(base64 < {quote_path(path)}) && echo "$text" && echo "$text" | md5sum'
        lines = self.check(script, f"read {path}", timeout).output.splitlines()
        text = b"".join(line + b"\n" for line in lines if re.fullmatch(rb"[\w+/=]*", line))
        digest = hashlib.md5(text, usedforsecurity=False).hexdigest().encode()
        if any(line.startswith(digest) for line in lines):
            with suppress(binascii.Error):
                return base64.b64decode(text)
        raise self._damaged(path)

    def _digest(self, path: str) -> str | None:
        said = self.check(f"md5sum < {quote_path(path)}", f"check {path}").text
        found = re.search(r"\b[0-9a-f]{32}\b", said)
        return found[0] if found else None

    def _damaged(self, path: str) -> GuestprofError:
        return GuestprofError(
            f"{path} was damaged on its way through {self.name}.",
            "Quieten the console (on Linux, `dmesg -n 1`) and try again.",
        )

    def close(self) -> None:
        self._console.close()


def _greet(console: Console, first: bytes, timeout: float) -> bool:
    """Whether a shell runs what is typed. The quotes keep the echo from passing for the answer."""
    mark, deadline = _new_mark(), time.monotonic() + timeout
    console.send(first, timeout)
    while time.monotonic() < deadline:
        console.send(f"echo {mark}''ok\n".encode(), timeout)
        retry = min(deadline, time.monotonic() + timeout / 4)
        while time.monotonic() < retry and console.receive(retry):
            if f"{mark}ok\n".encode() in console.received:
                return True
    return False


class _SerialJob(Job):
    def __init__(self, console: Console, command: str, before: str = "") -> None:
        super().__init__(console.name)
        self._console = console
        mark = _new_mark()
        self._opening, self._closing = f"{mark}A\n".encode(), f"{mark}B".encode()
        self._ending = re.compile(rf"{mark}B(\d+) (.*){mark}C".encode(), re.DOTALL)
        self._has_begun = False
        line = (
            f"{before}(echo {mark}''A; {{ gp_errors=$( ({command}) 2>&1 >&3 3>&-); }} 3>&1; "
            f"printf '%sB%s %s%sC\\n' {mark} $? \"$gp_errors\" {mark})\n"
        )
        console.received.clear()
        console.send(line.encode(), COMMAND_TIMEOUT_S)

    def read(self, timeout: float) -> bytes | None:
        deadline, is_late = time.monotonic() + timeout, False
        while self.status is None:
            if output := self._take_output():
                return output
            if ending := self._ending.match(self._console.received):
                self.status, self.errors = int(ending[1]), ending[2].decode(errors="replace")
            elif is_late or not self._console.receive(deadline):
                return None
            is_late = time.monotonic() > deadline
        return b""

    def answer(self) -> None:
        self._console.send(b"\n", COMMAND_TIMEOUT_S)

    def _take_output(self) -> bytes:
        received = self._console.received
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
        if self.status is None:
            with suppress(NoAnswerError):
                _greet(self._console, _INTERRUPT, _RECOVERY_TIMEOUT_S)
